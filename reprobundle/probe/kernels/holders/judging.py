"""Hold what a holder gave against what its CPU path gives.

Nothing is known of the formula, so the bound is measured: by how far the CPU path itself is off in the call's
own dtypes, and by how far its outputs move when each input is rounded differently.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Iterable, Literal

import torch

from ...audit.call import Fault, fault_at
from ...audit.judging.compare import errors
from ...base.sampling import HIGHEST_FILL, SAMPLE_STEP
from ...ops.tensors import FLOAT8_TYPES, is_inexact, wide_dtype
from .cpu_path import CpuPath
from .native import Refusal
from .snapshot import Snapshot, Tensors
from .structure import UncopyableError

# Kernels add long rows in any order and use quick forms of exp and rsqrt. In 16 bits the result's rounding hides that.
_ROUNDINGS_IN_WIDE_TYPES = 32
_TF32_ROUNDING = 2**-11
# An element may be this many times further off than the measured errors, and an output as a whole this many times.
_FOR_AN_ELEMENT, _FOR_THE_WHOLE, _FEWEST_FOR_THE_WHOLE = 6, 4, 64
_ROUNDS = (4, 12)
_MARGIN, _MARGIN_IN_16_BITS = 8, 1.5


@dataclass(frozen=True)
class Given:
    """An output as the GPU gave it, on the CPU. `values` has fewer elements than `shape` if it is a sample."""

    shape: tuple[int, ...]
    values: torch.Tensor


@dataclass(frozen=True)
class Precision:
    """What the operators within the GPU's call showed of its arithmetic."""

    rounding: float = 0.0  # of the narrowest type that they gave
    exact_products: int = 0  # of matrices, without TF32


@dataclass(frozen=True)
class Outcome:
    """`undecided` has a reference, and a mismatch that may be no fault. `detail` says why for the last two kinds."""

    kind: Literal["right", "wrong", "undecided", "no_reference"]
    detail: str = ""
    faults: list[Fault] = field(default_factory=list)  # one for each wrong output, the most telling first
    times_bound: float = 0.0
    reference: Tensors = field(default_factory=dict)


def sample_of(tensor: torch.Tensor, most: int) -> torch.Tensor:
    if tensor.numel() <= most:
        return tensor
    return tensor.reshape(-1)[torch.arange(most, device=tensor.device) * SAMPLE_STEP % tensor.numel()]


def rounding_of(dtypes: Iterable[torch.dtype]) -> float:
    """The relative error of one step in the least precise of them. Bytes are taken to be quantised numbers."""
    steps = [torch.finfo(each).eps / 2 if is_inexact(each) else 2**-8 * (each == torch.int8) for each in dtypes]
    return max(steps, default=0.0)


def judge(
    snapshot: Snapshot,
    given: dict[str, Given],
    cotangents: Tensors | None,
    precision: Precision,
    inputs: Tensors | None = None,
) -> Outcome:
    """`given` are gradients if there are `cotangents`."""
    try:
        path = CpuPath(snapshot, snapshot.tensors() if inputs is None else inputs, cotangents, list(given))
        return path.apart(_Trial(path, given, precision).outcome)
    except (Refusal, UncopyableError) as error:
        return Outcome("no_reference", str(error))
    except (Exception, SystemExit) as error:
        return Outcome("no_reference", f"its CPU path raises {type(error).__name__}")


