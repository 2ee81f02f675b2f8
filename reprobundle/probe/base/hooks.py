"""Ways to get between the script and its libraries without changing what either does."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib.util
import os
import sys
import threading
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType, ModuleType
from typing import Any, Callable, ContextManager, Iterator, Mapping, cast

__tracebackhide__ = True  # pytest shows the script's frames, not these

Function = Callable[..., Any]


class Flag(threading.local):
    """True inside its `with` blocks, for the current thread."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1

    def __bool__(self) -> bool:
        return self.depth > 0


# Set while the probe does its own work, which no instrument should see.
instruments_off = Flag()

_dynamo: Any = None
_wrapper_code: set[CodeType] = set()
# Printing a tensor takes the modes off torch's stack and puts them back. Torch 2.5 to 2.9 free a mode in between
# unless something else holds it.
_entered_modes: list[ContextManager[Any]] = []


def is_traced() -> bool:
    """Whether torch.compile is reading this code instead of running it."""
    return _is_dynamo_compiling()


_is_dynamo_compiling: Callable[[], bool] = bool


def wrap(owner: Any, name: str, around: Function, in_compiled_code: bool = False) -> None:
    """Replace `owner.name` by `around(original, ...)`, if this version of the library has it.

    With `in_compiled_code`, torch.compile traces `around` too, which must then be plain enough for it.
    """
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if _dynamo is None:
            return around(original, *args, **kwargs)
        if is_traced():
            return around(original, *args, **kwargs) if in_compiled_code else original(*args, **kwargs)
        tracer = _dynamo.set_eval_frame(None)
        try:
            return around(original, *args, **kwargs)
        finally:
            _dynamo.set_eval_frame(tracer)

    _wrapper_code.add(cast(FunctionType, wrapper).__code__)
    setattr(owner, name, wrapper)
    if _held:
        _held.wrapped.append((owner, name, original))
    if owner in map(sys.modules.get, ("torch", "torch.nn.functional", "torch.overrides")) and not hasattr(
        original, "__code__"
    ):
        # TorchScript knows builtins by identity, and would try to compile the wrapper.
        sys.modules["torch.jit._builtins"]._register_builtin(wrapper, f"aten::{name}")


def wrap_builtin(owner: Any, name: str, around: Function) -> None:
    """As `wrap`, for one of Python's own functions, which the standard library also holds under other names."""
    original = getattr(owner, name, None)
    if original is None:
        return
    wrap(owner, name, around)
    wrapper = functools.update_wrapper(_Builtin(getattr(owner, name)), original)
    wrapper.__module__ = owner.__name__
    modules = [owner, *filter(None, map(sys.modules.get, _HOLDERS_OF_BUILTINS))]
    classes = [each for module in modules for each in vars(module).values() if isinstance(each, type)]
    setattr(owner, name, wrapper)
    for holder in modules + classes:
        for key, value in list(vars(holder).items()):
            if (value.__func__ if isinstance(value, staticmethod) else value) is original:
                setattr(holder, key, wrapper)
    for able in (os.supports_dir_fd, os.supports_effective_ids, os.supports_fd, os.supports_follow_symlinks):
        if original in able:
            able.add(wrapper)


_HOLDERS_OF_BUILTINS = ("builtins", "io", "bz2", "glob", "pathlib", "tarfile", "tokenize")


class _Builtin(functools.partial):  # type: ignore[type-arg]
    """Like a builtin, it does not become a method as a class's attribute, and it is pickled by name."""

    def __get__(self, *_: object) -> Any:
        return self

    def __reduce__(self) -> Any:
        return vars(self)["__name__"]


def hide_from_dynamo(dynamo: Any) -> None:
    """After a graph break, torch.compile would try to compile the wrappers and the probe behind them."""
    global _dynamo, _is_dynamo_compiling
    torch = sys.modules["torch"]
    _dynamo = torch._C._dynamo.eval_frame
    _is_dynamo_compiling = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", None) or dynamo.is_compiling
    for code in _wrapper_code:
        dynamo.eval_frame.skip_code(code)


def enter_everywhere(make_mode: Callable[[], ContextManager[Any]]) -> None:
    """Enter a torch mode for good, here and in every later thread, since modes are thread-local."""

    def start(original: Function, thread: threading.Thread) -> None:
        run = thread.run

        def run_in_mode() -> None:
            with make_mode():
                run()

        if not instruments_off:
            thread.run = run_in_mode  # type: ignore[method-assign]
        original(thread)

    wrap(threading.Thread, "start", start)
    _entered_modes.append(make_mode())
    _entered_modes[-1].__enter__()


def after_import(name: str, callback: Callable[[Any], None]) -> None:
    """Importing early would change the run: scripts set variables first, for torch to read as it loads."""
    if name not in sys.modules:
        sys.meta_path.insert(0, _ImportWatcher(name, callback))
    elif _held and _held.is_ahead(name):
        _held.add(name, callback)
    elif getattr(sys.modules[name].__spec__, "_initializing", False):
        after_loading(sys.modules[name].__spec__, callback)
    else:
        callback(sys.modules[name])


class HeldCallbacks:
    """Those for modules that a warm process has imported already. `order` tells when each import ended."""

    def __init__(self, order: Mapping[str, int]) -> None:
        self.wrapped: list[tuple[Any, str, Any]] = []  # each owner and name, and what was there
        self._order = order
        self._reached = -1
        self._waiting: list[tuple[str, Callable[[Any], None]]] = []

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self._waiting]

    def is_ahead(self, name: str) -> bool:
        return self._order.get(name, -1) > self._reached

    def add(self, name: str, callback: Callable[[Any], None]) -> None:
        self._waiting.append((name, callback))
        self._waiting.sort(key=lambda each: self._order[each[0]])

    def call_up_to(self, last: int) -> None:
        while self._waiting and self._order[self._waiting[0][0]] <= last:
            name, callback = self._waiting.pop(0)
            self._reached = self._order[name]
            callback(sys.modules[name])


_held: HeldCallbacks | None = None


@contextlib.contextmanager
def import_callbacks_held(order: Mapping[str, int]) -> Iterator[HeldCallbacks]:
    global _held
    _held = HeldCallbacks(order)
    try:
        yield _held
    finally:
        _held = None


def after_loading(spec: Any, callback: Callable[[Any], None]) -> None:
    """For a module that is loading, or about to. Python marks its spec when it is done."""
    usual = type(spec)

    class Watched(usual):  # type: ignore[misc,valid-type]
        def __setattr__(self, name: str, value: Any) -> None:
            has_ended = name == "_initializing" and not value
            super().__setattr__(name, value)
            if has_ended and type(self) is Watched:
                self.__class__ = usual
            if has_ended and self.name in sys.modules:
                callback(sys.modules[self.name])

    spec.__class__ = Watched


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A large library makes little garbage as it loads, and searching for that takes a good part of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _ImportWatcher:
    def __init__(self, name: str, callback: Callable[[Any], None]) -> None:
        self._name = name
        self._callback = callback
        self._searching = Flag()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        with self._searching:
            spec = importlib.util.find_spec(name)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_call(module: ModuleType) -> None:
            with _collector_paused():
                execute(module)
            if module.__name__ == self._name and self in sys.meta_path:
                sys.meta_path.remove(self)
                self._callback(module)

        spec.loader.exec_module = execute_and_call  # type: ignore[method-assign]
        return spec
