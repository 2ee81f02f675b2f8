"""The records of a manifest and a verdict. `make schemas` writes `schemas/` from these classes."""
