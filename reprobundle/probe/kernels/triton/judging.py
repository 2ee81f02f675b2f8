"""Hold what a launch stored against its reference."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ...audit.call import BEYOND_MEASURE, Fault, brief, fault_at
from ...ops.calls import extent
from .arguments import Argument
from .formats import FLOATS, Array, bits_type, unsigned
from .memory import Access
from .reference import Elements, Hazard, Reference, Run, written_by
from .snapshots import Snapshot, bytes_of
from .values import Value, distance

_WITNESS = "the kernel's own source"
_WIDE_BOUND = 0.25
_MOST_MAPPED_ELEMENTS = 1 << 24


@dataclass(frozen=True)
class Finding:
    """The last three fields are of the fault's element. `position` counts from its tensor's first."""

    reason: str | None
    fault: Fault
    output: Argument
    access: Access | None
    position: int = 0
    expected: float = 0.0
    allowed: float = 0.0


@dataclass(frozen=True)
class Outcome:
    finding: Finding | None = None
    unaudited: str | None = None
    is_vague: bool = False  # it is unaudited only because a bound is too wide to mean much
    times_bound: float = 0.0


def stray_store(reference: Reference) -> Finding | None:
    strays = reference.run.memory.hazards.stray_stores
    if not strays:
        return None
    first = strays[0]
    count = sum(each.elements for each in strays if each.argument is first.argument)
    fault = Fault(first.argument.name, count, first.argument.tensor.numel(), [], "no store", "a store", None, None)
    return Finding("stray_store", replace(fault, confirmed_by=_WITNESS, against="interpreter"), first.argument, first)


def judge(reference: Reference) -> Outcome:
    if reference.hazard:
        return Outcome(_of_hazard(reference.hazard), times_bound=BEYOND_MEASURE)
    worst, vague = 0.0, None
    for elements in written_by(reference.run):
        if elements.stores in reference.unjudged:
            continue
        after = Snapshot(bytes_of(elements.stores.argument.tensor))
        expected = elements.after(reference.run)
        if _is_vague(expected):
            vague = f"rounding allows too wide a range of values in {elements.stores.argument.name}"
        if reference.run.is_whole and after.is_whole and not reference.unjudged:
            elements = _with_other_changes(elements, after, reference.run)
            expected = elements.after(reference.run)
        actual = after.read(elements.offsets, expected.kind)
        excess = _excess(expected, actual)
        worst = max(worst, float(excess.max()))
        if worst > 1:
            if reference.latent and not np.isfinite(actual[excess > 1]).any():
                return Outcome(_of_hazard(reference.latent), times_bound=BEYOND_MEASURE)
            return Outcome(_finding(None, None, elements, expected, actual, excess), times_bound=brief(worst))
    why = reference.doubt or next(iter(reference.unjudged.values()), None)
    return Outcome(None, why or vague, bool(vague and not why), brief(worst))


def _excess(expected: Value, actual: Array) -> Array:
    """Each element's error over its bound."""
    gap, allowed = distance(expected.data, actual), expected.slack
    if expected.kind in FLOATS:
        # At the top of the range, whether a step overflows depends on which steps were fused.
        largest = FLOATS[expected.kind].largest
        clipped = distance(np.clip(expected.data, -largest, largest), np.clip(actual, -largest, largest))
        gap = np.where(np.isinf(expected.data) & (clipped < largest), 0, np.minimum(gap, clipped))
    return np.where((gap == 0) | np.isinf(allowed), 0, np.minimum(gap / allowed, BEYOND_MEASURE))


def _is_vague(expected: Value) -> bool:
    """A NaN of the reference's own is left open, as in any audited call."""
    sizes = abs(expected.data.astype(np.float64))
    finite = np.isfinite(sizes)
    if expected.error is None or not finite.any():
        return False
    typical = np.sqrt(np.mean(np.minimum(sizes[finite], 1e150) ** 2))
    return np.mean(expected.error[finite] > _WIDE_BOUND * (sizes[finite] + typical)) > 0.5


def _with_other_changes(elements: Elements, after: Snapshot, run: Run) -> Elements:
    """Add the elements of that tensor which changed, though no program should store them."""
    stores, tensor = elements.stores, elements.stores.argument.tensor
    if sum(start == stores.argument.start for start, _ in run.memory.stores) > 1:
        return elements
    first, last = (end * tensor.element_size() // stores.width for end in extent(tensor))
    old, new = (each.bytes.view(bits_type(stores.kind))[first:last] for each in (stores.snapshot, after))
    changed = np.flatnonzero((old != new) & (stores.writer[first:last] == 0)) + first
    return Elements(stores, np.union1d(elements.offsets, changed * stores.width)) if len(changed) else elements


def _of_hazard(hazard: Hazard) -> Finding:
    """It is a fault even where this launch was lucky, so all the elements that depend on it count."""
    elements, expected = hazard.affected, hazard.affected.after(hazard.run)
    actual = Snapshot(bytes_of(elements.stores.argument.tensor)).read(elements.offsets, expected.kind)
    return _finding(hazard.reason, hazard.access, elements, expected, actual, _excess(expected, actual), True)


def _finding(
    reason: str | None,
    access: Access | None,
    elements: Elements,
    expected: Value,
    actual: Array,
    excess: Array,
    all_count: bool = False,
) -> Finding:
    argument, width = elements.stores.argument, elements.stores.width
    tensor, worst = argument.tensor, int(excess.argmax())
    positions = (elements.offsets + argument.start - tensor.data_ptr()) // width
    columns = [(excess > 1) | all_count, _as_shown(expected.data, tensor), _as_shown(actual, tensor), excess + 1e-30]
    shaped = [_in_shape(column, positions, tensor, width) for column in columns]
    if shaped[0] is not None and shaped[0].any():
        fault = fault_at(argument.name, *shaped)
        position = sum(index * stride for index, stride in zip(fault.index, tensor.stride()))
        worst = int(np.searchsorted(positions, position))
    else:
        fault = fault_at(argument.name, *map(torch.from_numpy, columns))
        fault = replace(fault, index=[max(int(positions[worst]), 0)], map=None, elements=tensor.numel())
    fault = replace(fault, confirmed_by=_WITNESS, against="interpreter")
    allowed = 0.0 if expected.error is None else float(expected.error[worst])
    return Finding(
        reason, fault, argument, access, int(positions[worst]), _as_shown(expected.data, tensor)[worst].item(), allowed
    )


def _as_shown(data: Array, tensor: torch.Tensor) -> Array:
    if data.dtype == np.float64:
        return data if tensor.dtype == torch.float64 else data.astype(np.float32)
    return (unsigned(data) if str(tensor.dtype).startswith("torch.uint") else data).astype(np.int64)


def _in_shape(column: Array, positions: Array, tensor: torch.Tensor, width: int) -> Any:
    start, end = extent(tensor)
    if width != tensor.element_size() or max(end - start, tensor.numel()) > _MOST_MAPPED_ELEMENTS:
        return None
    inside, memory = (positions >= 0) & (positions < end - start), np.zeros(end - start, column.dtype)
    memory[positions[inside]] = column[inside]
    return torch.from_numpy(memory).as_strided(tensor.shape, tensor.stride())
