"""Decide whether one call's outputs are right for its inputs."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from ...ops.calls import CPU, Outputs, copy_to, outputs_of
from ...ops.rules.rule import Kind, NoReferenceError, ValidityCheck
from ...ops.tensors import is_inexact
from .. import labels
from ..call import Call, Judgement, Miss, fault_at
from ..reference import evaluate, only_read
from . import noise, unspecified
from .bounds import Bounds
from .compare import errors
from .independent import ACTUAL, arbitrate
from .margins import is_marginal
from .overflow import statistic_overflows
from .randomness import judge_draws


def judge(call: Call, hasty: bool = False) -> Judgement:
    try:
        return judge_draws(call) if call.operator.is_random(call.arguments) else _judge_each_reading(call, hasty)
    except NoReferenceError as error:
        return Judgement("unaudited", str(error))
    except NotImplementedError:
        return Judgement("unaudited", "it has no float64 reference")
    except Exception as error:  # the audit must never be what ends a run
        return Judgement(
            "unaudited", f"its reference failed: {str(error).splitlines()[0][:120] if str(error) else repr(error)}"
        )


def _judge_each_reading(call: Call, hasty: bool) -> Judgement:
    judgement, find = _judge(call, hasty), call.operator.rule.other_reading
    reading = find(call) if find and judgement.kind == "wrong" else None
    if reading and _judge(replace(call, arguments={**call.arguments, **reading.arguments}), hasty).kind != "wrong":
        return Judgement("unspecified", reading.what)
    return judgement


def _judge(call: Call, hasty: bool) -> Judgement:
    for name in (name for name in call.outputs if only_read(call, name)):
        changed = errors(call.outputs[name], call.arguments[name]) > 0
        if bool(changed.any()):
            fault = fault_at(name, changed, call.arguments[name], call.outputs[name])
            fault = replace(fault, confirmed_by="its schema, by which it only reads this input")
            miss = Miss(call.outputs[name], call.arguments[name], torch.zeros(changed.shape), changed)
            return Judgement("wrong", fault=fault, miss=miss)
    reference = evaluate(call)
    if call.outputs and not reference:
        return Judgement("unaudited", "none of its outputs has a reference")
    for name, expected in reference.items():
        actual = call.outputs[name]
        if actual.shape != expected.shape:
            if actual.numel() != expected.numel():
                fault = fault_at(name, torch.tensor(True), f"{expected.numel()} elements", torch.tensor(actual.numel()))
                return Judgement("wrong", fault=replace(fault, wrong_size=True))
            reference[name] = expected.reshape(actual.shape)

    rule = call.operator.rule
    choice = rule.choice(call, len(reference)) if rule.choice else None
    names = list(reference)
    fixed = [name for position, name in enumerate(names) if not choice or position not in choice.open_outputs]
    bounds = Bounds(call, reference, hasty)
    judgements = [_judge_output(call, name, reference[name], bounds) for name in fixed]
    if choice:
        judgements.append(_judge_choice(call, choice, reference))
    for kind in ("wrong", "unspecified"):
        for judgement in sorted(judgements, key=lambda each: each.is_marginal):
            if judgement.kind == kind:
                return judgement
    if choice and not _same_choice(call, call.outputs, reference):
        return Judgement("ok")
    low_precision = labels.most_specific(*(judgement.low_precision for judgement in judgements))
    times_bound = max((judgement.times_bound for judgement in judgements), default=0.0)
    return Judgement("ok", "", low_precision, reference, times_bound=times_bound, compared=tuple(reference))


def judge_on_device(call: Call, reference: Outputs, marginal_passes: bool = False) -> Judgement | None:
    """The same bounds, on the call's own device. None unless every element is within them.

    With `marginal_passes`, a marginal excess passes too, and `times_bound` is then over 1.
    """
    bounds, found = Bounds(call, reference), []
    for name, values in reference.items():
        error, allowed, failing, low_precision = _measure(call, name, values.reshape(call.outputs[name].shape), bounds)
        if unspecified.solves_another_way(call, error, values):
            return None
        if not bool(failing.any()):
            found.append((_nearest(error, allowed), low_precision))
        elif marginal_passes and is_marginal(call, call.outputs[name], error, allowed, failing):
            found.append((float((error / allowed)[failing].max()), None))
        else:
            return None
    if not found or _takes_nearest(call):
        return None
    low_precision = labels.most_specific(*(label for _, label in found))
    return Judgement(
        "ok", low_precision=low_precision, times_bound=max(each[0] for each in found), compared=tuple(reference)
    )


def is_open_on_device(call: Call, reference: Outputs, what: str) -> bool:
    """Whether the call is right but for `what`, a thing that PyTorch leaves open. It runs on the call's own device."""
    reference = {name: values.reshape(call.outputs[name].shape) for name, values in reference.items()}
    rule, bounds = call.operator.rule, Bounds(call, reference, hasty=True)
    choice = rule.choice(call, len(reference)) if rule.choice else None
    for position, (name, values) in enumerate(reference.items()):
        if choice and position in choice.open_outputs:
            continue
        failing = _measure(call, name, values, bounds)[2]
        if bool(failing.any()) and (
            unspecified.unspecified_reason(call, name, values, failing) != what
            or unspecified.lost_limits(call, name, values) is not None
        ):
            return False
    outputs = [call.outputs[name] for name in reference]
    is_valid = not choice or choice.is_valid(call, outputs, list(reference.values()))
    return bool(reference) and is_valid and not _takes_nearest(call)


