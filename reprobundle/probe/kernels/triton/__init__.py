"""Audit Triton launches, by interpreting each kernel's Triton IR on the CPU."""
