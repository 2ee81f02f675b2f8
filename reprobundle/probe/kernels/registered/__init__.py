"""The parts of the audit of custom operators: those that a script or a library registers with torch."""
