"""Follow the operators that take functions as arguments, such as flex_attention and cond."""

from __future__ import annotations

from typing import Any

from ..base.hooks import instruments_off
from .context import KernelContext


class HigherOrderOperators:
    def __init__(self, context: KernelContext) -> None:
        self._context = context

    def run(self, operator: Any, args: Any, kwargs: Any) -> Any:
        with instruments_off:
            call_site = self._context.call_site(f"higher_order.{operator.name()}", {"args": list(args)})
            self._context.count(call_site)
            if self._context.audits(call_site):
                self._context.ledger.note("unaudited", call_site, "it takes a function")
            return operator(*args, **kwargs)
