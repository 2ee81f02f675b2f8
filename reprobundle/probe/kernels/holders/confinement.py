"""Keep a holder's code, run on CPU copies, away from the GPU and from everything else of the script's.

A holder with no CPU path would hand CPU pointers to its kernel, which ends the GPU's context. So it is stopped before
any native code other than torch's, NumPy's and Python's can be called, and before it can take a pointer.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import sys
import threading
import warnings
from types import FrameType
from typing import Any, Callable, Container, Iterator

import torch

from ...base.operator_names import is_of_torch
from ...base.places import PROBE_FOLDER, is_user_file, package_of
from ...ops.dispatch_modes import EagerMode, restore_view_bits
from ...ops.operators import Operator, describe
from ...ops.tensors import is_plain, storage_id, tensors_in
from .native import NO_PATH, Refusal, is_trusted

_POINTERS = ("data_ptr", "const_data_ptr", "__dlpack__", "_to_dlpack", "_to_dlpack_versioned")
_OUTSIDE_WORLD = ("posix", "nt", "_socket", "_posixsubprocess", "_signal", "_winapi", "_ctypes", "_random")
_HARMLESS_CALLS = ("getpid", "fspath", "stat", "getcwd", "_path_normpath")
_GPU_WORK = ("run", "replay", "capture_begin", "record", "wait")
_DRAWS = "its CPU path draws random numbers"
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv", "dot", "convolution")


def multiplies_matrices(operator: Operator) -> bool:
    return operator.name in _PRODUCTS or "attention" in operator.name


class Confinement(EagerMode):
    """For one thread. `own` are the tensors that may be written, and `originals` the ids of the script's modules."""

    def __init__(self, own: list[torch.Tensor], originals: Container[int], is_given_up: threading.Event) -> None:
        super().__init__()
        self.written: set[int] = set()
        self.dtypes: set[torch.dtype] = set()
        self.products = 0
        self._own = set(map(storage_id, own))
        self._originals = originals
        self._is_given_up = is_given_up
        self._refusal: Refusal | None = None
        self._importing: FrameType | None = None
        self._undo: dict[Any, Callable[[], None]] = {}

    def allow(self, tensors: list[torch.Tensor]) -> None:
        self._own.update(map(storage_id, tensors))

    def run(self, work: Callable[[], Any]) -> Any:
        try:
            with self:
                sys.setprofile(self._on_event)
                try:
                    returned = work()
                finally:
                    sys.setprofile(None)
        finally:
            for undo in self._undo.values():
                undo()
        if self._refusal:  # a bare `except` caught it
            raise self._refusal
        return returned

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        profile = sys.getprofile()
        sys.setprofile(None)
        try:
            return self._call(func, args, kwargs or {})
        finally:
            sys.setprofile(profile)

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        restore_view_bits()
        if self._refusal:
            raise self._refusal
        operator = describe(func)
        arguments = operator.bind(args, kwargs)
        devices = [*(each.device for each in tensors_in(arguments)), torch.device(arguments.get("device") or "cpu")]
        if not _is_safe_on_cpu(operator.full_name) or any(each.type not in ("cpu", "meta") for each in devices):
            self._refuse(NO_PATH)
        if operator.is_random(arguments):
            self._refuse(_DRAWS)
        written = {storage_id(tensor) for name in operator.written for tensor in tensors_in(arguments[name])}
        if not written <= self._own:
            self._refuse("its CPU path changes a tensor that it was not given")
        self.written |= written
        self.products += multiplies_matrices(operator)
        returned = func(*args, **kwargs)
        given = {storage_id(tensor) for tensor in tensors_in(arguments) if is_plain(tensor)}
        for tensor in filter(is_plain, tensors_in(returned)):
            self.dtypes.add(tensor.dtype)
            if storage_id(tensor) not in given or operator.name == "lift_fresh":
                self._own.add(storage_id(tensor))
            if operator.rule.allocates and not written and tensor.is_floating_point():
                tensor.fill_(torch.nan)  # so that what it leaves unset is held against nothing
        return returned

    def _refuse(self, why: str) -> None:
        self._refusal = self._refusal or Refusal(why)
        raise self._refusal

    def _on_event(self, frame: FrameType, event: str, function: Any) -> None:
        if self._importing is not None:  # an import that is cut short would leave its library broken
            if event == "return" and frame is self._importing:
                self._importing = None
        elif self._is_given_up.is_set():
            self._refuse("its CPU path takes too long")
        elif event == "call":
            self._on_python_call(frame)
        elif event == "c_call":
            self._on_native_call(frame, function)

    def _on_python_call(self, frame: FrameType) -> None:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if code.co_name == "_find_and_load":
            self._importing = frame
        elif module in ("random", "torch.random", "torch.cuda.random"):
            self._refuse(_DRAWS)
        elif module.startswith(("triton.", "torch.cuda.")) and code.co_name in _GPU_WORK:
            self._refuse(NO_PATH)
        elif module == "torch._ops" and code.co_name == "__call__":
            # One kernel may be registered for all devices, and the dispatch mode is then never told of the call.
            called = frame.f_locals.get("self")
            if not _is_safe_on_cpu(str(called)):
                self._refuse(NO_PATH)
        elif code.co_name in ("forward", "_call_impl") and id(frame.f_locals.get("self")) in self._originals:
            self._refuse("it cannot be copied")
        if is_user_file(code.co_filename):
            self._remember_variables(frame)

    def _on_native_call(self, frame: FrameType, function: Any) -> None:
        name = getattr(function, "__name__", "")
        module = getattr(function, "__module__", None) or type(getattr(function, "__self__", None)).__module__
        if name in _POINTERS or (module == "torch._C._distributed_c10d" and name not in ("rank", "size")):
            self._refuse(NO_PATH)
        if (module in _OUTSIDE_WORLD and name not in _HARMLESS_CALLS) or (module in ("io", "_io") and name == "open"):
            self._refuse("its CPU path uses files, processes or random numbers")
        is_torchs = package_of(frame) == "torch" or frame.f_code.co_filename.startswith(PROBE_FOLDER)
        owner = getattr(function, "__self__", None)
        # A method has the module of its object's class, which may be the script's own subclass of Tensor or dict.
        is_method = isinstance(owner, (torch.Tensor, dict, list, tuple, type, torch._C._FunctionBase))
        is_nameless = type(owner).__name__ == "PyCapsule" and not function.__module__
        if not (is_torchs or is_method or (is_trusted(module) and not is_nameless)):
            self._refuse(NO_PATH)

    def _remember_variables(self, frame: FrameType) -> None:
        """The script's own code may count its calls or collect its outputs, in globals and in closures."""
        code, names = frame.f_code, frame.f_globals
        used = {name: names[name] for name in code.co_names if name in names}
        self._undo.setdefault(code, functools.partial(_rebind, names, used))
        for value in (*used.values(), *(frame.f_locals.get(name) for name in code.co_freevars)):
            if id(value) not in self._undo and (undo := _restorer(value)):
                self._undo[id(value)] = undo


