"""Whether a compiled graph's outcome is as near to the graph in float64 as rounding allows."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from typing import Any

import torch

from ..base.sampling import SAMPLE_STEP
from ..ops.tensors import is_inexact, tensors_in, wide_dtype
from .graphs import has_foreign_kernel, widened
from .rounding import RandomRounding
from .trials import Outcome, Trial, draws_undone, generator_states

# An output that is this many roundings from eager mode's needs no reference.
_ROUNDINGS = 4
_TIMES_EAGERS_ERROR = 4
_MOST_SHAKEN_RUNS = 32
# An error between the bound and this many times the bound proves nothing either way.
_TIMES_BOUND_TO_ACCUSE = 2
# Rounding may excuse an error this large, relative to the values, in this share of the elements. Beyond that the
# graph is too sensitive for its bound to clear it.
_GROSS_ERROR, _GROSS_SHARE = 0.25, 0.05
# A reference this far below the error is a sum that cancels, such as the gradient of a bias before a batch norm.
_ZERO = 1e-6
_MOST_ELEMENTS_ON_CPU = 30_000_000
_SAMPLED_ELEMENTS = 4096


class Ruling(enum.Enum):
    RIGHT = "it is within its bound"
    WRONG = "it is beyond its bound"
    DRAWS = "it draws random numbers"
    TOO_SENSITIVE = "rounding can change its outputs entirely"
    NEAR_BOUND = "its error is slightly over its bound"
    OTHER_FORM = "its outputs have other shapes or dtypes than in eager mode"
    EAGER_IS_WRONG = "it agrees with the CPU, and eager mode does not"


@dataclass(frozen=True)
class Judgement:
    """For a wrong graph, `fault` has the fields of a Fault, and `gap` is its error over the output's largest value."""

    ruling: Ruling
    fault: dict[str, Any] | None = None
    gap: float = 0.0
    in_float64: bool = False


class _Check:
    """One output, with the bound that the runs so far give each of its elements."""

    def __init__(self, actual: torch.Tensor, eager: torch.Tensor, exact: torch.Tensor | None) -> None:
        self.actual, self.eager = _wide(actual), _wide(eager)
        self.reference = self.eager if exact is None else _wide(exact).to(actual.device)
        self.is_float = is_inexact(actual.dtype)
        self.error = torch.minimum(_distance(self.actual, self.reference), _distance(self.actual, self.eager))
        eagers_error = self._with_typical(_distance(self.eager, self.reference))
        self._least = _TIMES_EAGERS_ERROR * eagers_error + _few_roundings(self.eager, actual.dtype)
        self._noise = torch.zeros_like(self.error)
        self._needs_noise = self.error > self._least

    def add_noise(self, shaken: torch.Tensor) -> None:
        same_shape = shaken.shape == self.eager.shape
        moved = _distance(_wide(shaken), self.eager) if same_shape else torch.full_like(self.error, math.inf)
        self._noise = torch.maximum(self._noise, moved)

    def times_bound(self) -> torch.Tensor:
        noise = self._with_typical(self._noise) if self.is_float else self._noise.masked_fill(self._noise > 0, math.inf)
        bound = self._least + noise
        return (self.error / bound).masked_fill((self.error == 0) | bound.isinf(), 0)

    @property
    def passes(self) -> bool:
        return bool((self.times_bound() <= 1).all())

    @property
    def is_too_sensitive(self) -> bool:
        size = _magnitude(self.reference)
        gross = self._needs_noise
        if self.is_float:
            is_zero = size < _ZERO * self.error
            gross = gross & ~is_zero & (self.error > _GROSS_ERROR * (size + _typical(size)))
        return bool(self.error.isinf().any()) or int(gross.sum()) > _GROSS_SHARE * gross.numel()

    def _with_typical(self, errors: torch.Tensor) -> torch.Tensor:
        """A few runs may all leave one element nearly alone."""
        return errors + _typical(errors) if self.is_float else errors


def judge(trial: Trial, actual: Outcome, ask_the_cpu: bool = False) -> Judgement:
    """Raises what the graph raises in eager mode."""
    with draws_undone():
        before = generator_states()
        eager = trial.run(trial.graph)
        if generator_states() != before:
            return Judgement(Ruling.DRAWS)
    if _forms(actual) != _forms(eager):
        return Judgement(Ruling.OTHER_FORM)
    apart = [name for name in eager if not _is_close(actual[name], eager[name])]
    if not apart:
        return Judgement(Ruling.RIGHT)
    exact = _in_float64(trial, eager, on_cpu=False)
    checks = {name: _Check(actual[name], eager[name], exact.get(name)) for name in apart}
    failing = _failing_after_random_rounding(trial, checks)
    if not failing:
        is_sensitive = any(check.is_too_sensitive for check in checks.values())
        return Judgement(Ruling.TOO_SENSITIVE if is_sensitive else Ruling.RIGHT)
    name = max(failing, key=lambda each: float(failing[each].times_bound().max()))
    check, witness = failing[name], None
    if float(check.times_bound().max()) <= _TIMES_BOUND_TO_ACCUSE:
        return Judgement(Ruling.NEAR_BOUND)
    if ask_the_cpu and exact and actual[name].is_cuda and _fits_the_cpu(trial):
        # The GPU's float64 kernel may share a fault with its eager one.
        on_cpu = _in_float64(trial, eager, on_cpu=True).get(name)
        if on_cpu is not None:
            if _is_nearer_to_actual(check, on_cpu):
                return Judgement(Ruling.EAGER_IS_WRONG)
            witness = "the CPU"
    gap = float(check.error.max()) / max(float(_magnitude(check.reference).max()), 1e-300)
    return Judgement(Ruling.WRONG, _fault(name, check, witness), gap, in_float64=bool(exact))


