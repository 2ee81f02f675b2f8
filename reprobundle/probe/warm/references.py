"""Find what the imported libraries hold on to, so that it can be exchanged for what a cold start would have given."""

from __future__ import annotations

import contextlib
import functools
import gc
import types
import weakref
from collections import defaultdict
from typing import Any, Callable, Iterable

_address = object.__hash__  # as id(), which would call the audit hooks
_IMMUTABLE = (tuple, frozenset)
# These hold only their own parts, and are most of all objects.
_NO_HOLDERS = {
    *(types.BuiltinFunctionType, types.GetSetDescriptorType, types.MemberDescriptorType, types.MethodDescriptorType),
    *(types.MethodType, types.ModuleType, types.WrapperDescriptorType, types.FrameType, weakref.ref, property),
}


def _held_by(holder: Any) -> Iterable[Any]:
    kind = type(holder)
    if kind is tuple or kind is list:
        return holder
    return (*holder, *holder.values()) if kind is dict else gc.get_referents(holder)


class References:
    """Who holds each function and class, and each text that contains `marker`."""

    def __init__(self, marker: str) -> None:
        self.texts: list[str] = []
        self._marker = marker
        self._holders: defaultdict[int, list[Any]] = defaultdict(list)
        self._classes: dict[int, type] = {}  # by their namespaces, which must not be changed directly

    def add(self, objects: Iterable[Any]) -> None:
        holders, marker = self._holders, self._marker
        classes = []
        for holder in objects:
            kind = type(holder)
            if kind is types.FunctionType:
                if holder.__defaults__:
                    holders[_address(holder.__defaults__)].append(holder)
            elif issubclass(kind, type):
                classes.append(holder)
            elif kind not in _NO_HOLDERS:
                for held in _held_by(holder):
                    if type(held) is str:
                        if marker in held:
                            self.texts.append(held)
                            holders[_address(held)].append(holder)
                    elif held is not kind and (callable(held) or type(held) in _IMMUTABLE):
                        holders[_address(held)].append(holder)
        namespaces = gc.get_referents(*map(type.__dict__["__dict__"].__get__, classes))
        self._classes.update(zip(map(_address, namespaces), classes))

    def exchange(self, old: Any, new: Any, is_spared: Callable[[Any], bool] = lambda holder: False) -> None:
        """`is_spared` is asked of each container, and of each class."""
        for holder in self._holders.pop(_address(old), ()):
            holder = self._classes.get(_address(holder), holder)
            if not is_spared(holder):
                with contextlib.suppress(AttributeError, TypeError):  # it is native, and cannot be changed
                    self._exchange_in(holder, old, new)

    def _exchange_in(self, holder: Any, old: Any, new: Any) -> None:
        def exchanged(items: Iterable[Any]) -> list[Any]:
            return [new if each is old else each for each in items]

        kind = type(holder)
        if issubclass(kind, type):
            for name in [name for name, value in vars(holder).items() if value is old]:
                type.__setattr__(holder, name, new)
        elif issubclass(kind, dict):
            for key in [key for key, value in holder.items() if value is old]:
                holder[key] = new
            if any(key is old for key in holder):
                items = list(zip(exchanged(holder), holder.values()))
                holder.clear()
                holder.update(items)
        elif issubclass(kind, list):
            holder[:] = exchanged(holder)
        elif issubclass(kind, set):
            holder.discard(old)
            holder.add(new)
        elif kind in _IMMUTABLE:
            self._succeed(holder, kind(exchanged(holder)))
        elif kind is types.CellType:
            holder.cell_contents = new
        elif kind is types.FunctionType:
            holder.__defaults__ = new
        elif kind in (staticmethod, classmethod):
            holder.__init__(new)
        elif issubclass(kind, functools.partial):
            holder.__setstate__(tuple(exchanged((holder.func, holder.args, holder.keywords, vars(holder)))))
        else:
            slots = [each for base in kind.__mro__ for each in vars(base).values()]
            for slot in (each for each in slots if isinstance(each, types.MemberDescriptorType)):
                with contextlib.suppress(AttributeError):  # it is empty, or read-only
                    if slot.__get__(holder) is old:
                        slot.__set__(holder, new)
            self._exchange_in(object.__getattribute__(holder, "__dict__"), old, new)

    def _succeed(self, old: Any, new: Any) -> None:
        """A tuple cannot change, so another takes its place, here too."""
        for item in old:
            if _address(item) in self._holders:
                self._holders[_address(item)] = [new if each is old else each for each in self._holders[_address(item)]]
        self._holders[_address(new)] = list(self._holders.get(_address(old), ()))
        self.exchange(old, new)
