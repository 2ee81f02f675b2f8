"""Write a wrong graph as a script that compiles it, and exits 1 if it then differs from eager mode."""

from __future__ import annotations

import ast
import re
import sys
from types import ModuleType
from typing import Any

import torch
from torch.fx import GraphModule

from ..minimize.standalone import script, source_of, tensor_lines
from .backends import Backend
from .graphs import all_nodes, custom_operator, has_inner_graphs
from .narrowing import Culprit
from .trials import GRADIENT, Trial

# The script allows this share of the error that was seen, and never more than this share of the largest value.
_SHARE_OF_GAP, _LARGEST_TOLERANCE = 0.25, 0.1
_MOST_LINES = 40  # a longer script does without its empty lines
_NAMES_IN_CODE = {"inf": 'float("inf")', "nan": 'float("nan")', "device": "torch.device"}


def scripts_for(culprit: Culprit) -> list[str]:
    """With floats that are drawn, and with the very values, where those can be written."""
    trial, backend = culprit.trial, _backend_source(culprit.backend)
    definitions = [
        _operator_source(name) for name in dict.fromkeys(map(custom_operator, all_nodes(trial.graph))) if name
    ]
    parts = [*definitions, backend, _graph_source(trial.graph, "graph")]
    if None in parts or not all(isinstance(each, torch.Tensor) for each in trial.inputs):
        return []
    lines = filter(None, (tensor_lines(trial.arguments, exact) for exact in (False, True)))
    written = (script(*filter(None, parts), _runner(culprit, each), _comparison(culprit)) for each in lines)
    return list(
        dict.fromkeys(each.replace("\n\n", "\n") if each.count("\n") > _MOST_LINES else each for each in written)
    )


def _graph_source(module: GraphModule, name: str) -> str | None:
    code = module.graph.python_code(root_module="self")
    tree = ast.parse(code.src).body[-1]
    assert isinstance(tree, ast.FunctionDef)
    # FX ends a line with statements that free the values which it was the last to use.
    firsts = {statement.lineno: statement for statement in reversed(tree.body)}
    body = [str(ast.get_source_segment(code.src, firsts[line])) for line in sorted(firsts)]
    text = "\n    ".join([f"def {name}({', '.join(each.arg for each in tree.args.args[1:])}):", *body])
    before = []
    for held in dict.fromkeys(node.target for node in module.graph.nodes if node.op == "get_attr"):
        inner = getattr(module, held)
        before.append(_graph_source(inner, f"{name}_{held}") if isinstance(inner, GraphModule) else None)
        text = re.sub(rf"\bself\.{re.escape(held)}\b", f"{name}_{held}", text)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    for global_name in sorted((used & code.globals.keys()) - {"torch"}):
        if global_name in _NAMES_IN_CODE:
            text = re.sub(rf"(?<![\w.'\"]){global_name}\b(?! ?=[^=])", _NAMES_IN_CODE[global_name], text)
        else:
            before.append(_import_of(global_name, code.globals[global_name]))
    return None if None in before else "\n".join([*map(str, before), text])


def _import_of(name: str, value: Any) -> str | None:
    if isinstance(value, ModuleType):
        return f"import {value.__name__} as {name}"
    module, own_name = getattr(value, "__module__", ""), getattr(value, "__name__", "")
    is_importable = module != "__main__" and getattr(sys.modules.get(module), own_name, None) is value
    return f"from {module} import {own_name} as {name}" if is_importable else None


def _operator_source(name: str) -> str | None:
    """For an operator made by torch.library.custom_op, with one function for every device."""
    definition = torch._library.custom_ops.OPDEFS.get(name)
    if definition is None:
        return None
    function, fake = definition._init_fn, definition._abstract_fn
    source = source_of(function, *filter(None, [fake]))
    written = [each.name for each in definition._opoverload._schema.arguments if each.alias_info]
    registration = f"torch.library.custom_op({name!r}, {function.__name__}, mutates_args={written})"
    return source and f"{source}\n{registration}{f'.register_fake({fake.__name__})' if fake else ''}"


def _backend_source(backend: Backend) -> str | None:
    return "" if isinstance(backend.backend, str) else source_of(backend.backend)


def _runner(culprit: Culprit, inputs: list[str]) -> str:
    """Inputs are built for each run, since a graph may change them."""
    trial = culprit.trial
    assert culprit.judgement.fault is not None
    output = culprit.judgement.fault["output"]
    needing = [name for name, needs in zip(trial.arguments, trial.needs_gradient) if needs]
    lines = ["torch.manual_seed(0)", *inputs]
    lines += ["; ".join(f"{name}.requires_grad_()" for name in needing)] if needing else []
    lines += _in_modes(trial, f"outputs = function({', '.join(trial.arguments)})")
    if trial.backward:
        lines.append("sum((each * torch.randn(each.shape).to(each)).sum() for each in outputs).backward()")
        lines.append(f"return {output[len(GRADIENT) :]}.grad")
    else:
        lines.append(f"return outputs[{output}]" if output.isdigit() else f"return {output}")
    return "\n    ".join(["def run(function):", *lines])


def _in_modes(trial: Trial, call: str) -> list[str]:
    modes = [f"torch.autocast(device, {dtype})" for dtype in trial.modes.autocast.values() if dtype]
    modes += ["torch.no_grad()"] if not trial.modes.grad and any(trial.needs_gradient) else []
    return [f"with {', '.join(modes)}:", f"    {call}"] if modes else [call]


def _comparison(culprit: Culprit) -> str:
    backend = culprit.backend
    options = [f"backend={backend.name!r}" if isinstance(backend.backend, str) else f"backend={backend.name}"]
    options += [f"options={backend.options!r}"] * bool(backend.options) + ["dynamic=True"] * backend.dynamic
    tolerance = min(_SHARE_OF_GAP * culprit.judgement.gap, _LARGEST_TOLERANCE)
    allowed = f"{tolerance:.2g} * eager.nan_to_num(0, 0, 0).abs().max().item() if eager.is_floating_point() else 0"
    function = "graph"
    if has_inner_graphs(culprit.trial.graph):
        function = "lambda *inputs, whole=torch.compiler.allow_in_graph(graph): whole(*inputs)"
    return f"""\
eager, compiled = run(graph), run(torch.compile({function}, {", ".join(options)}))
allowed = {allowed}
wrong = ~torch.isclose(compiled, eager, rtol=0, atol=allowed, equal_nan=True)
print("eager:", eager[wrong][:4].tolist(), "compiled:", compiled[wrong][:4].tolist())
sys.exit(1 if wrong.any() else 0)"""
