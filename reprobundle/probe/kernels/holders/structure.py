"""Copy a module and its arguments, with each tensor exchanged for something else. None of their own code runs."""

from __future__ import annotations

import collections
import enum
import functools
import types
import weakref
from dataclasses import dataclass
from typing import Any, Callable

import torch

from .native import Forbidden, is_trusted

_MOST_OBJECTS = 200_000
_ATOMS = frozenset((int, bool, str, bytes, type(None), torch.dtype, torch.Size))
_SHARED = (type, types.ModuleType, types.FunctionType, enum.Enum, Forbidden)
_SHARED_PACKAGES = ("builtins", "logging", "threading", "queue", "weakref", "multiprocessing", "concurrent")
# A name leaves these out, and so reads as the script would write it.
_TABLES_OF_A_MODULE = ("_parameters", "_buffers", "_modules")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class UncopyableError(Exception):
    """The message says why, as a clause."""


@dataclass(frozen=True)
class Slot:
    """Where a tensor was."""

    name: str


class Copier:
    """Makes one copy, and notes what it met. A copied module has no hooks, and any GPU that it names is the CPU."""

    def __init__(self, exchange: Callable[[str, Any], Any]) -> None:
        self.settings: dict[str, float] = {}
        # By id. A module may be gone before its backward pass, and a copy may then get its id.
        self.modules: weakref.WeakValueDictionary[int, torch.nn.Module] = weakref.WeakValueDictionary()
        self.met_hooks = False
        self._exchange = exchange
        self._copies: dict[int, tuple[Any, Any]] = {}

    def copy(self, value: Any, name: str = "") -> Any:
        if type(value) in _ATOMS:
            return value
        if type(value) is float:
            self.settings[name] = value
            return value
        if id(value) not in self._copies:
            if len(self._copies) > _MOST_OBJECTS:
                raise UncopyableError("it refers to too many objects")
            self._copies[id(value)] = value, self._copy(value, name)
        return self._copies[id(value)][1]

    def _copy(self, value: Any, name: str) -> Any:
        if isinstance(value, (torch.Tensor, Slot)):
            return self._exchange(name, value)
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if isinstance(value, tuple):
            items = [self.copy(item, f"{name}.{index}") for index, item in enumerate(value)]
            is_native = hasattr(value, "n_fields")  # such as what torch.max returns
            return type(value)(items) if is_native else tuple.__new__(type(value), items)
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, self.copy(value.__self__, name))
        if type(value) is functools.partial:
            function, args, keywords = self.copy((value.func, value.args, value.keywords), name)
            return functools.partial(function, *args, **keywords)
        if type(value) is set:
            return value.copy()
        blank = _blank_like(value)
        if blank is None:
            return value if isinstance(value, _SHARED) or is_trusted(type(value).__module__) else Forbidden()
        self._copies[id(value)] = value, blank  # before its parts, which may lead back to it
        self._fill(blank, value, name)
        return blank

    def _fill(self, blank: Any, value: Any, name: str) -> None:
        if isinstance(value, dict):
            base: Any = collections.OrderedDict if isinstance(value, collections.OrderedDict) else dict
            for key, item in list(base.items(value)):
                base.__setitem__(blank, key, self.copy(item, f"{name}.{key}" if name else str(key)))
        elif isinstance(value, (list, collections.deque)):
            base = list if isinstance(value, list) else collections.deque
            base.extend(blank, [self.copy(item, f"{name}.{index}") for index, item in enumerate(list(value))])
        is_module = isinstance(value, torch.nn.Module)
        if is_module:
            self.modules[id(value)] = value
            self.settings[f"{name}.training"] = float(vars(value).get("training", False))
        for key, item in list(_attributes(value).items()):
            if is_module and key in _HOOKS:
                self.met_hooks |= bool(item)
                vars(blank)[key] = collections.OrderedDict()
            elif not (is_module and key == "_compiled_call_impl"):
                vars(blank)[key] = self.copy(
                    item, name if is_module and key in _TABLES_OF_A_MODULE else f"{name}.{key}"
                )
        kind: Any = type(value)
        for slot in _slots_of(kind):
            try:
                slot.__set__(blank, self.copy(slot.__get__(value), f"{name}.{slot.__name__}"))
            except AttributeError:  # it is unset
                continue


def named_tensors(value: Any) -> dict[str, torch.Tensor]:
    found: dict[str, torch.Tensor] = {}
    Copier(found.setdefault).copy(value)
    return found


def _blank_like(value: Any) -> Any:
    """An empty object of its class, or None if it is to be shared and not copied."""
    kind = type(value)
    if isinstance(value, collections.deque):
        return collections.deque(maxlen=value.maxlen)
    if isinstance(value, (dict, list)):
        blank = (dict if isinstance(value, dict) else list).__new__(kind)
        if isinstance(value, collections.defaultdict):
            blank.default_factory = value.default_factory
        return blank
    if kind is types.SimpleNamespace:
        return types.SimpleNamespace()
    # A finaliser would free what the original still uses.
    if isinstance(value, _SHARED) or hasattr(kind, "__del__") or kind.__module__.partition(".")[0] in _SHARED_PACKAGES:
        return None
    try:
        return object.__new__(kind)
    except TypeError:  # it has native state
        return None


def _attributes(value: Any) -> dict[str, Any]:
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


@functools.lru_cache(maxsize=4096)
def _slots_of(kind: type) -> list[Any]:
    declared = (each for base in kind.__mro__ if "__slots__" in vars(base) for each in vars(base).values())
    return [each for each in declared if isinstance(each, types.MemberDescriptorType)]
