"""See each call of a module or an autograd Function."""

from __future__ import annotations

from ..context import KernelContext


def install(context: KernelContext) -> None:
    pass
