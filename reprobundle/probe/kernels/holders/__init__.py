"""Audit the modules and autograd Functions that hold kernels of their own."""
