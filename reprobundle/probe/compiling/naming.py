"""Name the operator, the line and the module of some steps of a graph."""

from __future__ import annotations

import os
import re
from typing import Any, Sequence

from torch.fx import Node

from ..base.places import PROBE_FOLDER, is_user_file
from ..ops.context import Context
from .steps import Step

_FRAME = re.compile(r'^\s*File "(.+)", line (\d+), in ', re.MULTILINE)
_MOST_OPERATORS = 12


def main_step(steps: Sequence[Step], backward: bool) -> Step:
    """The last of the heaviest: a fused kernel is built around a reduction, and the steps before it feed it."""
    return max(reversed(steps), key=lambda step: (step.main_operator(backward) or (-1, ""))[0])


def operators_of(steps: Sequence[Step], backward: bool) -> list[str]:
    found = filter(None, (step.main_operator(backward) for step in steps))
    return list(dict.fromkeys(name for weight, name in found if weight or len(steps) == 1))[:_MOST_OPERATORS]


def context_of(node: Node, caller: Context) -> Context:
    """`caller` is where the script called the graph, for a node that lies wholly in a library."""
    mine = [(file, line) for file, line in _frames(node) if is_user_file(file)]
    place = {"file": mine[-1][0], "line": mine[-1][1]} if mine else caller["place"]
    return {"place": place, "module": _module(node)}


def library_line(node: Node) -> str | None:
    """The innermost line, if that is a library's. Lines of torch.nn's layers say less than those that call them."""
    frames = [(file, line) for file, line in _frames(node) if f"{os.sep}nn{os.sep}modules{os.sep}" not in file]
    if not frames or is_user_file(frames[-1][0]):
        return None
    return f"{os.path.basename(frames[-1][0])}:{frames[-1][1]}"


def _frames(node: Node) -> list[tuple[str, int]]:
    found = _FRAME.findall(node.meta.get("stack_trace") or "")
    return [(file, int(line)) for file, line in found if not file.startswith(PROBE_FOLDER)]


def _module(node: Node) -> str | None:
    stack: list[tuple[str, Any]] = list(node.meta.get("nn_module_stack", {}).values())
    if not stack:
        return None
    source, kind = stack[-1]
    # Dynamo's source is an expression, such as L['self']._modules['layers'][0].
    parts = [part for part in re.findall(r"\w+", source) if part not in ("L", "G", "self", "_modules", "getattr")]
    name = getattr(kind, "__name__", str(kind))
    return f"{'.'.join(parts)} ({name})" if parts else name
