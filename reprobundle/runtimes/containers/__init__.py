"""Build images and run the probe in them, through the Docker SDK."""
