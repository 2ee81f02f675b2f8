"""Where in the script and in the model an operator was called."""

from __future__ import annotations

import sys
import weakref
from collections import OrderedDict
from types import FrameType
from typing import Any, Callable, Dict, NamedTuple

import torch

from ..base.places import Line, is_library_module, is_user_file, place_of, script_line

Context = Dict[str, Any]
_MOST_REMEMBERED = 50_000
_MODULE_GLOBALS = vars(torch.nn.modules.module)
_KEPT_AS = "<reprobundle>"
_identity = object.__hash__  # as `id`, which raises an event for every audit hook
_backward_node: Callable[[], Any] = getattr(torch._C, "_current_autograd_node", lambda: None)


def is_in_backward() -> bool:
    return _backward_node() is not None


class _ModuleCall(NamedTuple):
    """What holds for as long as it runs."""

    line: Line  # the user's innermost, outside it
    root: torch.nn.Module
    path: str


class Locator:
    def __init__(self) -> None:
        self._paths: dict[int, tuple[weakref.ref[Any], dict[int, str]]] = {}
        self._forward: OrderedDict[int, Context] = OrderedDict()

    def locate(self) -> Context:
        """A backward operator gets the line and module of the forward call that it belongs to."""
        node = _backward_node()
        if node is not None and hasattr(node, "_sequence_nr") and node._sequence_nr() in self._forward:
            return self._forward[node._sequence_nr()]
        line, call = self._outwards(sys._getframe(1))
        return {"place": place_of(line or script_line()), "module": call and call.path}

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

    def _outwards(self, frame: FrameType | None) -> tuple[Line, _ModuleCall | None]:
        """Modules are read from the stack, because a forward hook would turn torch.nn's fused paths off."""
        line = None
        while frame is not None:
            names = frame.f_globals
            if names is _MODULE_GLOBALS:
                if frame.f_code.co_name == "_call_impl" and (call := self._module_call_in(frame)):
                    return line or call.line, call
            elif not (line or is_library_module(names.get("__file__"))):
                line = (file, frame.f_lineno) if is_user_file(file := frame.f_code.co_filename) else None
            frame = frame.f_back
        return line, None

    def _module_call_in(self, frame: FrameType) -> _ModuleCall | None:
        """It is kept in the frame. Holding the frame instead would keep the script's tensors alive."""
        variables = frame.f_locals
        if _KEPT_AS not in variables and isinstance(module := variables.get("self"), torch.nn.Module):
            line, outer = self._outwards(frame.f_back)
            root = outer.root if outer else module
            variables[_KEPT_AS] = _ModuleCall(line, root, self._path(module, root))
        return variables.get(_KEPT_AS)

    def _path(self, inner: torch.nn.Module, root: torch.nn.Module) -> str:
        known = self._paths.get(_identity(root))
        if known is None or known[0]() is not root:
            known = weakref.ref(root), {_identity(module): name for name, module in root.named_modules()}
            self._paths[_identity(root)] = known
        path = known[1].get(_identity(inner))
        return f"{type(root).__name__}.{path} ({type(inner).__name__})" if path else type(inner).__name__