def _measure(
    call: Call, name: str, reference: Tensor, bounds: Bounds
) -> tuple[Tensor, Tensor, Tensor, labels.Loss | None]:
    """The errors, the narrowest bound that holds them or else the widest, what exceeds it, and its precision."""
    error = errors(call.outputs[name], reference)
    failing = error > 0
    allowed, low_precision = torch.zeros_like(error), None
    stages = bounds.stages(name, lambda: bool(error[failing].isfinite().any()))
    while bool(failing.any()):
        stage = next(stages, None)
        if stage is None:
            break
        allowed, low_precision = stage
        failing = error > allowed
    return error, allowed, failing & ~(error.isinf() & bounds.unstable(name)), low_precision


def _nearest(error: Tensor, allowed: Tensor) -> float:
    return min(float((error / allowed).nan_to_num(0.0, 0.0).max()), 1.0) if error.numel() else 0.0


def _judge_output(call: Call, name: str, reference: Tensor, bounds: Bounds) -> Judgement:
    actual = call.outputs[name]
    error, allowed, failing, low_precision = _measure(call, name, reference, bounds)
    if _takes_nearest(call):
        failing = failing | ((error > 0) & (actual != 0) & ~torch.isin(actual.double(), call.float_inputs[0].double()))
    if not bool(failing.any()):
        if _zeros_differ_in_sign(call, actual, reference):
            return Judgement("unspecified", "the sign of a zero")
        if unspecified.solves_another_way(call, error, reference):
            return Judgement("unspecified", unspecified.SINGULAR)
        return Judgement("ok", low_precision=low_precision, times_bound=_nearest(error, allowed))

    if statistic_overflows(call, name, reference, failing):
        return Judgement("ok", low_precision=labels.STATISTIC_OVERFLOWS, times_bound=1.0)
    reason = unspecified.unspecified_reason(call, name, reference, failing)
    if reason:
        lost = None if reason == unspecified.OVERLAP else unspecified.lost_limits(call, name, reference)
        if lost is None:
            return Judgement("unspecified", reason)
        failing = lost
    allowed = allowed.expand_as(error)
    excess = (error / allowed.clamp(min=1e-300)).clamp(max=1e300)
    fault = fault_at(name, failing, reference.to(actual.dtype), actual, excess)
    ruling = arbitrate(call, name, reference, allowed, failing, tuple(fault.index))
    if ruling and ruling[0] == ACTUAL:
        return _blame_cpu(call, name, allowed, ruling[1])
    # NaN for an infinite input is marginal, because whatever made the infinity is usually the real trouble.
    marginal = bool(reason) or is_marginal(call, actual, error, allowed, failing)
    fault = replace(fault, confirmed_by=ruling[1] if ruling else None, marginal=marginal)
    return Judgement("wrong", fault=fault, miss=Miss(actual, reference, allowed, failing))


