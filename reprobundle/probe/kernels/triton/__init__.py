"""Audit Triton launches."""
