"""See the files that the script opens, including those that native code opens with no audit event."""

from __future__ import annotations

import os
import sys
from typing import Any, Callable

from .hooks import Flag, Function, after_import, wrap
from .places import calling_package

# Called with "read", "write" or "list" and the path as the script gave it, before the access happens.
Listener = Callable[[str, str], None]

_listening = Flag()


def watch(listener: Listener) -> None:
    def tell(action: str, path: Any) -> None:
        if isinstance(path, (str, bytes, os.PathLike)) and not _listening:
            with _listening:
                listener(action, os.fsdecode(path))

    def on_event(event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            _on_open(tell, args[0], args[2])
        elif event == "os.rename":
            tell("read", args[0])
            tell("write", args[0])
            tell("write", args[1])
        elif event in ("os.remove", "os.rmdir", "os.truncate", "shutil.rmtree"):
            if event == "os.truncate" or args[-1] in (None, -1) or event == "shutil.rmtree":  # not beneath a dir_fd
                tell("write", args[0])
        elif event == "os.mkdir":
            if isinstance(args[0], (str, bytes, os.PathLike)) and not os.path.isdir(args[0]):
                tell("write", args[0])
        elif event in ("os.listdir", "os.scandir") and not calling_package().startswith(_IMPORT_SYSTEM):
            tell("list", args[0] or ".")

    sys.addaudithook(on_event)
    _watch_native_code(tell)


_IMPORT_SYSTEM = ("importlib", "_frozen_importlib")


def _on_open(tell: Callable[[str, Any], None], path: Any, flags: int) -> None:
    if not flags & os.O_TRUNC:
        tell("read", path)
    # tempfile passes its folder as the path, with an opener that picks the name.
    if flags & (os.O_WRONLY | os.O_RDWR) and not os.path.isdir(path):
        tell("write", path)


def _watch_native_code(tell: Callable[[str, Any], None]) -> None:
    def opens(action: str, position: int, keyword: str) -> Function:
        def around(original: Function, *args: Any, **kwargs: Any) -> Any:
            tell(action, args[position] if len(args) > position else kwargs.get(keyword))
            return original(*args, **kwargs)

        return around

    def on_torch(torch: Any) -> None:
        wrap(torch, "save", opens("write", 1, "f"))
        wrap(torch, "from_file", opens("read", 0, "filename"))
        wrap(torch.jit, "save", opens("write", 1, "f"))
        wrap(torch.jit, "load", opens("read", 0, "f"))

    def on_safetensors(module: Any) -> None:
        native = module.safe_open

        class SafeOpen:  # a class, because libraries use it in annotations
            def __new__(cls, filename: Any, *args: Any, **kwargs: Any) -> Any:
                tell("read", filename)
                return native(filename, *args, **kwargs)

        module.safe_open = SafeOpen
        wrap(module, "serialize_file", opens("write", 1, "filename"))

    def is_file(original: Function, path: Any) -> bool:
        # transformers checks for each file, then hands it to a native tokenizer or loader.
        if calling_package() in ("transformers", "huggingface_hub"):
            tell("read", path)
        return original(path)

    after_import("torch", on_torch)
    after_import("safetensors", on_safetensors)
    wrap(os.path, "isfile", is_file)
