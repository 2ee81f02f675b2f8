"""Where in the script and in the model an operator was called."""

from __future__ import annotations

import weakref
from typing import Any, Dict

import torch

from .places import frames, script_place

Context = Dict[str, Any]
_MOST_REMEMBERED = 200_000


class Locator:
    def __init__(self) -> None:
        self._paths: dict[int, tuple[weakref.ref[Any], dict[int, str]]] = {}
        self._forward: dict[int, Context] = {}

    def locate(self, differentiable: bool) -> Context:
        """A backward operator gets the line and module of the forward call that it belongs to."""
        node = torch._C._current_autograd_node() if hasattr(torch._C, "_current_autograd_node") else None
        if node is not None and hasattr(node, "_sequence_nr") and node._sequence_nr() in self._forward:
            return self._forward[node._sequence_nr()]
        context = {"place": script_place(), "module": self._module_path()}
        if differentiable and node is None and hasattr(torch.autograd, "_get_sequence_nr"):
            if len(self._forward) >= _MOST_REMEMBERED:
                self._forward.clear()
            self._forward.setdefault(torch.autograd._get_sequence_nr() - 1, context)
        return context

    def _module_path(self) -> str | None:
        # Read from the stack, because a forward hook would turn torch.nn's fused paths off.
        callers = [frame.f_locals.get("self") for frame in frames() if frame.f_code.co_name == "_call_impl"]
        modules = [module for module in callers if isinstance(module, torch.nn.Module)]
        if not modules:
            return None
        root, inner = modules[-1], modules[0]
        known = self._paths.get(id(root))
        if known is None or known[0]() is not root:
            known = weakref.ref(root), {id(module): name for name, module in root.named_modules()}
            self._paths[id(root)] = known
        path = known[1].get(id(inner))
        return f"{type(root).__name__}.{path} ({type(inner).__name__})" if path else type(inner).__name__
