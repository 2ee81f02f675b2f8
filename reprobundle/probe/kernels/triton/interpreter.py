"""Run a kernel's programs one at a time, on NumPy arrays."""

from __future__ import annotations

import functools
import re
import time
from typing import Any, Callable, Dict

import numpy as np

from . import arithmetic, folds, functions
from .arguments import Descriptor
from .formats import FLOATS, bits_type, decode, held_as, nearest
from .ir import Block, Kernel, Operation, UninterpretableError, symbol_of
from .memory import Memory, UndecidedError
from .values import Value, constant, gathered, if_any

Names = Dict[str, Any]

_MOST_SPINS = 1000
_ENDS_A_REGION = ("scf.yield", "scf.condition", "tt.return", "tt.reduce.return", "tt.scan.return")
_WITHOUT_EFFECT = ("gpu.barrier", "ttg.barrier", "tt.print", "tt.assert", "llvm.intr.assume")


class OutOfTimeError(UninterpretableError):
    pass


class Interpreter:
    def __init__(self, kernel: Kernel, grid: tuple[int, ...], threads: int, memory: Memory, deadline: float) -> None:
        self._kernel, self._grid, self._threads, self._memory, self._deadline = kernel, grid, threads, memory, deadline
        self._position = position_of(0, grid)
        # These take the operation and its operands.
        self._typed: dict[str, Callable[..., Any]] = {
            **_TYPED,
            "tt.get_program_id": lambda operation: constant(self._position["xyz".index(operation.word)], "i32"),
            "tt.get_num_programs": lambda operation: constant(grid["xyz".index(operation.word)], "i32"),
            "tt.load": memory.load,
            "tt.store": memory.store,
            "tt.atomic_rmw": memory.update,
            "tt.atomic_cas": memory.compare_and_swap,
            "tt.descriptor_load": self._load_block,
            "tt.descriptor_store": self._store_block,
            "tt.call": lambda operation, *passed: self._run(kernel.functions[symbol_of(operation)], {}, passed),
        }
        # These have regions, which see the names around them.
        self._nested: dict[str, Callable[..., list[Any]]] = {
            "scf.for": self._for,
            "scf.while": self._while,
            "scf.if": self._if,
            "tt.reduce": functools.partial(self._fold, folds.reduce),
            "tt.scan": functools.partial(self._fold, folds.scan),
        }

    def run(self, program: int, parameters: list[Any]) -> None:
        self._position = position_of(program, self._grid)
        self._memory.start(program)
        self._run(self._kernel.body, {}, parameters)

    def _run(self, region: list[Block], names: Names, passed: Any) -> list[Any]:
        block = region[0]
        while True:
            if time.thread_time() > self._deadline:
                raise OutOfTimeError("interpreting it takes too long")
            names.update(zip(block.parameters, passed))
            for operation in block.operations:
                name, operands = operation.name, [names[each] for each in operation.operands]
                if name in _PLAIN:
                    result = _PLAIN[name](*operands)
                elif name in self._typed:
                    result = self._typed[name](operation, *operands)
                elif name in self._nested:
                    result = self._nested[name](operation, names, *operands)
                elif name in _ENDS_A_REGION:
                    return operands
                elif name in ("cf.br", "cf.cond_br"):
                    label, sent = operation.successors[name == "cf.cond_br" and not _number(operands[0])]
                    block, passed = next(each for each in region if each.label == label), [names[each] for each in sent]
                    break
                elif name in _WITHOUT_EFFECT:
                    continue
                else:
                    raise UninterpretableError(f"the interpreter lacks {name}")
                names.update(zip(operation.results, result if isinstance(result, list) else [result]))
            else:
                return []

    def _for(self, operation: Operation, names: Names, start: Value, end: Value, step: Value, *state: Any) -> list[Any]:
        carried = list(state)
        if _number(step) <= 0:
            raise UninterpretableError("it has a loop whose step is not positive, which Triton leaves undefined")
        for index in range(_number(start), _number(end), _number(step)):
            carried = self._run(operation.regions[0], names, [constant(index, start.kind), *carried])
        return carried

    def _while(self, operation: Operation, names: Names, *state: Any) -> list[Any]:
        carried, spins = list(state), 0
        while True:
            goes_on, *carried = self._run(operation.regions[0], names, carried)
            if not _number(goes_on):
                return carried
            carried, spins = self._run(operation.regions[1], names, carried), spins + 1
            if self._kernel.is_ordered and spins > _MOST_SPINS:
                raise UninterpretableError("its programs wait for each other")

    def _if(self, operation: Operation, names: Names, condition: Value) -> list[Any]:
        if condition.data.ndim or (condition.error is not None and _only_computes(operation)):
            one, other = (self._run(region, names, ()) for region in operation.regions)
            return [arithmetic.select(condition, *pair) for pair in zip(one, other)]
        taken = operation.regions[not _number(condition) :]
        return self._run(taken[0], names, ()) if taken else []

    def _fold(self, fold: Callable[..., list[Value]], operation: Operation, names: Names, *values: Value) -> list[Any]:
        def combine(left: list[Value], right: list[Value]) -> list[Value]:
            return self._run(operation.regions[0], names, left + right)

        return fold(operation, list(values), combine, self._threads)

    def _load_block(self, operation: Operation, descriptor: Descriptor, *corner: Value) -> Value:
        shape, kind = operation.type
        pointer, mask = _block(descriptor, corner, (1,) * (len(corner) - len(shape)) + shape)
        loaded = self._memory.load(operation, pointer, mask, constant(descriptor.padding, kind))
        return loaded.moved(lambda data: data.reshape(shape))

    def _store_block(self, operation: Operation, descriptor: Descriptor, *operands: Value) -> None:
        *corner, value = operands
        shape = (1,) * (len(corner) - value.data.ndim) + value.data.shape
        pointer, mask = _block(descriptor, corner, shape)
        self._memory.store(operation, pointer, value.moved(lambda data: data.reshape(shape)), mask)


