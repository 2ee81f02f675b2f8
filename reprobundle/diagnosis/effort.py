"""How much work a diagnosis may spend."""

from dataclasses import dataclass

MINIMIZE_SECONDS = 60.0


@dataclass(frozen=True)
class Effort:
    """With no `jobs`, as many runs go side by side as there is room for."""

    budget: float | None = None
    full_audit: bool = False
    jobs: int | None = None
