"""A launch as the script asked for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

import torch


@dataclass(frozen=True)
class Request:
    """`given` has every parameter, `options` the other keywords, and `earlier` the storages from before any tuning."""

    function: Any
    given: dict[str, Any]
    options: dict[str, Any]
    grid: Any
    compile: Callable[[], Any]
    earlier: dict[int, torch.Tensor]
    tuner: Any
