"""Estimate what rounding can do to a result, by rounding at random and watching it move."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import replace
from typing import Any, Iterator

import torch
import torch._decomp

from ...ops.calls import Outputs
from ...ops.dispatch_modes import EagerMode
from ...ops.operators import MASK_ARGUMENTS, describe
from ...ops.rules.rule import ROUND_STEP, Kind, OperatorRule
from ...ops.tensors import is_inexact, map_tensors
from ..call import Call
from ..reference import evaluate, has_definition

# Values this large stand for infinity, as in a mask, and arithmetic on them is not meant to be accurate.
_SENTINEL = 1e30
_DRAWN_AHEAD = 1 << 18
_APPROXIMATION = 4  # times a rounding
_ROUNDING = {torch.float32: 2.0**-21, torch.float16: 2.0**-11, torch.bfloat16: 2.0**-8}


def decomposition(call: Call) -> Any:
    return torch._decomp.decomposition_table.get(call.operator.overload)


class Shaker:
    """Moves each value by `size` times itself times a normal draw. `sign` -1 repeats the draws of +1, mirrored."""

    def __init__(self, size: float, seed: int, sign: int, smallest_normal: float) -> None:
        self._smallest_normal = smallest_normal
        self._size = size * sign
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}
        self._ahead: torch.Tensor | None = None
        self._used = 0

    def argument(self, narrow: bool, name: str, value: Any) -> Any:
        if name == "grid":
            return self._coordinates(value)
        if narrow:  # masks and Python numbers stay in float32
            return value if name in MASK_ARGUMENTS else map_tensors(self.tensor, value)
        return map_tensors(self.tensor, self._number(value))

    def in_its_dtype(self, values: torch.Tensor) -> torch.Tensor:
        """As `tensor`, but what is not float64 was cast on purpose, and rounds as its own dtype does."""
        if values.dtype not in _ROUNDING:
            return self.tensor(values) if values.element_size() >= 8 else values
        return self.tensor(values, math.copysign(_ROUNDING[values.dtype], self._size)).to(values.dtype)

    def tensor(self, values: torch.Tensor, size: float | None = None) -> torch.Tensor:
        if not is_inexact(values.dtype) or values.element_size() == 1:
            return values
        draws = self._draws(values.shape, torch.cfloat if values.is_complex() else torch.float, values.device)
        sizes = values.abs()
        # Below the smallest normal number, rounding errors stop shrinking.
        shaken = values + sizes.clamp(min=self._smallest_normal) * draws * (size or self._size)
        return torch.where((sizes < _SENTINEL) & (sizes > 0), shaken, values)

    def step(self, values: torch.Tensor, is_approximated: bool = False) -> torch.Tensor:
        """As `tensor`, with a fraction of its kernels, for real values of ordinary size on one device.

        An approximated function errs by more, and leans one way, but by far less than storing it in 16 bits does.
        """
        count = values.numel()
        if self._ahead is None or self._used + count > len(self._ahead):
            self._ahead, self._used = self._draws((max(count, _DRAWN_AHEAD),), torch.float, values.device).double(), 0
        draws = self._ahead[self._used : self._used + count].view(values.shape)
        self._used += count
        if is_approximated and not self._smallest_normal:
            size = _APPROXIMATION * self._size
            return values.addcmul(values, draws, value=size).mul_(1 + size)
        has_floor = self._smallest_normal > 1 / _SENTINEL
        sizes = values.add(values.sign(), alpha=self._smallest_normal) if has_floor else values
        return values.addcmul(sizes, draws, value=self._size)

    def _draws(self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self._seed)
        return torch.randn(shape, generator=self._generators[device], dtype=dtype, device=device)

    def _coordinates(self, grid: torch.Tensor) -> torch.Tensor:
        """They are shifted by 1 before use, and then floored. Move all of them towards one corner at a time."""
        corner = grid.new_tensor([-1.0 if self._seed >> axis & 1 else 1.0 for axis in range(grid.shape[-1])])
        return grid + 4 * self._size * (grid.abs() + 1) * corner

    def _number(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._number(item) for item in value]
        if isinstance(value, float) and not value.is_integer():
            return float(self.tensor(torch.tensor(value, dtype=torch.float64)))
        return value


class _ShakeEachStep(EagerMode):
    def __init__(self, shaker: Shaker, rule: OperatorRule) -> None:
        super().__init__()
        self._shake = shaker.in_its_dtype if rule.states_dtypes else shaker.tensor
        self._in_place_too = rule.runs_users_code

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        returned = func(*args, **(kwargs or {}))
        operator = describe(func)
        if operator.kind in (Kind.NO_COMPUTE, Kind.EXACT) or operator.rule.only_converts:
            return returned
        if not operator.written:
            return map_tensors(self._shaken, returned)
        if self._in_place_too and isinstance(returned, torch.Tensor):
            returned.copy_(self._shake(returned))
        return returned

    def _shaken(self, values: torch.Tensor) -> torch.Tensor:
        shaken = self._shake(values)
        return shaken.to(values.dtype) if self._in_place_too else shaken


class _RoundConstants(EagerMode):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        rounded = [torch.tensor(each, dtype=self._dtype).item() if type(each) is float else each for each in args]
        return func(*rounded, **(kwargs or {}))


class _FlushFactors(EagerMode):
    def __init__(self, smallest_normal: float) -> None:
        super().__init__()
        self._smallest_normal = smallest_normal

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        rule = describe(func).rule
        if rule.is_matmul or rule.is_convolution:
            args = map_tensors(lambda values: values.masked_fill(values.abs() < self._smallest_normal, 0), list(args))
        return func(*args, **(kwargs or {}))


def with_flushed_factors(call: Call) -> Outputs:
    """The result if each product on the way took the narrow type's denormals for zero."""
    with _FlushFactors(torch.finfo(call.narrowest).tiny):
        return attempt(lambda: evaluate(call))


