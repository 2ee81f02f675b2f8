"""What the command line asks of one probe process."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Plan:
    task: str  # facts, run, judge or minimize
    out: str = ""
    script: str | None = None
    module: str | None = None
    arguments: list[str] = field(default_factory=list)
    side: str = "cpu"
    seed: int = 0
    instrument: str = "none"
    changes: list[list[str]] = field(default_factory=list)
    keep_inputs: bool = False
    include: list[str] = field(default_factory=list)
    read_only: list[str] = field(default_factory=list)
    full_audit: bool = False
    extract: str = ""  # the operator whose faulty call is to be kept whole
    seconds: float = 0.0  # for minimizing
    suspects: list[dict[str, Any]] = field(default_factory=list)

    def has(self, kind: str) -> bool:
        return bool(self.targets(kind))

    def targets(self, kind: str) -> set[str]:
        return {target for name, target in self.changes if name == kind}
