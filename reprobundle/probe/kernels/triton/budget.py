"""Share out the time for interpreting, so that a long run costs little more for each launch than one program."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Hashable

from .reference import Allowance

_SIGNATURE_SECONDS, _KERNEL_SECONDS = 1.0, 4.0
_LIMIT_SECONDS = 10.0
# Launches that cost this much at their smallest are no longer judged, once the kernel has had its time.
_SLOW_SECONDS, _MOST_KERNEL_SECONDS = 0.1, 30.0
_FIRST_PROGRAMS = 3


@dataclass
class Account:
    launches: int = 0
    seconds: float = 0.0
    last_seconds: float = 0.0
    was_judged: bool = False
    refusal: str | None = None


class Budget:
    """A signature is a compiled kernel with its grid and its tensors' shapes."""

    def __init__(self) -> None:
        self.accounts: dict[Hashable, Account] = defaultdict(Account)

    def allowance(self, kernel: Hashable, signature: Hashable) -> Allowance | str:
        """Or why there is none."""
        whole, own = self.accounts[kernel], self.accounts[signature]
        if own.refusal:
            return own.refusal
        if whole.seconds > _MOST_KERNEL_SECONDS and (own if own.launches else whole).last_seconds > _SLOW_SECONDS:
            return "the time for interpreting it was used up"
        left = min(_SIGNATURE_SECONDS - own.seconds, _KERNEL_SECONDS - whole.seconds)
        return Allowance(max(left / 2, 0), 1 if own.launches else _FIRST_PROGRAMS, _LIMIT_SECONDS, 7 * own.launches)

    def charge(self, kernel: Hashable, signature: Hashable, seconds: float) -> None:
        for account in (self.accounts[kernel], self.accounts[signature]):
            account.launches += 1
            account.seconds += seconds
            account.last_seconds = seconds