def with_rounded_constants(call: Call, reference: Outputs, dtype: torch.dtype) -> list[Outputs]:
    """A formula also rounds the numbers that it derives from its float arguments, as logit does with 1 - eps."""
    steps = decomposition(call) if call.operator.kind is Kind.ELEMENTWISE else None
    if steps is None or float not in map(type, call.arguments.values()):
        return []

    def moved() -> Outputs:
        exact = evaluate(call, function=steps)
        with _RoundConstants(dtype):
            rounded = evaluate(call, function=steps)
        return {name: values + (rounded[name] - exact[name]) for name, values in reference.items()}

    return [attempt(moved)]


def perturbations(call: Call, reference: Outputs, size: float, narrow: bool) -> Iterator[list[tuple[Outputs, Outputs]]]:
    """Each trial is a list of (calm, shaken) results. `narrow` models steps that are stored in fewer bits."""
    floor = torch.finfo(call.narrowest).tiny if narrow else 0.0
    for seed in itertools.count() if call.operator.rule.rounds_own_steps else ():
        shaker = Shaker(size, seed, 1, floor)
        rounding = replace(call, arguments={**call.arguments, ROUND_STEP: shaker.step})
        yield [(reference, attempt(functools.partial(evaluate, rounding, functools.partial(shaker.argument, narrow))))]
    has_steps = has_definition(call) or call.operator.rule.runs_users_code
    steps = None if has_steps else decomposition(call)
    calm = attempt(lambda: evaluate(call, function=steps)) if steps else reference if has_steps else {}
    # A formula reads its 16-bit inputs exactly, so only the steps within it can round.
    exact_inputs = narrow and call.operator.kind is Kind.ELEMENTWISE and bool(calm or len(call.float_inputs) < 2)
    for seed in itertools.count():
        for sign in (1, -1):
            shaker = Shaker(size, seed, sign, floor)
            shake = functools.partial(shaker.argument, narrow)
            pairs = [] if exact_inputs else [(reference, attempt(functools.partial(evaluate, call, shake)))]
            if calm:
                # Cancellation inside a formula, as in 1 + erf(x), does not show when only its inputs move.
                with _ShakeEachStep(shaker, call.operator.rule):
                    pairs.append((calm, attempt(lambda: evaluate(call, function=steps))))
            yield pairs


def attempt(compute: Any) -> Outputs:
    try:
        return compute()
    except Exception:  # the nudge left the operator's domain, or the decomposition does not take this form
        return {}
