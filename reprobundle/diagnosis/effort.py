"""How much work a diagnosis may spend."""

from dataclasses import dataclass

MINIMIZE_SECONDS = 60.0


@dataclass(frozen=True)
class Effort:
    """The fields are the options of `cli/effort.py`."""

    minimize_time: float = MINIMIZE_SECONDS
