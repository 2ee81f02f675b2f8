"""What one interpretation loads and stores. It only ever indexes its own copies, whatever address it is given."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator

import numpy as np

from . import arithmetic
from .arguments import Argument
from .formats import FLOATS, Array, held_as, width_of
from .ir import Operation, UninterpretableError
from .snapshots import Snapshot
from .values import Value, constant, differ, either, if_any

_SEVERAL = -1
_MOST_REMEMBERED_LOADS = 1 << 22
_FAR_SIZES, _FAR_BYTES = 16, 1 << 20
_UPDATES = {
    "exch": lambda old, new: new,
    **{name: arithmetic.PLAIN[f"arith.{name}i"] for name in ("add", "and", "or", "xor")},
    **{name: arithmetic.PLAIN[f"arith.{name}si"] for name in ("max", "min")},
    **{f"u{name}": arithmetic.PLAIN[f"arith.{name}ui"] for name in ("max", "min")},
}


class UndecidedError(Exception):
    """Rounding decides which way this program goes, or where it stores."""


@dataclass(frozen=True)
class Access:
    """`offset` counts elements from the argument's first."""

    operation: Operation
    argument: Argument
    program: int
    offset: int
    elements: int
    other_program: int | None = None


@dataclass
class Hazards:
    stray_loads: list[Access] = field(default_factory=list)
    stray_stores: list[Access] = field(default_factory=list)
    conflicts: dict[Operation, Access] = field(default_factory=dict)