def position_of(program: int, grid: tuple[int, ...]) -> tuple[int, ...]:
    return program % grid[0], program // grid[0] % grid[1], program // (grid[0] * grid[1])


def _number(value: Value) -> int:
    if value.slack.any():
        raise UndecidedError
    return int(value.data)


def _only_computes(operation: Operation) -> bool:
    inner = [each.name for region in operation.regions for block in region for each in block.operations]
    return len(operation.regions) == 2 and all(
        each in _PLAIN or each in _TYPED or each == "scf.yield" for each in inner
    )


def _block(descriptor: Descriptor, corner: Any, shape: tuple[int, ...]) -> tuple[Value, Value]:
    indices = [_number(start) + along for start, along in zip(corner, np.indices(shape, np.int64))]
    offsets = sum(index * stride for index, stride in zip(indices, descriptor.strides))
    inside = np.all([(index >= 0) & (index < size) for index, size in zip(indices, descriptor.shape)], 0)
    return arithmetic.offset_pointer(descriptor.base, Value(offsets, "i64")), Value(inside, "i1")


def _describe(operation: Operation, base: Value, *sizes_and_strides: Value) -> Descriptor:
    numbers, rank = list(map(_number, sizes_and_strides)), len(sizes_and_strides) // 2
    is_padded_with_nan = operation.attributes.get("padding") in ("2", "nan")
    return Descriptor(base, numbers[:rank], numbers[rank:], np.nan if is_padded_with_nan else 0.0)


@functools.lru_cache(maxsize=4096)
def _constant(operation: Operation) -> Value:
    (shape, kind), text = operation.type, re.sub(r"^dense<|>$", "", operation.word)
    if kind not in FLOATS:
        data = np.asarray({"true": 1, "false": 0}[text] if text.isalpha() else int(text)).astype(held_as(kind))
    elif text.startswith("0x"):
        data = decode(np.asarray(int(text, 16), np.uint64).astype(bits_type(kind)), kind)
    else:
        data = nearest(np.asarray(float(text)), kind)
    return Value(np.broadcast_to(data, shape), kind)


def _range(operation: Operation) -> Value:
    return Value(np.arange(int(operation.attributes["start"]), int(operation.attributes["end"]), dtype=np.int32), "i32")


def _spread(operation: Operation, value: Value) -> Value:
    return value.moved(lambda data: np.broadcast_to(data, operation.type[0]))


def _reshape(operation: Operation, value: Value) -> Value:
    if "allow_reorder" in operation.text and not operation.users <= {"tt.reduce", "tt.histogram"}:
        raise UninterpretableError("it reshapes a block in an order that Triton leaves open")
    return value.moved(lambda data: data.reshape(operation.type[0]))


def _transpose(operation: Operation, value: Value) -> Value:
    order = list(map(int, re.findall(r"\b\d+", operation.attributes["order"])))
    return value.moved(lambda data: data.transpose(order))


def _gather(operation: Operation, source: Value, index: Value) -> Value:
    axis = int(operation.attributes["axis"])
    is_lost = (index.slack > 0) | (index.data < 0) | (index.data >= source.data.shape[axis])
    taken = source.moved(lambda data: np.take_along_axis(data, np.where(is_lost, 0, index.data), axis))
    return Value(taken.data, taken.kind, if_any(np.where(is_lost, np.inf, taken.slack)), taken.origin)


def _histogram(operation: Operation, values: Value, mask: Value | None = None) -> Value:
    (bins,), kind = operation.type
    counted = values.data if mask is None else values.data[mask.data]
    inside = (counted >= 0) & (counted < bins)
    # Releases of Triton differ in where they count a value that has no bin.
    doubtful = (~inside).sum() + np.count_nonzero(values.slack + (0 if mask is None else mask.slack))
    return Value(np.bincount(counted[inside], minlength=bins).astype(held_as(kind)), kind, if_any(doubtful * 1.0))


def _poison(operation: Operation) -> Value:
    shape, kind = operation.type
    return Value(np.zeros(shape, held_as(kind)), kind, np.float64(np.inf))


_PLAIN: dict[str, Callable[..., Any]] = {
    **arithmetic.PLAIN,
    **{f"math.{name}": function for name, function in functions.FUNCTIONS.items()},
    "tt.precise_sqrt": functions.FUNCTIONS["sqrt"],
    "tt.join": lambda *pair: gathered(pair, lambda parts: np.stack(parts, -1)),
    "tt.split": lambda pair: [pair.moved(lambda data: data[..., 0]), pair.moved(lambda data: data[..., 1])],
    "tt.unsplat": lambda value: value.moved(lambda data: data.reshape(())),
}
_TYPED: dict[str, Callable[..., Any]] = {
    **arithmetic.TYPED,
    "arith.constant": _constant,
    "ub.poison": _poison,
    "tt.make_range": _range,
    "tt.splat": _spread,
    "tt.broadcast": _spread,
    "tt.expand_dims": _reshape,
    "tt.reshape": _reshape,
    "tt.trans": _transpose,
    "tt.gather": _gather,
    "tt.histogram": _histogram,
    "tt.dot": folds.dot,
    "tt.extern_elementwise": functions.call_library,
    "tt.elementwise_inline_asm": functions.call_assembly,
    "tt.make_tensor_descriptor": _describe,
}
