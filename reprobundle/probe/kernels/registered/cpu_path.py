"""Hold one call of a custom operator against the operator's CPU implementation."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ...audit.call import Call, Judgement
from ...audit.judging import noise
from ...audit.judging.bounds import APPROXIMATED_ULPS, FLOAT32_EPS, FLOAT64_EPS, typical
from ...audit.judging.compare import errors
from ...audit.judging.judge import judge
from ...audit.live.snapshot import with_relaxation
from ...audit.reference import evaluate
from ...ops.calls import CPU, Arguments, Outputs, copy_to, outputs_of
from ...ops.rules.rule import Kind, NoReferenceError, OperatorRule
from ...ops.tensors import is_expanded, is_inexact, map_tensors, raw_bytes, tensors_in, wide_dtype
from .confined import Confined

# Another correct implementation may be this many times as far from float64 as the CPU's own is.
_OWN_ERRORS = 4
# Beyond this share of a typical element, a wider dtype has changed what the operator means.
_MOST_OWN_ERROR = 0.25
# Rounding takes at most this share of the elements across a jump.
_MOST_JUMPS = 0.01


@dataclass(frozen=True)
class Outcome:
    """It holds no tensor, so it can leave a fork. `judgement` is None if the CPU has no other implementation."""

    judgement: Judgement | None
    # The reference's outputs, each as its dtype, its shape and its bytes.
    values: dict[str, tuple[torch.dtype, tuple[int, ...], bytes]] = field(default_factory=dict)
    # For a fault: the error allowed in the worst element, the largest allowed in any, and the largest error.
    allowed_at_worst: float = 0.0
    most_allowed: float = 0.0
    worst_error: float = 0.0
    reference_dtype: torch.dtype | None = None

    def outputs(self) -> Outputs:
        return {
            name: torch.frombuffer(bytearray(data + bytes(16)), dtype=torch.uint8)[: len(data)].view(dtype).view(shape)
            for name, (dtype, shape, data) in self.values.items()
        }


class CpuPath:
    """`call` holds CPU copies. `seen` names the calls that its own body made, if the CPU runs the same function.

    With `only_aten`, those calls did all of its work.
    """

    def __init__(self, call: Call, seen: list[str] | None, only_aten: bool) -> None:
        self._call = call
        self._seen = seen
        self._only_aten = only_aten
        self._fill = 0
        self._floats: torch.dtype | None = None  # None is the call's own dtypes
        self._latest = Confined(0)

    def outcome(self, with_values: bool) -> Outcome:
        try:
            return self._outcome(with_values)
        except NoReferenceError as error:
            return Outcome(Judgement("unaudited", str(error)))
        except Exception as error:  # the audit must never be what ends a run
            return Outcome(Judgement("unaudited", f"its CPU implementation raises {type(error).__name__}"))

    def _outcome(self, with_values: bool) -> Outcome:
        on_cpu = self._call.architecture == "cpu"
        own = self._as_called()
        if own and not self._is_another_implementation():
            return Outcome(None)
        if own and not (on_cpu or with_values) and self._is_identical(own):
            return Outcome(Judgement("ok"))
        wide = self._widest(own)
        if not self._is_another_implementation():
            return Outcome(None)
        if on_cpu and self._floats is None:
            raise NoReferenceError("it has no float64 reference")
        call = self._to_judge(own, wide)
        judgement = self._judge(call)
        best = wide if on_cpu or not own or judgement.kind == "ok" else own
        values = {name: best[name].to(call.outputs[name].dtype) for name in call.outputs if with_values}
        packed = {name: (each.dtype, tuple(each.shape), raw_bytes(each)) for name, each in values.items()}
        outcome = Outcome(replace(judgement, reference={}, miss=None), packed)
        miss, fault = judgement.miss, judgement.fault
        if miss is None or fault is None:
            return outcome
        return replace(
            outcome,
            allowed_at_worst=float(miss.allowed[tuple(fault.index)]),
            most_allowed=float(miss.allowed.max()),
            worst_error=float(errors(miss.actual, miss.reference)[miss.failing].max()),
            reference_dtype=None if own and not on_cpu else self._floats,
        )

    def _run(self, arguments: Arguments) -> Any:
        self._latest = Confined(self._fill)
        return self._latest.run(self._call.operator, arguments)

    def _as_called(self) -> Outputs:
        """Its outputs in the call's own dtypes and layouts, if the CPU takes those."""
        arguments = copy_to(self._call.arguments, CPU)
        try:
            return outputs_of(self._call.operator, arguments, self._run(arguments))
        except NoReferenceError:
            raise
        except Exception:
            return {}

    def _is_another_implementation(self) -> bool:
        """One function for all devices may still branch. If it does not, its unseen kernel had no effect here."""
        if self._seen is None:
            return True
        return self._latest.names != self._seen if self._only_aten else bool(set(self._latest.names) - set(self._seen))

    def _is_identical(self, own: Outputs) -> bool:
        outputs = self._call.outputs
        return own.keys() == outputs.keys() and all(
            own[name].shape == each.shape and raw_bytes(own[name]) == raw_bytes(each) for name, each in outputs.items()
        )

    def _widest(self, own: Outputs) -> Outputs:
        """Choose the widest floats that it takes and that leave its meaning alone, and give its outputs in those."""
        call = self._with_rule(self._call, OperatorRule())
        narrowest = min((each.element_size() for each in call.float_inputs), default=8)
        for self._floats in (dtype for dtype, size in ((torch.float64, 8), (torch.float32, 4)) if size > narrowest):
            wide = noise.attempt(lambda: evaluate(call))
            if wide and all(_is_near(own[name], each) for name, each in wide.items() if name in own):
                return wide
        self._floats = None
        return evaluate(call)

    def _with_rule(self, call: Call, rule: OperatorRule) -> Call:
        rule = replace(rule, states_dtypes=self._floats == torch.float64, runs_users_code=True)
        return replace(call, operator=replace(call.operator, overload=self._from_float64, kind=Kind.GENERAL, rule=rule))

    def _from_float64(self, *args: Any, **kwargs: Any) -> Any:
        """The judge widens and nudges the arguments. Take them down to the chosen floats, and the results back up."""
        operator = self._call.operator
        wide = operator.bind(args, kwargs)
        if self._floats is None:
            arguments = copy_to(self._call.arguments, CPU)
            for target, source in zip(tensors_in(arguments), tensors_in(wide)):
                if is_inexact(source.dtype) and not is_expanded(target):
                    target.copy_(source)
        else:
            arguments = map_tensors(functools.partial(_narrowed, self._floats), wide)
            arguments.update({name: self._floats for name, value in wide.items() if value is torch.float64})
        returned = self._run(arguments)
        for name in operator.written:
            for target, source in zip(tensors_in(wide[name]), tensors_in(arguments[name])):
                target.resize_(source.shape).copy_(source)
        return map_tensors(lambda tensor: tensor.to(wide_dtype(tensor.dtype), copy=True), returned)

    def _to_judge(self, own: Outputs, wide: Outputs) -> Call:
        call, family = self._call, self._latest.tf32_family
        before = outputs_of(call.operator, call.arguments, None)
        # An argument that only the GPU writes is its scratch space.
        scratch = {name for name in before if name in wide and _is_unchanged(before[name], wide[name])}
        outputs = {name: each for name, each in call.outputs.items() if name in wide and name not in scratch}
        if not outputs:
            raise NoReferenceError("its CPU implementation gives none of its outputs")
        for name, actual in outputs.items():
            is_alike = actual.dtype == own[name].dtype if name in own else wide_dtype(actual.dtype) == wide[name].dtype
            if not is_alike or actual.dim() != wide[name].dim():
                raise NoReferenceError("its CPU implementation gives its outputs in another form")
        eps = FLOAT64_EPS if call.narrowest in (torch.float64, torch.complex128) else FLOAT32_EPS
        is_opaque = not self._latest.is_python
        allowance = {
            # On the CPU the call under test is that very implementation.
            name: _allowance(own.get(name) if call.architecture != "cpu" else None, wide[name], eps, is_opaque)
            for name, actual in outputs.items()
            if is_inexact(actual.dtype)
        }
        is_backward = call.operator.rule.is_backward
        rule = OperatorRule(tf32_family=family, scatters_gradient=is_backward, inner_error=lambda *_: allowance)
        call = with_relaxation(self._with_rule(replace(call, outputs=outputs), rule))
        # Outside ATen, a product may use TF32 whatever the switches say, and Triton's does by default.
        is_free = family and not self._only_aten and call.architecture != "cpu" and call.narrowest == torch.float32
        return replace(call, relaxed=True) if is_free else call

    def _judge(self, call: Call) -> Judgement:
        judgement = judge(call)
        if judgement.kind == "wrong":
            call = self._without_unset(call)
            judgement = judge(call)
        if judgement.miss and _are_jumps(call, judgement):
            return Judgement("unspecified", "values at a point where the operator jumps")
        if judgement.fault is None:
            return judgement
        if call.architecture == "cpu":  # no step of it is seen, and the other side is the same code
            raise NoReferenceError("it differs from itself in float64, and has no other implementation")
        if _is_a_choice(call, judgement.fault.output):
            return Judgement("unspecified", "a selection that rounding or the order of the work decides")
        return replace(judgement, fault=replace(judgement.fault, against="cpu_path", confirmed_by=None))

    def _without_unset(self, call: Call) -> Call:
        """Elements that change with what fresh memory holds, or from one run to the next, have no right value."""
        first = evaluate(call)
        self._fill = 1
        second = evaluate(call)
        self._fill = 0
        outputs, is_all_open = dict(call.outputs), True
        for name, values in first.items():
            if not values.shape == second[name].shape == outputs[name].shape:
                is_all_open = is_all_open and values.shape != second[name].shape
                continue
            is_open = errors(second[name], values) > 0
            is_all_open = is_all_open and bool(is_open.all())
            outputs[name] = torch.where(is_open, values, outputs[name].to(values.dtype)).to(outputs[name].dtype)
        if is_all_open:
            raise NoReferenceError("its CPU implementation gives other values each time")
        return replace(call, outputs=outputs)


