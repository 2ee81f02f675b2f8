"""From a kernel or crash finding to a standalone script."""
