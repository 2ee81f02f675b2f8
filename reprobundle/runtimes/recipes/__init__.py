"""From a recorded environment to the steps that build it again, as an image or as a venv."""
