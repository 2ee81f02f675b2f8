"""How much work a diagnosis may spend."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Effort:
    """The fields are the options of `cli/effort.py`."""
