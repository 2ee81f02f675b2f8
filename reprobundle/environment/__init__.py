"""Facts about a machine."""
