"""Read Triton IR: a kernel as Triton's front end understood it, before anything is decided for a GPU."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field
from typing import Iterator

_NAME = re.compile(r"%[\w.$-]+(?:#\d+)?")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_HEAD = re.compile(r'(?:(%[^=]*) = )?"?([\w.]+)"?(.*?)(?: loc\((#loc\d*)\))?')
_TYPE = re.compile(r"((?:\d+x)*)(!tt\.ptr<)?([a-z]\w*)(?:, \d+)?>*\)?$")
_PARAMETER = re.compile(r"(%[\w.$-]+): (\S+?)[,)]?(?= |$)")
_SUCCESSOR = re.compile(r"\^(\w+)(?:\(([^)]*)\))?")
_LOCATION = re.compile(r'#loc\d*|"([^"]*)":(\d+)')
_TRITONS_OWN = re.compile(r"triton[/\\]+language[/\\]")


class UninterpretableError(Exception):
    """Why a launch has no reference, in words for the user."""


@dataclass
class Block:
    parameters: list[str] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    label: str = ""


@dataclass(eq=False)
class Operation:
    """`text` is all that follows the name. Each region is a list of blocks."""

    name: str
    results: list[str]
    operands: list[str]
    text: str
    location: str | None
    regions: list[list[Block]] = field(default_factory=list)
    users: set[str] = field(default_factory=set)  # the names of the operations that take its results
    is_indirect: bool = False  # its first operand comes from loaded data

    @functools.cached_property
    def type(self) -> tuple[tuple[int, ...], str]:
        """The shape and the element type that it names last, which for most operations are the result's."""
        return parse_type(self.text if ":" in self.text else "i1")

    @functools.cached_property
    def word(self) -> str:
        """What comes first: a predicate, an axis, a constant or the kind of an atomic."""
        return re.sub(r"^{.*?}", "", self.text).split()[0].rstrip(",")

    @functools.cached_property
    def attributes(self) -> dict[str, str]:
        found = re.findall(r'(\w+) = ("(?:[^"\\]|\\.)*"|array<[^>]*>|[\w.-]+)', self.text)
        return {name: value.strip('"') for name, value in found}

    @functools.cached_property
    def successors(self) -> list[tuple[str, list[str]]]:
        return [(label, _NAME.findall(passed)) for label, passed in _SUCCESSOR.findall(self.text)]


def parse_type(text: str) -> tuple[tuple[int, ...], str]:
    """A pointer to f32 is `*f32`."""
    found = _TYPE.search(re.split(r"[ (]", re.sub(r", (\d+|#[^>]*)>", ">", text))[-1])
    if not found:
        raise UninterpretableError(f"its IR has a type that is not known here: {text[-40:]}")
    return tuple(map(int, found[1].split("x")[:-1])), "*" * bool(found[2]) + found[3]


def walk(blocks: list[Block]) -> Iterator[Operation]:
    for block in blocks:
        for operation in block.operations:
            yield operation
            for region in operation.regions:
                yield from walk(region)


class Kernel:
    def __init__(self, text: str) -> None:
        self._locations = dict(re.findall(r"^(#loc\d*) = (.*)$", text, re.MULTILINE))
        module = _parse(text)
        functions = [each for each in walk(module) if each.name == "tt.func"]
        self.functions = {symbol_of(each): each.regions[0] for each in functions}
        entry = next(each for each in functions if each.word != "private")
        self.body = entry.regions[0]
        self.parameter_types = [kind for _, kind in _PARAMETER.findall(entry.text)]
        operations = list(walk(module))
        _note_indirection(operations)
        dots = [each for each in operations if each.name == "tt.dot" and "xf32> *" in each.text]
        self.uses_tf32 = any(each.attributes.get("inputPrecision") == "tf32" for each in dots)
        atomics = [each for each in operations if each.name.startswith("tt.atomic_")]
        self.has_atomics = bool(atomics)
        # Through locks, tickets and flags, what a program does depends on which others ran before it.
        self.is_ordered = any(each.users or each.word == "exch" or each.name == "tt.atomic_cas" for each in atomics)
        self.is_ordered |= any(each.attributes.get("isVolatile") == "true" for each in operations)

    def source_of(self, operation: Operation) -> tuple[str, int] | None:
        """Its file's name and its line, outside Triton's own library."""
        places = (place for place in self._places(operation.location or "") if not _TRITONS_OWN.search(place[0]))
        return next(((re.split(r"[/\\]", file)[-1], line) for file, line in places), None)

    def _places(self, location: str) -> Iterator[tuple[str, int]]:
        for found in _LOCATION.finditer(self._locations.get(location, "")):
            yield from [(found[1], int(found[2]))] if found[2] else self._places(found[0])


def symbol_of(operation: Operation) -> str:
    return operation.text.partition("@")[2].partition("(%")[0].partition("()")[0]


def _parse(text: str) -> list[Block]:
    top = Operation("file", [], [], "", None, [[Block()]])
    stack = [top]
    for line in map(str.strip, text.splitlines()):
        if not line or line.startswith(("#", "//")):
            continue
        region = stack[-1].regions[-1]
        if line.startswith("^"):
            block = Block(_NAME.findall(_STRING.sub("", line)), label=re.split(r"\W", line[1:])[0])
            region[:] = [*region, block] if region[0].operations else [block]
        elif line.startswith("}"):
            _note_users(region)
            if line.endswith("{"):
                stack[-1].regions.append([Block()])
            else:
                stack.pop()
        else:
            operation = _operation(line)
            region[-1].operations.append(operation)
            stack += [operation] if operation.regions else []
    return top.regions[0]


def _operation(line: str) -> Operation:
    found = _HEAD.fullmatch(line)
    if not found:
        raise UninterpretableError("its IR is written in a way that is not known here")
    results: list[str] = []
    for name, _, count in (each.strip().partition(":") for each in (found[1] or "").split(",") if each):
        results += [f"{name}#{position}" for position in range(int(count))] if count else [name]
    names = _NAME.findall(_STRING.sub("", found[3]))
    operation = Operation(found[2], results, names, found[3].strip(), found[4])
    if line.endswith("{"):
        parameters: list[str] = []
        if operation.name == "scf.for":
            parameters, operation.operands = [names[0], *names[4::2]], [*names[1:4], *names[5::2]]
        elif operation.name == "scf.while":
            parameters, operation.operands = names[::2], names[1::2]
        elif operation.name == "tt.func":
            parameters, operation.operands = names, []
        operation.regions.append([Block(parameters)])
    return operation


def _note_users(region: list[Block]) -> None:
    makers = {name: each for block in region for each in block.operations for name in each.results}
    for operation in walk(region):
        for name in makers.keys() & operation.operands:
            makers[name].users.add(operation.name)


def _note_indirection(operations: list[Operation]) -> None:
    """A loop's or a branch's results count as loaded if its operands do."""
    loaded: set[str] = set()
    for operation in operations:
        operation.is_indirect = not loaded.isdisjoint(operation.operands[:1])
        is_loaded = operation.name == "tt.load" or not loaded.isdisjoint(operation.operands)
        made = [*operation.results, *(name for region in operation.regions for name in region[0].parameters)]
        (loaded.update if is_loaded else loaded.difference_update)(made)