def _rebind(names: dict[str, Any], before: dict[str, Any]) -> None:
    names.update({name: value for name, value in before.items() if names.get(name) is not value})


def _restorer(value: Any) -> Callable[[], None] | None:
    """What puts a container's items, or the attributes of one of the script's objects, back as they are now."""
    if isinstance(value, list):
        return functools.partial(value.__setitem__, slice(None), list(value))
    if isinstance(value, (dict, set)):
        items = dict(value) if isinstance(value, dict) else set(value)

        def refill() -> None:
            value.clear()
            value.update(items)

        return refill
    kind = value if isinstance(value, type) else type(value)
    if not is_user_file(getattr(sys.modules.get(kind.__module__), "__file__", None) or ""):
        return None
    attributes = dict(getattr(value, "__dict__", {}))

    def reset() -> None:
        for name, before in attributes.items():
            if vars(value).get(name) is not before:
                (type if isinstance(value, type) else object).__setattr__(value, name, before)

    return reset


def _is_safe_on_cpu(operator: str) -> bool:
    return is_of_torch(operator) or operator.startswith(("prim.", "profiler."))


class _Muted:
    """A stream that drops what one thread writes."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._thread = stream, threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self._thread else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def unnoticed() -> Iterator[None]:
    """What this thread prints, logs or draws from NumPy meanwhile leaves no trace."""
    random = sys.modules.get("numpy.random")
    state, level = random and random.get_state(), logging.root.manager.disable
    muted: Any = _Muted(sys.stdout), _Muted(sys.stderr)
    with contextlib.redirect_stdout(muted[0]), contextlib.redirect_stderr(muted[1]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logging.disable(logging.CRITICAL)
        try:
            yield
        finally:
            logging.disable(level)
            if (
                random
                and state
                and (now := random.get_state())
                and (now[2:] != state[2:] or (now[1] != state[1]).any())
            ):
                random.set_state(state)
                raise Refusal(_DRAWS)
