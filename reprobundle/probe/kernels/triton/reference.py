"""Interpret a launch before it is made: what it should store, and what in its source leaves that open."""

from __future__ import annotations

import contextlib
import itertools
import math
import random
import time
from dataclasses import dataclass, field
from typing import Any, Iterable, Iterator

import numpy as np
import torch

from .arguments import Argument
from .formats import FLOATS, Array
from .interpreter import Interpreter, OutOfTimeError
from .ir import Kernel, UninterpretableError
from .memory import Access, Conditions, Memory, Stores, UndecidedError
from .snapshots import Snapshot, bytes_of
from .values import Value, differ

_FILLS = (1e4, -1e4)
_PROGRAMS_FOR_A_PROOF = 8
_FEWEST_SLOTS = 8  # a shorter first dimension is a batch, or keys beside values


@dataclass(frozen=True)
class Allowance:
    """Programs are sampled for `seconds`, and at least `programs` of them. Nothing goes on beyond `limit` seconds."""

    seconds: float
    programs: int
    limit: float
    turn: int = 0  # so that a signature's launches sample different programs


@dataclass(frozen=True)
class Run:
    memory: Memory
    programs: list[int]
    is_whole: bool


@dataclass(frozen=True)
class Elements:
    """Some elements of one storage."""

    stores: Stores
    offsets: Array

    def after(self, run: Run) -> Value:
        return run.memory.final(self.stores.argument, self.stores.kind, self.offsets)


@dataclass(frozen=True)
class Hazard:
    """`affected` are the outputs that were shown to depend on it, and `run` has their values without it."""

    reason: str
    access: Access | None
    affected: Elements
    run: Run


@dataclass
class Reference:
    run: Run
    hazard: Hazard | None = None
    # A stray load that matters only where it finds NaN or infinity, as when it is multiplied by zero.
    latent: Hazard | None = None
    unjudged: dict[Stores, str] = field(default_factory=dict)
    doubt: str | None = None


class Copy:
    """A launch, on copies of its tensors. `earlier` gives other contents for some storages, by their address."""

    def __init__(
        self,
        kernel: Kernel,
        parameters: list[Any],
        arguments: list[Argument],
        grid: tuple[int, ...],
        threads: int,
        earlier: dict[int, torch.Tensor] | None = None,
    ) -> None:
        self.kernel, self.arguments, self.grid = kernel, arguments, grid
        self._parameters, self._threads, self._earlier = parameters, threads, earlier or {}
        self._snapshots: dict[int, Snapshot] = {}
        self.count = math.prod(grid)

    def starting_from(self, earlier: dict[int, torch.Tensor]) -> Copy:
        return Copy(self.kernel, self._parameters, self.arguments, self.grid, self._threads, earlier)

    def snapshot_of(self, argument: Argument) -> Snapshot:
        if argument.start not in self._snapshots:
            source = self._earlier.get(argument.start)
            self._snapshots[argument.start] = Snapshot(bytes_of(argument.tensor) if source is None else source)
        return self._snapshots[argument.start]

    def changed_input(self, run: Run) -> Argument | None:
        """One that the kernel only reads, and that something else has written since it was copied."""
        written = {start for start, _ in run.memory.stores}
        read = (each for each in self.arguments if each.start in self._snapshots.keys() - written)
        return next((each for each in read if self._snapshots[each.start].has_changed()), None)

    def before(self, argument: Argument) -> torch.Tensor | None:
        """The argument as the launch found it, if all of it was copied."""
        snapshot, tensor = self._snapshots.get(argument.start), argument.tensor
        if snapshot is None or not snapshot.is_whole:
            return None
        memory = torch.from_numpy(snapshot.bytes).view(tensor.dtype)
        return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def run(self, programs: Iterable[int], limit: float, conditions: Conditions | None = None) -> Run:
        memory = Memory(self.arguments, self.snapshot_of, self.kernel.is_ordered, conditions or Conditions())
        interpreter = Interpreter(self.kernel, self.grid, self._threads, memory, time.thread_time() + limit)
        finished, undecided = [], 0
        for program in programs:
            try:
                interpreter.run(program, self._parameters)
                finished.append(program)
            except UndecidedError:
                memory.abandon()
                undecided += 1
        if undecided and (self.kernel.is_ordered or not finished):
            raise UninterpretableError("rounding decides which way its programs go")
        return Run(memory, finished, len(finished) == self.count)


def reference_for(copy: Copy, allowance: Allowance) -> Reference:
    if copy.kernel.is_ordered:
        reference = Reference(copy.run(_all_in_time(copy.count, allowance.limit), allowance.limit))
        _leave_out_what_order_decides(copy, reference, allowance.limit)
    else:
        reference = Reference(copy.run(_sample(copy.grid, allowance, copy.kernel.has_atomics), allowance.limit))
    run = reference.run
    for stores in run.memory.stores.values():
        if stores.has_atomics and not run.is_whole:
            reference.unjudged[stores] = f"its atomics on {stores.argument.name} need all its programs interpreted"
    try:
        reference.hazard = _race(copy, run, allowance.limit) or _stray_load(copy, reference, allowance.limit)
    except UninterpretableError as error:
        reference.doubt = str(error)
    for elements in () if run.is_whole or reference.hazard else written_by(run):
        elements.stores.leave_open(elements.offsets[_in_padding_slot(elements)])
    return reference


