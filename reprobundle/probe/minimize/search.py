from __future__ import annotations

from ..log import Log
from ..plan import Plan


def minimize(plan: Plan, log: Log) -> None:
    log.emit("minimized", reproducer=None, problem="no way of making the call fails")
