"""The base of the probe's dispatch modes."""

from __future__ import annotations

from torch.utils._python_dispatch import TorchDispatchMode


class EagerMode(TorchDispatchMode):
    """It never runs under torch.compile, so torch need not spend seconds importing dynamo to shield it."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False
