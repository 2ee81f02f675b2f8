"""How far each element of a correct result may be from the float64 one. docs/audit.md gives the reasoning."""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import Any, Callable, Iterator

import torch

from ...ops.calls import Outputs
from ...ops.rules.normalisation import VARIANCE_ERROR
from ...ops.rules.rule import Kind
from ...ops.tensors import HALF_TYPES, dtype_name, is_inexact, map_tensors, tensors_in
from .. import labels
from ..call import Call
from ..labels import Loss
from ..reference import evaluate, evaluate_on
from . import noise, truncation
from .overflow import working_range

FLOAT32_EPS = 2.0**-23
# The reference is no better than a float64 kernel, so those are held to 256 times their epsilon.
FLOAT64_EPS = 2.0**-44
TF32_EPS = 2.0**-10

ELEMENTWISE_ULPS = 16
APPROXIMATED_ULPS = 256
PRODUCT_ULPS = 16
CONVOLUTION_ULPS = 48
GENERAL_ULPS = 32
NORMWISE_ULPS = 64
# Random rounding moves a result by about one spread. The worst of many elements goes several times as far.
SPREADS = 8
NARROW_SPREADS = 4
NARROW_PRODUCT_SPREADS = 3
TRIAL_ROUNDS = (2, 4, 10)
# Among this many elements, some have hardly moved in ten rounds by chance alone.
MANY_ELEMENTS, ROUNDS_FOR_MANY = 1000, 40
WIDESPREAD = 0.1  # as a share of an output's elements

# Its 16-bit matrix units flush denormals, and its float16 backward passes go through bfloat16.
_MI200 = "gfx90a"


