"""Shrink one faulty call until a few lines of script show it."""