def _narrowed(floats: torch.dtype, tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(floats if tensor.is_floating_point() else tensor.dtype, copy=True)


def _is_unchanged(before: torch.Tensor, after: torch.Tensor) -> bool:
    return before.shape == after.shape and not bool((errors(before, after) > 0).any())


def _is_near(own: torch.Tensor, wide: torch.Tensor) -> bool:
    if own.shape != wide.shape or not own.numel():
        return own.shape == wide.shape
    sizes = wide.abs().double() if wide.is_complex() else wide.double().abs()
    return float((errors(own, wide) > _MOST_OWN_ERROR * (sizes + typical(sizes))).double().mean()) < 0.5


def _allowance(own: torch.Tensor | None, wide: torch.Tensor, eps: float, is_opaque: bool) -> torch.Tensor:
    """In epsilons: for the fast functions that a kernel may use, and for the error of the CPU's own."""
    sizes = wide.abs().nan_to_num(0, 0)
    allowed = APPROXIMATED_ULPS * (sizes + typical(sizes))
    if own is None or own.shape != wide.shape:
        return allowed
    gaps = errors(own, wide).nan_to_num(0, 0)
    # The steps of native code cannot be nudged. Another kernel may make its largest error in any other element.
    anywhere = gaps.max() / 2 if is_opaque and gaps.numel() else typical(gaps) * float((gaps > 0).double().mean())
    return allowed + _OWN_ERRORS * (gaps + anywhere) / eps


def _are_jumps(call: Call, judgement: Judgement) -> bool:
    """Whether the few wrong elements move as far when the inputs hardly do, as at the edge of a pixel.

    The nudge is wider than the bound's, because an offset is rounded only once it is added to a larger number.
    """
    miss, fault = judgement.miss, judgement.fault
    assert miss is not None and fault is not None
    if fault.wrong_elements > _MOST_JUMPS * fault.elements:
        return False
    size, moved = max(256 * FLOAT32_EPS, 4 * torch.finfo(call.narrowest).eps), torch.zeros_like(miss.allowed)

    def nudge(shaker: noise.Shaker, tensor: torch.Tensor) -> torch.Tensor:
        reach = tensor.abs() + typical(tensor.abs()) if tensor.is_floating_point() else None
        return tensor if reach is None else tensor + shaker.tensor(reach) - reach

    for seed, sign in itertools.product(range(4), (1, -1)):
        each = functools.partial(nudge, noise.Shaker(size, seed, sign, 0.0))
        shaken = noise.attempt(lambda each=each: evaluate(call, lambda _, value: map_tensors(each, value)))
        if fault.output in shaken and shaken[fault.output].shape == moved.shape:
            moved = torch.maximum(moved, errors(shaken[fault.output], miss.reference).nan_to_num(0, 0))
    return bool((errors(miss.actual, miss.reference) <= miss.allowed + moved)[miss.failing].all())


def _is_a_choice(call: Call, name: str) -> bool:
    """Whether the output lists what passed a test, and either holds the same items or hangs on a near miss."""
    actual, reference = call.outputs[name], evaluate(call)[name]
    if actual.shape == reference.shape and is_inexact(actual.dtype):
        return False
    is_list = actual.dim() == 1 and actual.dtype in (torch.int32, torch.int64)
    if is_list and actual.shape == reference.shape and torch.equal(actual.sort().values, reference.sort().values):
        return True
    size = max(4 * FLOAT32_EPS, torch.finfo(call.narrowest).eps / 2)
    shakers = (noise.Shaker(size, seed, sign, 0.0) for seed in range(4) for sign in (1, -1))
    nudged = (noise.attempt(functools.partial(evaluate, call, functools.partial(s.argument, True))) for s in shakers)
    return any(name in each and each[name].shape != reference.shape for each in nudged)
