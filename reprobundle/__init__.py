"""The public surface is the command line, the bundle format and the JSON. Every module here is private."""

__version__ = "0.1.0"
