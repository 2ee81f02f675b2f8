"""What the audits of kernels outside ATen share with the audit of operators, and with each other."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any, Callable, ContextManager, Iterator

from ..base.hooks import instruments_off
from ..base.log import Log
from ..base.plan import Plan
from ..ops.calls import CPU, Arguments, device_of
from ..ops.context import Locator
from ..ops.operators import Operator
from ..recording.ledger import CallSite, Ledger


@dataclass(frozen=True)
class Launch:
    """A Triton launch that has been made. `again` makes it once more on the same tensors, audit included."""

    call_site: CallSite
    again: Callable[[], Any]
    unaudited: str | None  # why nothing could judge it


@dataclass
class KernelContext:
    plan: Plan
    log: Log
    ledger: Ledger
    locator: Locator
    make_mode: Callable[[], ContextManager[Any]]
    # Each is told of an operator call with its args, kwargs and result, views and allocations included.
    call_listeners: list[Callable[[Operator, Any, Any, Any], None]] = field(default_factory=list)
    # As those, but told before the call, and so with no result.
    early_listeners: list[Callable[[Operator, Any, Any], None]] = field(default_factory=list)
    launch_listeners: list[Callable[[Launch], None]] = field(default_factory=list)

    def call_site(self, name: str, arguments: Arguments) -> CallSite:
        return CallSite(name, "cpu" if device_of(arguments) == CPU else "gpu", self.locator.locate, arguments)

    def audits(self, call_site: CallSite) -> bool:
        return self.plan.instrument == "audit" and call_site.device == self.plan.side

    def replaces(self, call_site: CallSite) -> bool:
        """Whether this experiment gives the script the reference's outputs in place of the kernel's."""
        return call_site.operator in self.plan.targets("replace")

    def count(self, call_site: CallSite) -> None:
        self.ledger.calls[call_site.operator, call_site.device] += 1

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """From within the handling of one call, see the calls that it makes."""
        depth, instruments_off.depth = instruments_off.depth, 0
        try:
            with self.make_mode():
                yield
        finally:
            instruments_off.depth = depth
