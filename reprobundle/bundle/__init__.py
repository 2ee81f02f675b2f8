"""The bundle format: its records, and how they are written, read and validated."""
