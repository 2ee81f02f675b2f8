"""The base of the probe's dispatch modes."""

from __future__ import annotations

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_VIEW_BITS = [torch._C._dispatch_key_parse(name) for name in ("Conjugate", "Negative", "ZeroTensor")]
_FAKE = getattr(getattr(torch._C, "_TorchDispatchModeKey", None), "FAKE", None)
_PROXY = getattr(getattr(torch._C, "_TorchDispatchModeKey", None), "PROXY", None)


class EagerMode(TorchDispatchMode):
    """It never runs under torch.compile, so torch need not spend seconds importing dynamo to shield it."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def works_on_shapes_only() -> bool:
    """DTensor and torch.export try calls out on fake tensors, whose mode lies below every other."""
    return _FAKE is not None and torch._C._get_dispatch_mode(_FAKE) is not None


def records_a_graph() -> bool:
    """make_fx, which flex_attention's backward pass uses, would put the probe's own calls into the script's graph."""
    return _PROXY is not None and torch._C._get_dispatch_mode(_PROXY) is not None


def restore_view_bits() -> None:
    """The dispatcher turns these off under a mode, and kernels that use conjugate views then go wrong."""
    for key in _VIEW_BITS:
        torch._C._dispatch_tls_set_dispatch_key_excluded(key, False)