def _failing_after_random_rounding(trial: Trial, checks: dict[str, _Check]) -> dict[str, _Check]:
    failing = {name: check for name, check in checks.items() if not check.passes}
    for run in range(_MOST_SHAKEN_RUNS):
        if not failing:
            break
        rounding = RandomRounding(run)
        with rounding:
            shaken = trial.run(trial.graph, rounding.shaken_input)
        for name, check in failing.items():
            check.add_noise(shaken[name])
        failing = {name: check for name, check in failing.items() if not check.passes}
    return failing


def _in_float64(trial: Trial, eager: Outcome, on_cpu: bool) -> Outcome:
    """Empty if the graph cannot run that way."""

    def widen(tensor: torch.Tensor) -> torch.Tensor:
        dtype = wide_dtype(tensor.dtype) if tensor.element_size() > 1 else tensor.dtype
        return tensor.to("cpu" if on_cpu else tensor.device, dtype)

    if has_foreign_kernel(trial.graph):
        return {}
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        exact = trial.run(widened(trial.graph, on_cpu), widen)
    except Exception:
        return {}
    finally:
        torch.set_default_dtype(default)
    same_shapes = all(name in exact and exact[name].shape == each.shape for name, each in eager.items())
    return exact if same_shapes else {}


def _fits_the_cpu(trial: Trial) -> bool:
    return sum(each.numel() for each in tensors_in(trial.inputs)) <= _MOST_ELEMENTS_ON_CPU


def _is_nearer_to_actual(check: _Check, on_cpu: torch.Tensor) -> bool:
    wrong, third = check.times_bound() > 1, _wide(on_cpu).to(check.actual.device)
    nearer = _distance(third, check.actual) < _distance(third, check.reference)
    return 2 * int((nearer & wrong).sum()) > int(wrong.sum())


def _fault(name: str, check: _Check, witness: str | None) -> dict[str, Any]:
    times = check.times_bound()
    worst = int(times.reshape(-1).argmax())
    index = [worst // math.prod(times.shape[dim + 1 :]) % size for dim, size in enumerate(times.shape)]
    expected, actual = (each[tuple(index)].item() for each in (check.reference, check.actual))
    most = float(times.max())
    return {
        "output": name,
        "wrong_elements": int((times > 1).sum()),
        "elements": times.numel(),
        "index": index,
        "expected": f"{expected:.9g}" if check.is_float else str(expected),
        "actual": f"{actual:.9g}" if check.is_float else str(actual),
        "times_bound": most if math.isfinite(most) else None,
        "confirmed_by": witness,
    }


def _forms(outcome: Outcome) -> dict[str, Any]:
    return {name: (each.shape, each.dtype, each.device) for name, each in outcome.items()}


def _is_close(actual: torch.Tensor, eager: torch.Tensor) -> bool:
    if torch.equal(actual, eager):
        return True
    wide = _wide(eager)
    return bool((_distance(_wide(actual), wide) <= _few_roundings(wide, eager.dtype)).all())


def _few_roundings(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor | float:
    if not is_inexact(dtype):
        return 0.0
    limits, size = torch.finfo(dtype), _magnitude(values)
    smallest = limits.tiny * (limits.eps if dtype == torch.float16 else 1)  # Triton may flush denormals in float32
    return _ROUNDINGS * (limits.eps * (size + _typical(size, 0.1)) + smallest)


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(wide_dtype(tensor.dtype))


def _magnitude(values: torch.Tensor) -> torch.Tensor:
    return (values.abs() if values.is_complex() else values.double().abs()).nan_to_num(0, 0)


def _distance(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Zero where they are the same, NaNs included, and infinite where only one is a number."""
    if not is_inexact(one.dtype):
        return (one != other).double()
    same = (one == other) | (one.isnan() & other.isnan())
    return (one - other).abs().nan_to_num(math.inf, math.inf).masked_fill(same, 0)


def _typical(sizes: torch.Tensor, quantile: float = 0.9) -> float:
    """A mean would follow the few elements that are huge."""
    flat = sizes.reshape(-1)
    if len(flat) > _SAMPLED_ELEMENTS:
        flat = flat[torch.arange(_SAMPLED_ELEMENTS, device=flat.device) * SAMPLE_STEP % len(flat)]
    return float(flat.nan_to_num(0, 0).quantile(quantile, interpolation="lower")) if len(flat) else 0.0
