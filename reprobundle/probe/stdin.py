"""Keep the standard input that the first run reads, and give it to later runs.

It is copied as the script takes it, so input that the script leaves stays where it is.
"""

from __future__ import annotations

import builtins
import io
import os
import stat
import sys
from typing import Any

from .hooks import Function, wrap_builtin
from .log import STDIN, Log
from .places import calling_package

_NAMES = (0, "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")


def replay(path: str) -> None:
    if not os.path.exists(path):  # it was held back, and the verdict says so
        return
    source = os.open(path, os.O_RDONLY)
    os.dup2(source, 0)
    os.close(source)
    os.remove(path)  # the script's folder had no such file


def record(log: Log) -> None:
    if sys.stdin is None:
        return
    source = os.fstat(0)
    # A file can be sought and mapped, so it is kept whole once the script reads any of it.
    position = os.lseek(0, 0, os.SEEK_CUR) if stat.S_ISREG(source.st_mode) else None
    copy = os.open(os.path.join(log.folder, STDIN), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def keep(data: Any) -> Any:
        nonlocal position
        if not os.path.samestat(source, os.fstat(0)):
            return data
        if calling_package() == "getpass":
            log.emit("noted", what="left_out", name="the password that the script asked for")
            os.write(copy, b"\n" + bytes(data or b"").partition(b"\n")[2])
        elif position is None:
            os.write(copy, data or b"")
        else:
            while block := os.pread(0, 1 << 20, position):
                position += os.write(copy, block)
        return data

    class Copying(io.FileIO):
        def readinto(self, buffer: Any) -> Any:
            length = super().readinto(buffer)
            keep(memoryview(buffer).cast("B")[: length or 0])
            return length

        def read(self, size: Any = -1) -> Any:
            return keep(super().read(size))

        def readall(self) -> Any:
            return keep(super().readall())

    def open_input(mode: str = "r", buffering: int = -1, *text_args: Any, **options: Any) -> Any:
        raw = Copying(0, closefd=False)
        raw.name = "<stdin>"
        if "b" in mode:
            return io.BufferedReader(raw) if buffering else raw
        options = {name: value for name, value in options.items() if name not in ("closefd", "opener")}
        text = io.TextIOWrapper(io.BufferedReader(raw), *text_args[:3], **options)
        text.mode = mode  # type: ignore[misc]
        return text

    def on_open(original: Function, file: Any, *args: Any, **kwargs: Any) -> Any:
        name = os.fspath(file) if isinstance(file, os.PathLike) else file
        reads = set(args[0] if args else kwargs.get("mode", "r")) <= set("rbt")
        if reads and isinstance(name, (int, str)) and name in _NAMES:
            return open_input(*args, **kwargs)
        return original(file, *args, **kwargs)

    def on_read(original: Function, descriptor: int, length: int) -> bytes:
        return keep(original(descriptor, length)) if descriptor == 0 else original(descriptor, length)

    stream = open_input(encoding=sys.stdin.encoding, errors=sys.stdin.errors, newline="\n")
    sys.stdin = sys.__stdin__ = stream  # type: ignore[misc]
    wrap_builtin(builtins, "open", on_open)
    wrap_builtin(os, "read", on_read)
