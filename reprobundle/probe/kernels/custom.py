"""Audit custom operators."""

from __future__ import annotations

from typing import Any, Callable

from ..ops.operators import Operator
from ..recording.ledger import CallSite
from .context import KernelContext


class CustomOperators:
    def __init__(self, context: KernelContext) -> None:
        self._context = context

    def run(self, operator: Operator, call_site: CallSite, execute: Callable[[], Any]) -> Any:
        returned = execute()
        if self._context.audits(call_site):
            self._context.ledger.note("unaudited", call_site, "a custom operator")
        return returned