def _takes_nearest(call: Call) -> bool:
    """Rounding may decide which neighbour is nearest, but the result is always one of the input's values."""
    nearest = call.operator.rule.takes_nearest or call.arguments.get("interpolation_mode") == 1
    return nearest and not call.operator.rule.is_backward and bool(call.float_inputs)


def _blame_cpu(call: Call, name: str, allowed: Tensor, source: str) -> Judgement:
    """The output under test is right. Accuse the CPU only if it is wrong in the dtype that the script used, too."""
    actual, on_cpu = call.outputs[name], _on_cpu(call).get(name)
    if on_cpu is None or call.architecture == "cpu":
        return Judgement("ok")
    error = errors(on_cpu, actual.to(torch.complex128 if actual.is_complex() else torch.float64))
    failing = error > 2 * allowed
    if not bool(failing.any()):
        return Judgement("ok")
    marginal = is_marginal(call, on_cpu, error, 2 * allowed, failing)
    fault = replace(fault_at(name, failing, actual, on_cpu), confirmed_by=source, marginal=marginal)
    return Judgement("wrong", fault=fault, blames_cpu=True, miss=Miss(on_cpu, actual, 2 * allowed, failing))


def _on_cpu(call: Call) -> Outputs:
    arguments = copy_to(call.arguments, CPU)
    return noise.attempt(lambda: outputs_of(call.operator, arguments, call.operator.invoke(arguments)))


def _zeros_differ_in_sign(call: Call, actual: Tensor, reference: Tensor) -> bool:
    if call.operator.kind is not Kind.EXACT or not (actual.is_floating_point() and reference.is_floating_point()):
        return False
    zeros = reference == 0
    return bool(zeros.any()) and bool((actual[zeros].double().signbit() != reference[zeros].signbit()).any())


def _judge_choice(call: Call, choice: ValidityCheck, reference: Outputs) -> Judgement:
    outputs = [call.outputs[name] for name in reference]
    if not choice.is_valid(call, outputs, list(reference.values())):
        name = max(
            (list(reference)[position] for position in choice.open_outputs), key=lambda each: reference[each].numel()
        )
        actual = call.outputs[name]
        error = errors(actual, reference[name])
        failing = error >= error.max() / 2 if error.numel() else error > 0
        reason = unspecified.unspecified_reason(call, name, reference[name], failing)
        if reason:
            return Judgement("unspecified", reason)
        fault = fault_at(name, failing, reference[name].to(actual.dtype), actual)
        fault = replace(fault, confirmed_by="the property that defines it")
        miss = Miss(actual, reference[name], torch.zeros_like(error), error > 0)
        return Judgement("wrong", fault=fault, miss=miss if _has_one_answer(call, actual) else None)
    # The CPU's own choice is the one to compare with, and float64 may have made another.
    if call.architecture == "cpu" or _same_choice(call, call.outputs, {**reference, **_on_cpu(call)}):
        return Judgement("ok")
    return Judgement("unspecified", choice.what)


def _has_one_answer(call: Call, chosen: Tensor) -> bool:
    """Whether the output holds positions that were picked in a fixed order among distinct values."""
    source = call.arguments.get("self")
    picks = not (is_inexact(chosen.dtype) or call.operator.written or call.arguments.get("sorted") is False)
    return picks and len(call.outputs) == 2 and source is not None and len(source.double().unique()) == source.numel()


def _same_choice(call: Call, outputs: Outputs, other: Outputs) -> bool:
    for name, theirs in other.items():
        ours = outputs.get(name)
        if ours is None or ours.shape != theirs.shape or not ours.numel():
            continue
        near = call.operator.kind is Kind.NORMWISE and is_inexact(ours.dtype)
        allowed = torch.finfo(ours.dtype).eps ** 0.4 * float(theirs.abs().nan_to_num().max()) if near else 0.0
        if bool((errors(ours, theirs) > allowed).any()):
            return False
    return True