def tuning_damage(copy: Copy, run: Run, earlier: dict[int, torch.Tensor], limit: float) -> Hazard | None:
    """Whether the launch gives other results than it would have, had the autotuner's trials not come first."""
    untuned = copy.starting_from(earlier).run(run.programs, limit)
    affected = _first_difference(untuned, run)
    return Hazard("tuning", None, affected, untuned) if affected else None


def written_by(run: Run) -> Iterator[Elements]:
    for stores in run.memory.stores.values():
        offsets = np.sort(stores.snapshot.offsets(stores.written * stores.width))
        yield from [Elements(stores, offsets)] if len(offsets) else []


def _sample(grid: tuple[int, ...], allowance: Allowance, wants_all: bool) -> Iterator[int]:
    """The ends of the grid, and then neighbours spread over it, since neighbours are the likeliest to collide."""
    started, count, neighbours = time.thread_time(), math.prod(grid), (0, 1, grid[0], grid[0] * grid[1])
    seen: set[int] = set()
    stride = next(step for step in itertools.count(int(count * 0.618) + 1) if math.gcd(step, count) == 1)
    spread = (((allowance.turn + step) * stride + each) % count for step in range(count) for each in neighbours)
    for program in itertools.chain((0, count - 1, min(1, count - 1)) if allowance.programs > 1 else (), spread):
        spent = time.thread_time() - started
        can_finish = wants_all and spent * count <= allowance.limit / 2 * len(seen)
        if len(seen) == count or (len(seen) >= allowance.programs and spent > allowance.seconds and not can_finish):
            return
        if seen and spent * (1 + 2 / len(seen)) > allowance.limit:
            return
        if program not in seen:
            seen.add(program)
            yield program


def _all_in_time(count: int, limit: float) -> Iterator[int]:
    started = time.thread_time()
    for program in range(count):
        spent = time.thread_time() - started
        if spent > limit / 10 and spent * count > limit * program:
            raise OutOfTimeError("its programs coordinate, and interpreting them all takes too long")
        yield program


def _leave_out_what_order_decides(copy: Copy, reference: Reference, limit: float) -> None:
    run = reference.run
    for order in (run.programs[::-1], random.Random(0).sample(run.programs, copy.count)):
        for elements in _differences(run, copy.run(order, limit, Conditions(is_reversed=True))):
            stores = run.memory.stores.get((elements.stores.argument.start, elements.stores.kind), elements.stores)
            reference.unjudged[stores] = f"the order of its atomics decides what {stores.argument.name} holds"


def _race(copy: Copy, run: Run, limit: float) -> Hazard | None:
    """Programs that share an element race only if some schedule gives another result."""
    conflicts = list(run.memory.hazards.conflicts.values())
    for order, simultaneous in ((run.programs, True), (run.programs[::-1], False)) if conflicts else ():
        for affected in _differences(run, copy.run(order, limit, Conditions(is_simultaneous=simultaneous))):
            own = [each for each in conflicts if each.argument.start == affected.stores.argument.start]
            if simultaneous or not _in_padding_slot(affected).all():
                return Hazard("race", (own or conflicts)[0], affected, run)
            affected.stores.leave_open(affected.offsets)
    return None


def _in_padding_slot(elements: Elements) -> Array:
    """Servers pad a batch with tokens whose index is 0, and keep that slot of a cache for them to overwrite."""
    stores, tensor = elements.stores, elements.stores.argument.tensor
    positions = (elements.offsets + stores.argument.start - tensor.data_ptr()) // stores.width
    has_slots = stores.is_scattered and tensor.dim() > 0 and len(tensor) >= _FEWEST_SLOTS
    return (positions >= 0) & (positions < (tensor.stride(0) if has_slots else 0))


def _stray_load(copy: Copy, reference: Reference, limit: float) -> Hazard | None:
    """It is a fault only if what it finds reaches an output, so each such load is given other things to find."""
    strays = reference.run.memory.hazards.stray_loads
    straying = sorted({access.program for access in strays})
    programs = sorted({*straying[: _PROGRAMS_FOR_A_PROOF // 2], *straying[-_PROGRAMS_FOR_A_PROOF // 2 :]})
    if not programs:
        return None
    plain = copy.run(programs, limit)
    for access in {access.operation: access for access in reversed(plain.memory.hazards.stray_loads)}.values():
        for fill in (*_FILLS, math.nan):
            with contextlib.suppress(UninterpretableError):  # what it found was an index or a length
                filled = copy.run(programs, limit, Conditions(outside=fill, outside_of=access.operation))
                if not math.isnan(fill) and (affected := _first_difference(plain, filled)):
                    return Hazard("stray_load", access, affected, reference.run)
                if math.isnan(fill) and (affected := _turned_to_nan(plain, filled)):
                    reference.latent = Hazard("stray_load", access, affected, reference.run)
    return None


def _turned_to_nan(plain: Run, filled: Run) -> Elements | None:
    for elements in written_by(plain):
        if elements.stores.kind in FLOATS:
            turned = np.isnan(elements.after(filled).data) & ~np.isnan(elements.after(plain).data)
            if turned.any():
                return Elements(elements.stores, elements.offsets[turned])
    return None


def _differences(one: Run, other: Run) -> Iterator[Elements]:
    for elements in itertools.chain(written_by(one), written_by(other)):
        differing = differ(elements.after(one), elements.after(other))
        if differing.any():
            yield Elements(elements.stores, elements.offsets[differing])


def _first_difference(one: Run, other: Run) -> Elements | None:
    return next(_differences(one, other), None)