class Stores:
    """What was stored in one storage as one type. Programs count from 1 here, so that 0 is none."""

    def __init__(self, snapshot: Snapshot, kind: str, argument: Argument) -> None:
        self.snapshot, self.kind, self.argument, self.width = snapshot, kind, argument, width_of(kind)
        self._length = snapshot.capacity // self.width
        self.data, self.error = np.zeros(self._length, held_as(kind)), np.zeros(self._length)
        self.writer, self.reader = np.zeros(self._length, np.int32), np.zeros(self._length, np.int32)
        self.plain_writer = np.zeros(self._length, np.int32)
        self.has_atomics = self.has_totals = False
        self.is_scattered = False  # plain stores went to addresses that came from loaded data

    @functools.cached_property
    def _totals(self) -> tuple[Array, Array]:
        """For totals that programs add to in any order: the number of terms, and their sum without signs."""
        return np.zeros(self._length), np.zeros(self._length)

    @property
    def written(self) -> Array:
        return np.flatnonzero(self.writer[: self.snapshot.used // self.width])

    def get(self, slots: Array, only_by: int | None = None) -> Value:
        seen = self.writer[slots] > 0 if only_by is None else self.writer[slots] == only_by
        data = np.where(seen, self.data[slots], self.snapshot.elements(slots, self.kind))
        return Value(data, self.kind, if_any(np.where(seen, self.error[slots], 0)))

    def in_any_order(self, slots: Array) -> Value:
        value = self.get(slots)
        if not self.has_totals:
            return value
        form, (terms, size) = FLOATS[self.kind], (each[slots] for each in self._totals)
        error = value.slack + terms * (size * form.unit / 2 + form.floor)
        return Value(value.data, self.kind, np.where(size <= form.largest, error, np.inf))

    def put(self, slots: Array, value: Value, program: int, is_atomic: bool) -> None:
        self.data[slots], self.error[slots] = value.data, value.slack
        self.writer[slots] = program
        if is_atomic:
            self.has_atomics = True
        else:
            self.plain_writer[slots] = program

    def count_terms(self, slots: Array, before: Array, terms: Array) -> None:
        (counts, sizes), self.has_totals = self._totals, True
        sizes[slots] = np.where(counts[slots] > 0, sizes[slots], abs(before))
        np.add.at(counts, slots, 1)
        np.add.at(sizes, slots, abs(terms))

    def leave_open(self, offsets: Array) -> None:
        self.error[self.snapshot.places(offsets) // self.width] = np.inf

    @property
    def varies(self) -> bool:
        """Whether the order of its programs can change a total's last bits."""
        return self.has_totals and bool((self._totals[0][self.written] > 1).any())

    def note_reader(self, slots: Array, program: int) -> None:
        earlier = self.reader[slots]
        self.reader[slots] = np.where((earlier == 0) | (earlier == program), program, _SEVERAL)


@dataclass(frozen=True)
class Conditions:
    """What a launch's source leaves open."""

    outside: float = 0.0  # what the load `outside_of` finds outside its tensor, where the others find 0
    outside_of: Operation | None = None
    is_simultaneous: bool = False  # no program sees what another stores
    is_reversed: bool = False  # the lanes of an atomic take their turns from last to first


class Memory:
    def __init__(
        self, arguments: list[Argument], snapshot_of: Callable[[Argument], Snapshot], ordered: bool, given: Conditions
    ) -> None:
        self._arguments, self._snapshot_of, self._is_ordered, self._given = arguments, snapshot_of, ordered, given
        self.stores: dict[tuple[int, str], Stores] = {}
        self.hazards = Hazards()
        self._early_loads: dict[tuple[int, str], list[tuple[Array, int]]] = {}
        self._remembered = 0
        self._program = 0

    def start(self, program: int) -> None:
        self._program = program + 1

    def abandon(self) -> None:
        """The program did not end, and might have stored over anything that it has stored."""
        for stores in self.stores.values():
            slots = stores.written
            stores.error[slots[stores.writer[slots] == self._program]] = np.inf

    def final(self, argument: Argument, kind: str, offsets: Array) -> Value:
        snapshot, stores = self._snapshot_of(argument), self.stores.get((argument.start, kind))
        slots = snapshot.places(offsets) // width_of(kind)
        return stores.in_any_order(slots) if stores else Value(snapshot.elements(slots, kind), kind)

    def load(
        self, operation: Operation, pointer: Value, mask: Value | None = None, other: Value | None = None
    ) -> Value:
        """Without `other` a masked element is 0, which GPUs give and kernels count on."""
        kind, shape = pointer.kind[1:], pointer.data.shape
        other = other or constant(0, kind)
        is_lost = _flat(pointer.slack > 0, shape) if pointer.error is not None else None
        wanted = _may_hold(mask, shape)
        data, error = np.array(_flat(other.data, shape)), np.array(_flat(other.slack, shape))
        active = wanted if is_lost is None else wanted & ~is_lost
        for argument, lanes, slots, strays in self._locate(operation, pointer, mask, active, self.hazards.stray_loads):
            value = self._read(operation, argument, kind, slots)
            data[lanes], error[lanes] = value.data, value.slack
            if strays is not None:
                data[strays], error[strays] = self._outside(kind) if operation is self._given.outside_of else 0, 0
        if is_lost is not None:
            error[wanted & is_lost] = np.inf
        loaded = Value(data.reshape(shape), kind, if_any(error.reshape(shape)))
        return loaded if mask is None or mask.error is None else arithmetic.select(mask, loaded, other)

    def store(self, operation: Operation, pointer: Value, value: Value, mask: Value | None = None) -> None:
        for stores, lanes, slots in self._targets(operation, pointer, mask):
            new = _lanes(value, pointer, lanes)
            stores.is_scattered |= operation.is_indirect
            if mask is not None and mask.error is not None:
                new = arithmetic.select(_lanes(mask, pointer, lanes), new, stores.get(slots))
            shared = self._shared(stores, slots)
            if shared.any():
                old = stores.get(slots)
                changes = differ(old, new)
                self._note_conflict(operation, stores, slots, shared & changes, stores.writer)
                if not self._is_ordered:
                    new = either(new, old, (stores.writer[slots] > 0) & shared & ~changes)
                elif stores.kind in FLOATS:  # a total under a lock
                    stores.count_terms(slots[shared], old.data[shared], (new.data - old.data)[shared])
            self._note_conflict(operation, stores, slots, self._by_others(stores.reader[slots]), stores.reader)
            stores.put(slots, new, self._program, is_atomic=False)
            if len(slots) > 1 and not (slots[1:] > slots[:-1]).all():  # of lanes with one address, any may win
                np.maximum.at(stores.error, slots, either(stores.get(slots), new, True).slack)

    def update(self, operation: Operation, pointer: Value, value: Value, mask: Value | None = None) -> Value:
        if operation.word == "fadd" and not operation.users:
            for stores, lanes, slots in self._atomic_targets(operation, pointer, mask):
                self._accumulate(stores, slots, _lanes(_or_zero(value, mask), pointer, lanes))
            return value
        change = _UPDATES.get(operation.word) if operation.word != "fadd" else arithmetic.add
        if change is None:
            raise UninterpretableError(f"the interpreter lacks the atomic {operation.word}")
        return self._take_turns(operation, pointer, mask, change, value)

    def compare_and_swap(self, operation: Operation, pointer: Value, expected: Value, value: Value) -> Value:
        def swap(old: Value, expected: Value, new: Value) -> Value:
            may_match = (old.slack + expected.slack > 0) & ~differ(old, expected)
            return arithmetic.select(Value(old.data == expected.data, "i1", if_any(may_match * 1.0)), new, old)

        return self._take_turns(operation, pointer, None, swap, expected, value)

    def _accumulate(self, stores: Stores, slots: Array, terms: Value) -> None:
        old = stores.get(slots)
        stores.count_terms(slots, old.data, terms.data)
        stores.put(slots, old, self._program, is_atomic=True)
        np.add.at(stores.data, slots, terms.data)
        np.add.at(stores.error, slots, terms.slack)

    def _take_turns(
        self, operation: Operation, pointer: Value, mask: Value | None, change: Callable[..., Value], *operands: Value
    ) -> Value:
        kind, shape = pointer.kind[1:], pointer.data.shape
        data, error = np.zeros(pointer.data.size, held_as(kind)), np.full(pointer.data.size, np.inf)
        for stores, all_lanes, all_slots in self._atomic_targets(operation, pointer, mask):
            waiting = np.arange(len(all_slots))[:: -1 if self._given.is_reversed else 1]
            while len(waiting):
                slots, first = np.unique(all_slots[waiting], return_index=True)
                lanes, waiting = all_lanes[waiting[first]], np.delete(waiting, first)
                old = stores.get(slots)
                new = change(old, *(_lanes(each, pointer, lanes) for each in operands))
                if mask is not None and mask.error is not None:
                    new = arithmetic.select(_lanes(mask, pointer, lanes), new, old)
                if operation.word == "fadd":
                    stores.count_terms(slots, old.data, new.data - old.data)
                data[lanes], error[lanes] = old.data, old.slack
                stores.put(slots, new, self._program, is_atomic=True)
        return Value(data.reshape(shape), kind, if_any(error.reshape(shape)))

    def _atomic_targets(
        self, operation: Operation, pointer: Value, mask: Value | None
    ) -> Iterator[tuple[Stores, Array, Array]]:
        for stores, lanes, slots in self._targets(operation, pointer, mask):
            for others in (stores.plain_writer, stores.reader):
                self._note_conflict(operation, stores, slots, self._by_others(others[slots]), others)
            yield stores, lanes, slots

    def _targets(
        self, operation: Operation, pointer: Value, mask: Value | None
    ) -> Iterator[tuple[Stores, Array, Array]]:
        kind, active = pointer.kind[1:], _may_hold(mask, pointer.data.shape)
        if pointer.error is not None and pointer.error.reshape(-1)[active].any():
            raise UndecidedError
        for argument, lanes, slots, _ in self._locate(operation, pointer, mask, active, self.hazards.stray_stores):
            key = argument.start, kind
            if key not in self.stores:
                self.stores[key] = Stores(self._snapshot_of(argument), kind, argument)
                for loaded, program in self._early_loads.pop(key, []):
                    self.stores[key].note_reader(loaded, program)
            yield self.stores[key], np.flatnonzero(lanes), slots

    def _locate(
        self, operation: Operation, pointer: Value, mask: Value | None, active: Array, strays: list[Access]
    ) -> Iterator[tuple[Argument, Array, Array, Array]]:
        """For each argument that it reaches: the lanes inside its storage, their slots, and any lanes outside."""
        kind, addresses = pointer.kind[1:], pointer.data.reshape(-1)
        width = width_of(kind)
        for argument, lanes in self._owners(pointer.origin, addresses, active):
            offsets, outside = addresses[lanes] - argument.start, None
            if offsets.min() < 0 or offsets.max() > argument.size - width:
                inside = (offsets >= 0) & (offsets <= argument.size - width)
                _refuse_if_far(argument, offsets)
                outside = lanes.copy()
                outside[lanes] = ~inside
                lanes, offsets = lanes & ~outside, offsets[inside]
                sure = outside if mask is None else outside & _flat(mask.slack == 0, pointer.data.shape)
                if (outside != sure).any():
                    raise UndecidedError
                offset = (int(addresses[outside][0]) - argument.tensor.data_ptr()) // width
                strays.append(Access(operation, argument, self._program - 1, offset, int(outside.sum())))
            if (offsets & (width - 1)).any():
                raise UninterpretableError(f"it reaches {argument.name} through a pointer that is not aligned")
            places = self._snapshot_of(argument).places(offsets)
            self._refuse_if_stored_otherwise(argument, kind, places)
            yield argument, lanes, places // width, outside

    def _owners(self, origin: Argument | None, addresses: Array, active: Array) -> Iterator[tuple[Argument, Array]]:
        if origin is not None:
            yield from [(origin, active)] if active.any() else []
            return
        for argument in self._arguments:
            lanes = active & (addresses >= argument.start) & (addresses < argument.start + argument.size)
            if lanes.any():
                yield argument, lanes
                active = active & ~lanes
        if active.any():
            raise UninterpretableError("it follows a pointer to memory that is none of its arguments")

    def _refuse_if_stored_otherwise(self, argument: Argument, kind: str, places: Array) -> None:
        for (start, other_kind), stores in self.stores.items():
            if start == argument.start and other_kind != kind:
                parts = range(0, width_of(kind), stores.width)
                if any(stores.writer[(places + part) // stores.width].any() for part in parts):
                    raise UninterpretableError(f"it uses the same bytes of {argument.name} as two types")

    def _read(self, operation: Operation, argument: Argument, kind: str, slots: Array) -> Value:
        stores = self.stores.get((argument.start, kind))
        if stores is None:
            if self._remembered < _MOST_REMEMBERED_LOADS:
                self._early_loads.setdefault((argument.start, kind), []).append((slots, self._program))
                self._remembered += len(slots)
            return Value(self._snapshot_of(argument).elements(slots, kind), kind)
        self._note_conflict(operation, stores, slots, self._shared(stores, slots), stores.writer)
        stores.note_reader(slots, self._program)
        if self._given.is_simultaneous:
            return stores.get(slots, only_by=self._program)
        return stores.in_any_order(slots) if stores.has_atomics else stores.get(slots)

    def _outside(self, kind: str) -> Any:
        found = self._given.outside
        return (
            np.clip(found, -FLOATS[kind].largest, FLOATS[kind].largest)
            if kind in FLOATS
            else 3 * (found > 0) - (found < 0)
        )

    def _shared(self, stores: Stores, slots: Array) -> Array:
        return self._by_others(stores.writer[slots])

    def _by_others(self, programs: Array) -> Array:
        return (programs != 0) & (programs != self._program)

    def _note_conflict(self, operation: Operation, stores: Stores, slots: Array, where: Array, others: Array) -> None:
        if not self._is_ordered and operation not in self.hazards.conflicts and where.any():
            slot, argument = slots[where][:1], stores.argument
            address = argument.start + int(stores.snapshot.offsets(slot * stores.width)[0])
            offset, other = (address - argument.tensor.data_ptr()) // stores.width, int(others[slot[0]])
            self.hazards.conflicts[operation] = Access(
                operation, argument, self._program - 1, offset, int(where.sum()), other - 1 if other > 0 else None
            )


def _refuse_if_far(argument: Argument, offsets: Array) -> None:
    """Some kernels reach another tensor on purpose, by adding the distance between the two."""
    far = _FAR_SIZES * argument.size + _FAR_BYTES
    if (abs(offsets) > far).all():
        raise UninterpretableError(f"it follows a pointer to memory far from {argument.name}")


def _flat(data: Array, shape: tuple[int, ...]) -> Array:
    return (data if data.shape == shape else np.full(shape, data)).reshape(-1)


def _may_hold(mask: Value | None, shape: tuple[int, ...]) -> Array:
    if mask is None:
        return np.ones(shape, np.bool_).reshape(-1)
    return _flat(mask.data if mask.error is None else mask.data | (mask.error > 0), shape)


def _lanes(value: Value, pointer: Value, lanes: Array) -> Value:
    return value.moved(lambda data: _flat(data, pointer.data.shape)[lanes])


def _or_zero(value: Value, mask: Value | None) -> Value:
    return value if mask is None else arithmetic.select(mask, value, constant(0, value.kind))
