"""Visit every string of a record, knowing what it is for. A field that is added later is covered by its type."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import inspect

from reprobundle.bundle.contents import placeholder

# Prose and logs; what the script is given; a path that a replay follows; a term that programs read;
# and an id, a hash or a version, which nothing may change.
Role = Literal["text", "argument", "path", "term", "fixed"]
Changed = TypeVar("Changed")

_ROLE_OF_FIELD: dict[str, Role] = {
    "arguments": "argument",
    "body": "argument",
    "file": "path",
    "program": "term",
    "models": "fixed",
    "values": "fixed",
    "member": "fixed",
    **dict.fromkeys(
        (
            *(
                "operator",
                "module",
                "inputs",
                "fault",
                "evidence",
                "series",
                "experiment",
                "experiments",
                "cured_run",
                "reason",
                "switches",
                "via",
                "how",
            ),
            *("torch", "gpus", "devices", "libraries", "distribution", "machine", "processor", "name", "written_by"),
        ),
        "term",
    ),
}
# Describing a record describes all that it can hold, which is slow to do again for each of those.
_DESCRIBED: dict[type, inspect.StructType] = {}


def rewritten(record: Changed, change: Callable[[str, Role], str]) -> Changed:
    """A copy in which each string, and each key of a mapping, is what `change` makes of it."""

    def visit(value: Any, role: Role) -> Any:
        if isinstance(value, str):
            changed = change(value, role)
            return value if role == "fixed" else changed
        if isinstance(value, list | tuple):
            return type(value)(visit(item, role) for item in value)
        if isinstance(value, dict):
            return {visit(key, "term" if role == "text" else role): visit(item, role) for key, item in value.items()}
        if isinstance(value, msgspec.Struct):
            fields = {name: visit(getattr(value, name), _within(role, own)) for name, own in _roles(type(value))}
            return msgspec.structs.replace(value, **fields)
        return value

    return visit(record, "text")  # type: ignore[no-any-return]


def strings_of(record: Any) -> dict[tuple[str, Role], None]:
    """Each one once, in order."""
    found: dict[tuple[str, Role], None] = {}
    rewritten(record, lambda text, role: found.setdefault((text, role)) or text)
    return found


def _within(outer: Role, own: Role) -> Role:
    return outer if outer == "fixed" or (outer == "term" and own in ("text", "argument")) else own


@cache
def _roles(record: type[msgspec.Struct]) -> list[tuple[str, Role]]:
    """Of the fields that can hold a string."""
    described = _DESCRIBED.get(record) or inspect.type_info(record)
    assert isinstance(described, inspect.StructType)
    roles: list[tuple[str, Role]] = []
    for field in described.fields:
        leaves = list(_leaves(field.type))
        _DESCRIBED.update({leaf.cls: leaf for leaf in leaves if isinstance(leaf, inspect.StructType)})
        role = _ROLE_OF_FIELD.get(field.name, "text")
        if any(isinstance(leaf, inspect.LiteralType) for leaf in leaves):
            role = "fixed"
        for pattern in (leaf.pattern for leaf in leaves if isinstance(leaf, inspect.StrType) and leaf.pattern):
            if not any(re.search(pattern, f"{start}a/{placeholder('a')}") for start in ("", "/")):
                role = "fixed"
            elif role in ("text", "term") and not re.search(pattern, ""):
                role = "path"
        if any(isinstance(leaf, inspect.StrType | inspect.StructType | inspect.AnyType) for leaf in leaves):
            roles.append((field.name, role))
    return roles


def _leaves(kind: inspect.Type) -> Iterator[inspect.Type]:
    if isinstance(kind, inspect.Metadata):
        yield from _leaves(kind.type)
    elif isinstance(kind, inspect.CollectionType):
        yield from _leaves(kind.item_type)
    elif isinstance(kind, inspect.DictType):
        yield from (*_leaves(kind.key_type), *_leaves(kind.value_type))
    elif isinstance(kind, inspect.UnionType | inspect.TupleType):
        for each in kind.types if isinstance(kind, inspect.UnionType) else kind.item_types:
            yield from _leaves(each)
    else:
        yield kind
