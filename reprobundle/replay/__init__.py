"""From a bundle on the maintainer's machine to a verdict."""
