"""Where in the script and in the model an operator was called."""

from __future__ import annotations

import sys
import weakref
from collections import OrderedDict
from types import FrameType
from typing import Any, Callable, Dict

import torch

from ..base.places import is_library_module, place_of, script_line

Context = Dict[str, Any]
_MOST_REMEMBERED = 50_000
_MODULE_GLOBALS = vars(torch.nn.modules.module)
_identity = object.__hash__  # as `id`, which raises an event for every audit hook
_backward_node: Callable[[], Any] = getattr(torch._C, "_current_autograd_node", lambda: None)


def is_in_backward() -> bool:
    return _backward_node() is not None


def _called_module(frames: list[FrameType]) -> torch.nn.Module | None:
    for frame in frames:
        if frame.f_code.co_name == "_call_impl":
            module = frame.f_locals.get("self")
            return module if isinstance(module, torch.nn.Module) else None
    return None


class Locator:
    def __init__(self) -> None:
        self._paths: dict[int, tuple[weakref.ref[Any], dict[int, str]]] = {}
        self._forward: OrderedDict[int, Context] = OrderedDict()

    def locate(self) -> Context:
        """A backward operator gets the line and module of the forward call that it belongs to."""
        node = _backward_node()
        if node is not None and hasattr(node, "_sequence_nr") and node._sequence_nr() in self._forward:
            return self._forward[node._sequence_nr()]
        # Modules are read from the stack, because a forward hook would turn torch.nn's fused paths off.
        frame: FrameType | None = sys._getframe(1)
        in_module, of_others = [], None
        while frame is not None:
            names = frame.f_globals
            if names is _MODULE_GLOBALS:
                in_module.append(frame)
            elif of_others is None and not is_library_module(names.get("__file__")):
                of_others = frame
            frame = frame.f_back
        return {"place": place_of(script_line(of_others)), "module": self._module_path(in_module)}

    def remember(self) -> Context | None:
        """This call may have a backward one. Give its context, if that had to be found."""
        if torch.is_inference_mode_enabled() or not hasattr(torch.autograd, "_get_sequence_nr"):
            return None
        number = torch.autograd._get_sequence_nr() - 1
        if number in self._forward or _backward_node() is not None:
            return None
        if len(self._forward) >= _MOST_REMEMBERED:
            self._forward.popitem(last=False)
        self._forward[number] = context = self.locate()
        return context

    def _module_path(self, in_module: list[FrameType]) -> str | None:
        inner, root = _called_module(in_module), _called_module(in_module[::-1])
        if inner is None or root is None:
            return None
        known = self._paths.get(_identity(root))
        if known is None or known[0]() is not root:
            known = weakref.ref(root), {_identity(module): name for name, module in root.named_modules()}
            self._paths[_identity(root)] = known
        path = known[1].get(_identity(inner))
        return f"{type(root).__name__}.{path} ({type(inner).__name__})" if path else type(inner).__name__
