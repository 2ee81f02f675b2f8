"""Write programs that show a custom operator's two implementations disagree."""

from __future__ import annotations

import math
import sys
from typing import Any

import torch

from ...audit.call import Call
from ...base.places import is_user_file
from ...minimize.standalone import script, source_of, tensor_lines
from ...ops.tensors import map_tensors
from .cpu_path import Outcome
from .implementations import Implementation

# Other values have other bounds, so a fault must stand this far above every bound to be looked for in them.
_CLEAR_MARGIN = 16


class _Text(str):
    def __repr__(self) -> str:
        return str(self)


def scripts_for(call: Call, outcome: Outcome, tested: Implementation, cpu: Implementation) -> list[str]:
    """On random numbers if the fault is large enough for that, and on the call's own."""
    fault = outcome.judgement and outcome.judgement.fault
    functions = _functions(tested, cpu)
    named: dict[str, torch.Tensor] = {}
    arguments = _arguments(call, named)
    if not fault or functions is None or arguments is None:
        return []
    definitions, tested_name, cpu_name = functions
    most_error = min(outcome.worst_error, _CLEAR_MARGIN**2 * outcome.most_allowed or 1.0)
    anywhere = f"not torch.allclose(actual, expected, rtol=0, atol={math.sqrt(most_error * outcome.most_allowed):.2g}"
    at_worst = f"not torch.isclose(actual, expected, rtol=0, atol={outcome.allowed_at_worst:.3g}"
    tests = {True: f"{at_worst}, equal_nan=True)[{tuple(fault.index)}]"}
    if fault.wrong_size:
        tests = {True: "False"}
    elif outcome.most_allowed and outcome.worst_error > _CLEAR_MARGIN * outcome.most_allowed:
        tests = {False: f"{anywhere}, equal_nan=True)", **tests}
    wide = "torch.complex128" if call.outputs[fault.output].is_complex() else "torch.float64"
    floats = f", {outcome.reference_dtype} if x.is_floating_point() else x.dtype" if outcome.reference_dtype else ""
    names = ", ".join(named)
    check = [
        f"def run(function, {names}):",
        f"    result = function({arguments})",
        f'    return {_output(call, fault.output)}.to("cpu", {wide})',
        "",
        f'expected = run({cpu_name}, *(x.to("cpu"{floats}, copy=True) for x in [{names}]))',
        f"actual = run({tested_name}, {names})",
        'print("expected", expected, "actual", actual, sep="\\n")',
    ]
    on_host = ['device = "cpu"'] * (call.architecture == "cpu")
    scripts = []
    for exact, test in tests.items():
        lines = tensor_lines(named, exact)
        ending = [f"wrong = actual.shape != expected.shape or {test}", "sys.exit(1 if wrong else 0)"]
        scripts += [script(definitions, "\n".join([*on_host, *lines]), "\n".join([*check, *ending]))] if lines else []
    return scripts


def _functions(tested: Implementation, cpu: Implementation) -> tuple[str, str, str] | None:
    """The text that defines the two, and the names to call them by."""
    full_name, pair = tested.operator.full_name, (tested.function, cpu.function)
    homes = {getattr(each, "__module__", None) or full_name.partition(".")[0] for each in pair}
    if all(_is_installed(home) for home in homes):
        imports = "\n".join(f"import {home}" for home in sorted(homes))
        return imports, f"torch.ops.{full_name}", f"torch.ops.{full_name}"
    if pair[0] is None or pair[1] is None:
        return None
    together = source_of(*pair)
    if together:
        return together, pair[0].__name__, pair[1].__name__
    apart = source_of(pair[0]), source_of(pair[1])
    if not all(apart) or pair[0].__globals__ is not pair[1].__globals__:
        return None
    # Kernels are often all called `_`.
    return f"{apart[0]}\n\ntested = {pair[0].__name__}\n\n{apart[1]}", "tested", pair[1].__name__


def _is_installed(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return module != "__main__" and file is not None and not is_user_file(file)


def _variable(name: str) -> str:
    return f"arg_{name.replace('.', '_')}"


def _arguments(call: Call, named: dict[str, torch.Tensor]) -> str | None:
    """The text between the call's brackets. Its tensors are put in `named`."""

    def written(name: str, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [written(f"{name}.{position}", item) for position, item in enumerate(value)]
        if isinstance(value, float) and not math.isfinite(value):
            return _Text(f'float("{value}")')
        if not isinstance(value, (torch.Tensor, torch.dtype, bool, int, float, str, type(None))):
            raise TypeError(name)
        return map_tensors(lambda tensor: (named.update({_variable(name): tensor}), _Text(_variable(name)))[1], value)

    try:
        values = [(each, written(each.name, call.arguments[each.name])) for each in call.operator.parameters]
    except TypeError:
        return None
    return ", ".join(f"{each.name}={value!r}" if each.kwarg_only else repr(value) for each, value in values)


def _output(call: Call, name: str) -> str:
    first, *positions = name.split(".")
    if not first.isdigit():
        return _variable(name)
    several = len(call.operator.overload._schema.returns) > 1
    return "result" + "".join(f"[{each}]" for each in [first] * several + positions)