class Bounds:
    """Each stage is wider and costs more than the one before. Most calls pass the first."""

    def __init__(self, call: Call, reference: Outputs, hasty: bool = False) -> None:
        """`hasty` makes the fewest trials, so that only an error far beyond the bound means anything."""
        self._hasty = hasty
        self._call = call
        self._reference = reference
        self._operator = call.operator
        self._rule = call.operator.rule
        narrowest = call.narrowest
        self._eps = FLOAT64_EPS if narrowest in (torch.float64, torch.complex128) else FLOAT32_EPS
        self._spreads: dict[float, _Spread] = {}
        self._is_off_all_over = False

    def stages(self, name: str, within_reach: Callable[[], bool]) -> Iterator[tuple[torch.Tensor, Loss | None]]:
        """The error allowed in each element, and the lower precision that it assumes, if any.

        `within_reach` says whether any error that still fails is finite, so that a wider bound could hold it.
        """
        reference, dtype = self._reference[name], self._call.outputs[name].dtype
        size = _finite(reference.abs() if reference.dtype != torch.bool else reference)
        allowed = self._output_rounding(reference, size, dtype)
        yield allowed, None
        if not (self._call.float_inputs or is_inexact(dtype)):
            return
        kind = self._operator.kind
        if kind is not Kind.PRODUCTS:
            allowed = allowed + self._scalar_rounding_error(name)
            if self._rule.inner_error:
                allowed = allowed + self._eps * self._rule.inner_error(self._call, self._reference).get(name, 0.0)
            yield allowed, None
        if kind is Kind.PRODUCTS:
            yield from self._for_products(name, size, allowed)
        elif kind is not Kind.EXACT and not (self._rounds_once or self._rule.has_steps):
            for widest, label in self._by_random_rounding(name, size, allowed, within_reach):
                yield widest, label
            yield from self._for_amd_kernels(name, widest)

    @property
    def _rounds_once(self) -> bool:
        arguments = self._call.arguments
        plain = arguments.get("alpha", 1) == 1 and arguments.get("rounding_mode") is None
        one_dtype = len({tensor.dtype for tensor in tensors_in([arguments, self._call.outputs])}) == 1
        return self._rule.rounds_once and plain and one_dtype and not self._call.narrowest.is_complex

    def unstable(self, name: str) -> torch.Tensor | bool:
        """Where a nudge to the inputs turns a finite result into one that is not, or the reverse."""
        marks = [spread.unstable[name] for spread in self._spreads.values()]
        return functools.reduce(torch.logical_or, marks) if marks else False

    def _output_rounding(self, reference: torch.Tensor, size: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if not is_inexact(dtype):
            return torch.zeros_like(size)
        limits = torch.finfo(dtype)
        last_place = limits.eps * (size + limits.tiny)
        if self._operator.kind is Kind.EXACT:
            if self._rule.rounds_complex and self._call.narrowest.is_complex:
                return ELEMENTWISE_ULPS * last_place
            return last_place * (reference.to(dtype).to(reference.dtype) != reference)
        # Fast float32 intrinsics flush denormals on every GPU.
        flushed = working_range(self._call).tiny
        return last_place + ELEMENTWISE_ULPS * (self._eps * size + flushed)

    def _scalar_rounding_error(self, name: str) -> torch.Tensor:
        """A Python number or an integer is first rounded to the tensor's dtype, or to float32. Either is right."""
        gaps = [_gap(reading, self._reference, name) for reading in self._scalar_roundings if name in reading]
        return functools.reduce(torch.maximum, gaps, self._reference[name].new_zeros((), dtype=torch.float64))

    @functools.cached_property
    def _scalar_roundings(self) -> list[Outputs]:
        def rounded(dtype: torch.dtype, name: str, value: Any) -> Any:
            if type(value) in (float, int) and _takes_scalar(self._call, name):
                return (
                    type(value)(torch.tensor(value, dtype=torch.float64).to(dtype).nan_to_num().item())
                    if abs(value) < math.inf
                    else value
                )
            elementwise = self._operator.kind is not Kind.GENERAL and name not in ("indices", "index", "sorter")
            return map_tensors(functools.partial(_round_to, dtype, elementwise), value)

        readings = []
        for dtype in {self._call.narrowest, torch.float32} & {torch.float32, *HALF_TYPES}:
            if self._eps == FLOAT32_EPS:
                readings.append(
                    noise.attempt(lambda dtype=dtype: evaluate(self._call, functools.partial(rounded, dtype)))
                )
                readings += noise.with_rounded_constants(self._call, self._reference, dtype)
        return readings

    def _narrow_types(self) -> list[tuple[Loss, float]]:
        """The documented lower precisions that this call may have worked in."""
        call, narrowest = self._call, self._call.narrowest
        if torch.finfo(narrowest).eps <= FLOAT32_EPS:
            on_cpu = (labels.BFLOAT16_FOR_FLOAT32, torch.finfo(torch.bfloat16).eps)
            return [on_cpu if call.architecture == "cpu" else (labels.TF32, TF32_EPS)] if call.relaxed else []
        types = [(labels.narrow_type(dtype_name(narrowest)), torch.finfo(narrowest).eps)]
        if narrowest == torch.float16 and self._on_mi200_matrix_unit:
            types.append((labels.THROUGH_BFLOAT16, torch.finfo(torch.bfloat16).eps))
        return types

    @property
    def _on_mi200_matrix_unit(self) -> bool:
        matrix_unit = self._rule.tf32_family is not None and self._call.narrowest in HALF_TYPES
        return matrix_unit and self._call.architecture == _MI200

    def _for_products(
        self, name: str, size: torch.Tensor, allowed: torch.Tensor
    ) -> Iterator[tuple[torch.Tensor, Loss | None]]:
        magnitude = _finite(self._magnitudes[name].abs())
        convolution = self._rule.is_convolution
        # Winograd and FFT convolutions spread their error over neighbouring outputs.
        reach = CONVOLUTION_ULPS * (magnitude + typical(magnitude)) if convolution else PRODUCT_ULPS * magnitude
        allowed = allowed + self._eps * reach
        yield allowed, None

        terms = _finite(self._terms[name].abs()).clamp(min=self._inputs_per_output(name))
        # Rounding errors add up in step only as far as the terms themselves do.
        in_step = (size / magnitude.clamp(min=1e-300)).clamp(max=1).sqrt()
        growth = 8 * terms.sqrt() if self._rule.adds_pairwise else 2 * terms.sqrt() + in_step * terms / 2
        allowed = allowed + self._eps * growth * size
        yield allowed, None

        if self._rule.truncates_terms and self._call.architecture != "cpu":
            total = _finite(self._squares[name].abs()).sqrt() + size
            surplus = _finite(evaluate_on(self._call, torch.sign)[name].abs())
            steady = truncation.of_a_steady_sum(self._call, total, surplus, terms)
            yield allowed + steady, labels.SHORT_ACCUMULATOR
            allowed = allowed + torch.maximum(steady, truncation.of_any_sum(self._call))
            yield allowed, labels.SHORT_ACCUMULATOR

        # A GPU's plain sums keep their totals in float32, so narrow inputs lose nothing before the output rounds.
        reads_narrow = all(tensor.dtype in HALF_TYPES for tensor in self._call.float_inputs)
        if self._rule.adds_pairwise and self._call.architecture != "cpu" and reads_narrow:
            return
        for label, eps in self._narrow_types():
            length = _finite(self._squares[name].abs()).sqrt()
            length = length + typical(length) if convolution else length
            allowed = allowed + eps * (NARROW_PRODUCT_SPREADS * (length + size) + magnitude / 4 * self._call.relaxed)
            yield allowed, label
            if label == labels.narrow_type("float16") and self._rule.tf32_family:
                # Below the normal range, a product that is rounded to float16 loses half a last place at any size.
                last_place = eps * torch.finfo(torch.float16).tiny
                allowed = allowed + last_place * (2 * terms.sqrt() + in_step.square() * terms / 2)
                yield allowed, labels.UNDERFLOW
            # The CPU's fallback kernels also add in the narrow type, as a GPU's do if the script asks.
            asked = self._call.relaxed and label == labels.narrow_type("float16")
            falls_back = self._call.architecture == "cpu" and not self._rule.truncates_terms
            if self._rule.accumulates or falls_back or asked:
                # Among denormals, each step can lose a whole last place however small its term is.
                allowed = allowed + eps * (terms / 2 * magnitude + (terms + 4) * torch.finfo(self._call.narrowest).tiny)
                yield allowed, labels.with_running_totals(label)
            elif self._adds_image_by_image(name):
                images = len(self._call.arguments["grad_output"])
                allowed = allowed + eps * (math.sqrt(images) * (length + size) + in_step * images / 4 * size)
                yield allowed, labels.with_running_totals(label)
        if self._on_mi200_matrix_unit:
            tiny = torch.finfo(self._call.narrowest).tiny
            normal = evaluate_on(self._call, lambda values: values.abs() * (values.abs() >= tiny))[name]
            yield allowed + _finite(magnitude - normal) + tiny, labels.FLUSHED_DENORMALS

    def _adds_image_by_image(self, name: str) -> bool:
        """Some of MIOpen's solvers add one matrix product for each image into the 16-bit weight gradient."""
        return name == self._rule.added_by_image and self._on_amd and self._call.narrowest in HALF_TYPES

    @property
    def _on_amd(self) -> bool:
        return self._call.architecture.startswith("gfx")

    def _for_amd_kernels(self, name: str, allowed: torch.Tensor) -> Iterator[tuple[torch.Tensor, Loss | None]]:
        if self._on_mi200_matrix_unit and name in self._flushed:
            # A kernel may scale its factors otherwise than the definition does, and so flush others.
            lost = _gap(self._flushed, self._reference, name)
            tiny = torch.finfo(self._call.narrowest).tiny
            yield allowed + 2 * (lost + typical(lost)) + tiny, labels.FLUSHED_DENORMALS
        if self._on_amd and self._rule.one_pass_variance:
            gaps = [_gap(each, self._reference, name) for each in self._with_one_pass_variance]
            yield allowed + torch.maximum(*gaps), labels.ONE_PASS_VARIANCE

    @functools.cached_property
    def _flushed(self) -> Outputs:
        return noise.with_flushed_factors(self._call)

    @functools.cached_property
    def _with_one_pass_variance(self) -> list[Outputs]:
        """The mean square is a float32 sum, and its error stays when the squared mean is taken from it."""
        arguments = self._call.arguments
        terms = arguments["input"].numel() / arguments["input"].shape[1]
        error = self._eps * (8 + math.sqrt(terms) / 16)
        return [
            evaluate(replace(self._call, arguments={**arguments, VARIANCE_ERROR: each})) for each in (error, -error)
        ]

    @functools.cached_property
    def _magnitudes(self) -> Outputs:
        return evaluate_on(self._call, torch.abs)

    @functools.cached_property
    def _squares(self) -> Outputs:
        squares = evaluate_on(self._call, lambda values: values.abs().square())
        # An average divides by n where its square would divide by n squared, which only widens the bound. Cap it.
        return {
            name: torch.minimum(value.abs(), self._magnitudes[name].abs().square()) for name, value in squares.items()
        }

    @functools.cached_property
    def _terms(self) -> Outputs:
        return evaluate_on(self._call, torch.ones_like)

    def _inputs_per_output(self, name: str) -> float:
        if self._operator.kind is Kind.PRODUCTS and not (self._rule.adds_pairwise or self._rule.averages):
            return 1.0
        largest = max((tensor.numel() for tensor in tensors_in(self._call.arguments)), default=1)
        return max(largest / max(self._reference[name].numel(), 1), 1.0)

    def _by_random_rounding(
        self, name: str, size: torch.Tensor, allowed: torch.Tensor, within_reach: Callable[[], bool]
    ) -> Iterator[tuple[torch.Tensor, Loss | None]]:
        operator = self._operator
        if self._rule.is_approximated:
            scale = APPROXIMATED_ULPS * size
        elif operator.kind is Kind.ELEMENTWISE:
            scale = ELEMENTWISE_ULPS * size
        elif operator.kind is Kind.NORMWISE:
            scale = NORMWISE_ULPS * self._whole(size)
        else:
            # The CPU's norms and statistics add in a few long chains, where a GPU adds pairwise.
            terms = self._inputs_per_output(name)
            growth = max(8 * math.sqrt(terms), terms / 8 * (self._call.architecture == "cpu"))
            if self._rule.is_softmax and self._call.architecture == "cpu" and size.dim():
                growth += size.shape[self._call.arguments.get("dim") or 0] / 8  # its row's sum is in each element
            scale = GENERAL_ULPS * (size + typical(size)) + growth * size
            if self._rule.interpolates and size.numel():
                longest = max(max(tensor.shape[2:]) for tensor in (size, *self._call.float_inputs))
                scale = scale + 2 * longest * size.max()
        allowed = allowed + self._eps * scale
        yield allowed, None

        # Nudged inputs do not show the rounding of a long sum's running total.
        spreads = max(SPREADS, math.sqrt(self._inputs_per_output(name)) / 4 * (operator.kind is Kind.GENERAL))
        is_statistic = self._rule.keeps_statistics and self._call.outputs[name].dtype == torch.float32
        narrow_types = [] if is_statistic else self._narrow_types()
        if narrow_types and self._call.relaxed and self._looks_narrow(name, allowed):
            # A short cut to stages that come below anyway, past dozens of trials that could not explain such errors.
            label, eps = narrow_types[0]
            for rounds in TRIAL_ROUNDS[: 1 if self._hasty else None]:
                yield allowed + 2 * eps * size + NARROW_SPREADS * self._spread(name, eps / 2, rounds, True), label
        for rounds in self._rounds(within_reach):
            wider = allowed + spreads * self._spread(name, 4 * self._eps, rounds, narrow=False)
            yield wider, None
            if self._call.outputs[name].dtype in HALF_TYPES:
                break  # the narrow stages below are far wider than further rounds would make this one
        for label, eps in narrow_types:
            floor = self._whole(size) if operator.kind is Kind.NORMWISE else size
            if self._rule.is_window:
                floor = 4 * self._whole(size)
            yield wider + 2 * eps * floor, label
            for rounds in self._rounds(within_reach):
                spread = self._spread(name, eps / 2, rounds, narrow=True)
                yield wider + 2 * eps * floor + NARROW_SPREADS * spread, label
            if label != labels.TF32 and self._gathers_gradient_in_place:
                terms = self._inputs_per_output(name)
                yield wider + 2 * eps * floor + (NARROW_SPREADS + terms) * spread, labels.with_running_totals(label)

    def _looks_narrow(self, name: str, allowed: torch.Tensor) -> bool:
        """Whether this output, or one before it, is off all over, as a lower precision leaves it."""
        beyond = _gap(self._call.outputs, self._reference, name) > 2 * allowed
        self._is_off_all_over = self._is_off_all_over or float(beyond.sum()) > WIDESPREAD * beyond.numel()
        return self._is_off_all_over

    def _rounds(self, within_reach: Callable[[], bool]) -> Iterator[int]:
        yield from TRIAL_ROUNDS[: 1 if self._hasty else None]
        elements = sum(output.numel() for output in self._reference.values())
        if not self._hasty and elements >= MANY_ELEMENTS and within_reach():
            yield ROUNDS_FOR_MANY

    @property
    def _gathers_gradient_in_place(self) -> bool:
        """The CPU adds a layer's parameter gradients up in their own dtype, and a GPU does so when resampling."""
        return self._rule.scatters_gradient or (self._rule.is_backward and self._call.architecture == "cpu")

    def _spread(self, name: str, size: float, rounds: int, narrow: bool) -> torch.Tensor:
        if size not in self._spreads:
            self._spreads[size] = _Spread(self._call, self._reference, size, narrow)
        spread = self._spreads[size].after(rounds)[name]
        if self._operator.kind is Kind.NORMWISE:
            return self._whole(spread)
        return spread + typical(spread) / NARROW_SPREADS if self._operator.kind is Kind.GENERAL else spread

    def _whole(self, sizes: torch.Tensor) -> torch.Tensor:
        """The largest entry of each matrix or signal."""
        if not sizes.numel() or not sizes.dim():
            return sizes
        transformed = self._call.arguments["dim"] if self._rule.transforms_dims else None
        inputs = self._call.float_inputs
        batch = min(max((tensor.dim() for tensor in inputs), default=2) - 2, sizes.dim())
        dims = transformed or list(range(max(batch, 0), sizes.dim()))
        return sizes.amax(dims, keepdim=True).expand_as(sizes) if dims else sizes


class _Spread:
    """The furthest that each element has moved in the trials so far."""

    def __init__(self, call: Call, reference: Outputs, size: float, narrow: bool) -> None:
        self._trials = noise.perturbations(call, reference, size, narrow)
        self._done = 0
        self._furthest = {name: value.new_zeros(value.shape, dtype=torch.float64) for name, value in reference.items()}
        self.unstable = {name: value.new_zeros(value.shape, dtype=torch.bool) for name, value in reference.items()}

    def after(self, rounds: int) -> Outputs:
        while self._done < rounds:
            self._done += 1
            for calm, shaken in next(self._trials):
                for name, furthest in self._furthest.items():
                    if name in calm and name in shaken and calm[name].shape == shaken[name].shape == furthest.shape:
                        self._furthest[name] = torch.maximum(furthest, _gap(shaken, calm, name))
                        self.unstable[name] |= shaken[name].isfinite() != calm[name].isfinite()
        return self._furthest


def _gap(one: Outputs, other: Outputs, name: str) -> torch.Tensor:
    if one[name].shape != other[name].shape:
        return one[name].new_zeros((), dtype=torch.float64)
    if not is_inexact(other[name].dtype):
        return (one[name].double() - other[name].double()).abs()
    return _finite((one[name] - other[name]).abs())


def _finite(values: torch.Tensor) -> torch.Tensor:
    return values.double().nan_to_num(0.0, 0.0, 0.0)


def typical(sizes: torch.Tensor) -> float:
    """The median of the entries that are not zero. Unlike a mean, one huge entry does not move it."""
    sample = sizes.flatten()[:: max(1, sizes.numel() // 10_000) | 1]
    sample = sample[sample > 0]
    return float(sample.median()) if sample.numel() else 0.0


def _takes_scalar(call: Call, name: str) -> bool:
    kind = next(str(parameter.type) for parameter in call.operator.parameters if parameter.name == name)
    return any(word in kind for word in ("number", "Scalar", "Tensor", "float"))


def _round_to(dtype: torch.dtype, integers_too: bool, tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_floating_point() or (integers_too and tensor.dtype in (torch.int32, torch.int64)):
        return tensor.to(dtype).to(tensor.dtype)
    return tensor
