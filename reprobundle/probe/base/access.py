"""See the paths that the script uses, also those that native code opens with no audit event, and move them."""

from __future__ import annotations

import functools
import inspect
import os
import re
import sys
from typing import Any, Callable

from ..system.files import expose_file_calls
from .hooks import Flag, Function, after_import, wrap, wrap_builtin

# Called before the access, with the path as given and one of: read, write, remove, list, test, link.
Listener = Callable[[str, str], None]
Mover = Callable[[Any], Any]
# Given what native code is about to do, such as "read write", and its path. It gives the path to use.
NativeMover = Callable[[str, Any], Any]

# Functions that hand a path to native code: its position and keyword, and what they do with it.
_NATIVE: dict[str, list[tuple[str, int, str, str]]] = {
    "torch": [
        ("load", 0, "f", "read"),
        ("save", 1, "f", "write"),
        ("from_file", 0, "filename", "read"),
        ("jit.load", 0, "f", "read"),
        ("jit.save", 1, "f", "write"),
        ("jit.RecursiveScriptModule.save", 1, "f", "write"),
        ("jit.ScriptModule.save", 1, "f", "write"),
    ],
    "torch.export": [("load", 0, "f", "read"), ("save", 1, "f", "write")],
    "safetensors": [("safe_open.__new__", 1, "filename", "read"), ("serialize_file", 1, "filename", "write")],
    "tokenizers": [("Tokenizer.from_file", 0, "path", "read"), ("Tokenizer.save", 1, "path", "write")],
    "sentencepiece": [("SentencePieceProcessor.LoadFromFile", 1, "arg", "read")],
    "torchvision.io.image": [("read_file", 0, "path", "read"), ("write_file", 0, "filename", "write")],
    "cv2": [("imread", 0, "filename", "read"), ("imwrite", 0, "filename", "write")],
    "h5py": [("File.__init__", 1, "name", "open")],
    "sqlite3": [("connect", 0, "database", "database")],
}
# Not lstat, which resolving paths calls by the ten thousand.
_TESTS = {"stat": "test", "access": "test", "readlink": "link"}

# Set while a listener, or the probe for its own ends, uses files.
file_events_off = Flag()


def is_path(value: Any) -> bool:
    return isinstance(value, (str, bytes, os.PathLike))


def with_argument(change: Mover, position: int, keyword: str) -> Function:
    """For `wrap`: pass one argument through `change`, unless it is relative to an open folder."""

    def around(original: Function, *args: Any, **kwargs: Any) -> Any:
        if not any(name.endswith("dir_fd") and value is not None for name, value in kwargs.items()):
            if len(args) > position:
                args = (*args[:position], change(args[position]), *args[position + 1 :])
            elif keyword in kwargs:
                kwargs[keyword] = change(kwargs[keyword])
        return original(*args, **kwargs)

    return around


def watch(listener: Listener, move: NativeMover = lambda actions, path: path) -> None:
    """Native code gets the paths that `move` gives, and the listener hears of those."""
    tell = watch_python(listener)
    for name, functions in _NATIVE.items():
        after_import(name, functools.partial(_watch_native, functions, lambda does, path: tell(does, move(does, path))))


def watch_python(listener: Listener) -> Callable[[str, Any], Any]:
    """It gives the function that tells the listener."""

    def tell(actions: str, path: Any) -> Any:
        if is_path(path) and not file_events_off:
            with file_events_off:
                for action in actions.split():
                    listener(action, os.fsdecode(path))
        return path

    def on_event(event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            _on_open(tell, args[0], args[2])
        elif event == "os.rename":
            tell("read write", args[0])
            tell("write", args[1])
        elif event == "shutil.rmtree" or (event in ("os.remove", "os.rmdir") and args[1] in (None, -1)):
            tell("remove write", args[0])
        elif event == "os.truncate":
            tell("read write", args[0])
        elif event in ("os.symlink", "os.link"):
            tell("write", args[1])
        elif event == "os.mkdir":
            with file_events_off:
                exists = is_path(args[0]) and os.path.isdir(args[0])
            tell("test" if exists else "write", args[0])
        elif event == "os.chdir":
            tell("test", args[0])
        elif event in ("os.listdir", "os.scandir"):
            tell("list", "." if args[0] is None else args[0])

    expose_file_calls()
    sys.addaudithook(on_event)
    for name, action in _TESTS.items():
        wrap_builtin(os, name, with_argument(functools.partial(tell, action), 0, "path"))
    return tell


def _on_open(tell: Callable[[str, Any], Any], path: Any, flags: int) -> None:
    if not flags & os.O_TRUNC:
        tell("read", path)
    if flags & (os.O_WRONLY | os.O_RDWR) and is_path(path):
        with file_events_off:  # tempfile passes its folder as the path, with an opener that picks the name
            is_folder = os.path.isdir(path)
        if not is_folder:
            tell("write", path)


def _watch_native(functions: list[tuple[str, int, str, str]], use: Callable[[str, Any], Any], module: Any) -> None:
    if module.__name__ == "safetensors":
        native = module.safe_open

        class SafeOpen:  # a class, because libraries use it in annotations
            def __new__(cls, *args: Any, **kwargs: Any) -> Any:
                return native(*args, **kwargs)

        module.safe_open = SafeOpen

    for dotted, position, keyword, actions in functions:
        *parents, name = dotted.split(".")
        owner = functools.reduce(lambda each, part: getattr(each, part, None), parents, module)
        static = isinstance(inspect.getattr_static(owner, name, None), staticmethod)
        wrap(owner, name, functools.partial(_call_native, use, actions, position, keyword))
        if static:
            setattr(owner, name, staticmethod(getattr(owner, name)))


def _call_native(
    use: Callable[[str, Any], Any], actions: str, position: int, keyword: str, /, *args: Any, **kwargs: Any
) -> Any:
    if actions == "open":  # with a mode after the path; args starts with the original function
        mode = args[position + 2] if len(args) > position + 2 else kwargs.get("mode", "r")
        actions = {"r": "read", "w": "write"}.get(mode, "read write")
    change = functools.partial(_use_database, use) if actions == "database" else functools.partial(use, actions)
    return with_argument(change, position, keyword)(*args, **kwargs)


def _use_database(use: NativeMover, name: Any) -> Any:
    """SQLite takes a path, a URI, or a name for no file at all."""
    from urllib.parse import quote, unquote

    text = os.fsdecode(name) if is_path(name) else ""
    uri = re.fullmatch(r"file:(?://[^/]*)?([^?#]*)(.*)", text)
    path, options = (unquote(uri[1]), uri[2]) if uri else (text, "")
    if path in ("", ":memory:") or "mode=memory" in options:
        return name
    if not uri:
        return use("read write", name)
    moved = use("read" if re.search(r"[?&]mode=ro\b", options) else "read write", path)
    return name if moved is path else f"file:{quote(moved)}{options}"
