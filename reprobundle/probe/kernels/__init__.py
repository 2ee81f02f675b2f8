"""Audit the kernels that are no ATen operator."""