class _Trial:
    def __init__(self, path: CpuPath, given: dict[str, Given], precision: Precision) -> None:
        self._path = path
        self._given = given
        self._rounding = precision.rounding
        self._exact_products = precision.exact_products
        self._wide: torch.dtype | None = None
        self._reference: Tensors = {}
        self._noise: Tensors = {}
        self._generator = torch._C.Generator().manual_seed(0)

    def outcome(self) -> Outcome:
        whole = self._widest_run()
        whole = {name: each for name, each in whole.items() if name in self._given}
        whole = {name: each for name, each in whole.items() if each.shape == self._given[name].shape and each.numel()}
        first = next(iter(self._given), "")
        if first not in whole if first.startswith("result") else not whole:
            return Outcome("undecided", "its CPU path gives outputs of other shapes")
        self._reference = {name: self._picked(name, each) for name, each in whole.items()}
        self._noise = {name: torch.zeros(each.shape, dtype=torch.float64) for name, each in self._reference.items()}
        dtypes = [each.dtype for each in self._path.inputs.values()] + [
            each.values.dtype for each in self._given.values()
        ]
        self._rounding = max(self._rounding, rounding_of(filter(None, [*dtypes, self._path.snapshot.autocast])))
        for measure in (None, self._measure_own_error, *(lambda n=n: self._measure_spread(n) for n in _ROUNDS)):
            if measure:
                measure()
            excesses = {name: self._excess(name, self._step) for name in whole}
            times_bound = max(float(excess.max()) for excess in excesses.values())
            if times_bound <= 1:
                return Outcome("right", times_bound=times_bound, reference=whole)
        failing = [name for name in self._given if name in whole and float(excesses[name].max()) > 1]
        doubts = {name: self._doubt(name, excesses[name] > 1) for name in failing}
        faults = [self._fault(name, excesses[name]) for name in failing if not doubts[name]]
        if not faults:
            return Outcome("undecided", doubts[failing[0]] or "")
        faults.sort(key=lambda fault: (fault.marginal, fault.output.startswith("self.")))
        return Outcome("wrong", faults=faults, times_bound=times_bound, reference=whole)

    def _widest_run(self) -> Tensors:
        """A CPU path may mix its inputs with float32 tensors of its own, or ask for one dtype."""
        for self._wide in (torch.float64, torch.float32):
            try:
                return self._path.run(self._widened)
            except Exception:
                continue
        self._wide = None
        return self._path.run(self._widened, self._path.snapshot.autocast)

    def _widened(self, tensor: torch.Tensor) -> torch.Tensor:
        is_kept = self._wide is None or tensor.dtype in FLOAT8_TYPES
        return tensor.to(tensor.dtype if is_kept else wide_dtype(tensor.dtype, self._wide or tensor.dtype), copy=True)

    def _picked(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        values = sample_of(tensor, self._given[name].values.numel())
        return values.to(wide_dtype(values.dtype))

    @property
    def _step(self) -> float:
        rounding = max(self._rounding, rounding_of(self._path.dtypes))
        return rounding if rounding >= _TF32_ROUNDING else rounding * _ROUNDINGS_IN_WIDE_TYPES

    def _measure_own_error(self) -> None:
        try:
            self._add_noise(self._path.run(torch.clone, self._path.snapshot.autocast))
        except Exception:  # the CPU lacks some operators in 16 bits
            return

    def _measure_spread(self, rounds: int) -> None:
        def shaken(tensor: torch.Tensor) -> torch.Tensor:
            wide = self._widened(tensor)
            if not is_inexact(wide.dtype) or wide.dtype in FLOAT8_TYPES:
                return wide
            noise = torch.rand(wide.shape, generator=self._generator, dtype=torch.float32)
            return wide.add_((wide * ((2 * noise - 1) * self._step)).nan_to_num(0, 0, 0).to(wide.dtype))

        for _ in range(rounds):
            self._add_noise(self._path.run(shaken, None if self._wide else self._path.snapshot.autocast))

    def _add_noise(self, outputs: Tensors) -> None:
        for name, reference in self._reference.items():
            if name in outputs and outputs[name].shape == self._given[name].shape:
                self._noise[name] = self._noise[name].maximum(errors(self._picked(name, outputs[name]), reference))

    def _excess(self, name: str, step: float) -> torch.Tensor:
        """Each element's error over its bound."""
        actual, reference, noise = self._given[name].values, self._reference[name], self._noise[name]
        error = errors(actual.float() if actual.dtype in FLOAT8_TYPES else actual, reference)
        if not is_inexact(actual.dtype):
            return error.masked_fill(noise > 0, 0).clamp(max=1) * 1e30
        error = error.masked_fill(reference.isnan() | noise.isinf(), 0)
        size, noise = reference.abs().nan_to_num(0, 0, 0), noise.nan_to_num(0, 0, 0) * (step / self._step)
        limits = torch.finfo(actual.dtype)
        smallest = limits.tiny * (limits.eps if actual.dtype == torch.float16 else 1)
        expected = (step * size).maximum(noise) + smallest
        # A mask's fill value says nothing of how large the other elements are.
        counted = ~((reference.real if reference.is_complex() else reference) < HIGHEST_FILL * 1e4)
        typical = max(_rms(expected[counted]), step * self._size_if_zero(name))
        excess = error / (_FOR_AN_ELEMENT * (expected + typical))
        if int(counted.sum()) >= _FEWEST_FOR_THE_WHOLE and typical:
            overall = _rms(error[counted]) / (_FOR_THE_WHOLE * typical)
            if overall > max(1.0, float(excess.max())):  # every element is a little off
                return (error * counted / (_FOR_THE_WHOLE * typical)).clamp(max=overall)
        return excess.nan_to_num(1e30, 1e30)

    def _size_if_zero(self, name: str) -> float:
        """An output whose terms cancel exactly is all rounding error, at about the size of the other outputs."""
        sizes = {key: _rms(each.abs().double().nan_to_num(0, 0, 0)) for key, each in self._reference.items()}
        largest = max(size for key, size in sizes.items() if is_inexact(self._reference[key].dtype) or key == name)
        return largest if sizes[name] <= 1e-9 * largest else 0.0

    def _doubt(self, name: str, failing: torch.Tensor) -> str | None:
        """Why the two paths may rightly differ here."""
        actual, reference, snapshot = self._given[name].values, self._reference[name], self._path.snapshot
        if snapshot.has_hooks:
            return "it differs from its CPU path, which was run without its hooks"
        if name.startswith("self.") and not self._path.gives_gradients:
            return "its state differs from its CPU path's"
        if not is_inexact(actual.dtype):
            is_reordered = torch.equal(*(each.long().flatten().sort().values for each in (actual, reference)))
            return "it gives its CPU path's integers in another order" if is_reordered else None
        if actual.dtype == torch.float16 and not bool(actual[failing].isfinite().any()):
            return "it may have overflowed float16"
        arguments = [each for key, each in self._path.inputs.items() if not key.startswith("self.")]
        if any(map(_may_be_a_mask, arguments)) and not bool(actual.double()[failing].any()):
            return "it gives zeros where a mask may leave the result open"
        return None

    def _fault(self, name: str, excess: torch.Tensor) -> Fault:
        given = self._given[name]
        actual = given.values.float() if given.values.dtype in FLOAT8_TYPES else given.values
        fault = fault_at(name, excess > 1, self._reference[name].to(actual.dtype), actual, excess)
        if actual.shape != given.shape:
            flat, index = fault.index[0] * SAMPLE_STEP % math.prod(given.shape), []
            for size in reversed(given.shape):
                flat, position = divmod(flat, size)
                index.append(position)
            fault = replace(fault, index=index[::-1], map=None)
        return replace(fault, marginal=self._is_marginal(name))

    def _is_marginal(self, name: str) -> bool:
        """A kernel may multiply float32 matrices in TF32, as Triton does by default."""
        step = self._step * (_MARGIN_IN_16_BITS if self._step >= _TF32_ROUNDING else _MARGIN)
        step = max(step, _TF32_ROUNDING) if self._path.products > self._exact_products else step
        return float(self._excess(name, step).max()) <= 1


def _rms(values: torch.Tensor) -> float:
    return float(values.square().mean().sqrt()) if values.numel() else 0.0


def _may_be_a_mask(tensor: torch.Tensor) -> bool:
    if tensor.is_floating_point():
        return bool((tensor.float() < HIGHEST_FILL).any())
    return not tensor.is_complex()
