"""Verdicts and bundles, written for people."""
