"""Which files are the user's, and which of their lines is running."""

from __future__ import annotations

import functools
import glob
import os
import re
import sys
import tempfile
import threading
from types import FrameType
from typing import Any, Dict, Iterator, Optional, Tuple

from ..system.paths import SYSTEM_FOLDERS, USERS_TEMPORARY_FOLDER, WINDOWS, is_within, lineage, slashed

Place = Dict[str, Any]
Line = Optional[Tuple[str, int]]

PROBE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_CACHE_VARIABLES = (
    "HF_HOME",
    "HF_HUB_CACHE",
    "ROCM_PATH",
    "TORCH_HOME",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "XDG_CACHE_HOME",
)
_DOWNLOAD_CACHES = {
    "torch's download cache": re.compile(r".*/torch/hub/(?:checkpoints/)?([^/]+)(?:/.*)?"),
    "the Hugging Face cache": re.compile(r".*/(?:datasets--|huggingface/datasets/)([^/]+)/.*"),
}
_project_folders: list[str] = []


def set_project_folders(folders: list[str]) -> None:
    _project_folders[:] = folders
    _prefixes()  # settled before any hook can re-enter them


def in_project(path: str) -> bool:
    return any(is_within(path, folder) for folder in _project_folders)


@functools.lru_cache(maxsize=1 << 16)
def is_user_file(path: str) -> bool:
    """The longest matching prefix decides, so a project may live in /usr/src and hold its own venv."""
    if not os.path.isabs(path):
        return False
    mine = max((len(folder) for folder in _project_folders if is_within(path, folder)), default=0)
    return mine >= not_the_users(path)


def not_the_users(path: str) -> int:
    """The length of the longest folder of libraries, caches or the system that holds the path, or 0."""
    spelled = _comparable(path) + "/"
    if "/site-packages/" in spelled[:-1] or "/dist-packages/" in spelled[:-1]:
        return len(path) + 1
    longest = max((len(prefix.rstrip("/")) for prefix in _prefixes() if spelled.startswith(prefix)), default=0)
    return 0 if longest < len(USERS_TEMPORARY_FOLDER) and is_within(path, USERS_TEMPORARY_FOLDER) else longest


def _comparable(path: str) -> str:
    return slashed(path).lower() if WINDOWS else path


@functools.lru_cache(maxsize=None)
def _prefixes() -> list[str]:
    installs = [entry for entry in sys.path if glob.glob(os.path.join(glob.escape(entry), "*.dist-info"))]
    caches = [os.environ[name] for name in _CACHE_VARIABLES if os.environ.get(name)]
    folders = [*SYSTEM_FOLDERS, *installs, *caches, PROBE_FOLDER, sys.prefix, sys.base_prefix]
    folders += map(os.path.realpath, (sys.prefix, sys.base_prefix))  # an environment may be reached through a link
    folders += filter(None, (_STANDARD_LIBRARY, sys.pycache_prefix))
    starts = [os.path.expanduser("~/."), "/opt/rocm", "/opt/amdgpu", f"{tempfile.gettempdir()}/torchinductor_"]
    return [*(_comparable(folder).rstrip("/") + "/" for folder in folders), *map(_comparable, starts)]


def in_hub_cache(path: str) -> bool:
    """A folder of the user's may be named like a model's, but it has no snapshots."""
    if "/models--" not in slashed(path):
        return False
    named = (folder for folder in lineage(path) if os.path.basename(folder).startswith("models--"))
    return any("/.locks/" in slashed(folder) or os.path.isdir(f"{folder}/snapshots") for folder in named)


def download_at(path: str) -> str | None:
    """What a library fetched to this path, in words."""
    for cache, pattern in _DOWNLOAD_CACHES.items():
        if found := pattern.fullmatch(slashed(path)):
            return f"{found[1]}, from {cache}"
    return None


# Reading a frame's code raises an event for every audit hook, so frames are first told apart by their module's file.
@functools.lru_cache(maxsize=1 << 16)
def is_probe_module(file: Any) -> bool:
    return isinstance(file, str) and file.startswith(PROBE_FOLDER)


@functools.lru_cache(maxsize=1 << 16)
def is_library_module(file: Any) -> bool:
    return isinstance(file, str) and os.path.isabs(file) and not is_user_file(file)


def frames(frame: FrameType | None = None) -> Iterator[FrameType]:
    """The stack from the inside out, without the probe's own frames."""
    frame = frame or sys._getframe()
    while frame is not None:
        if not is_probe_module(frame.f_globals.get("__file__")):
            yield frame
        frame = frame.f_back


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def calling_package() -> str:
    return next(map(package_of, frames()), "")


def is_standard(frame: FrameType) -> bool:
    return is_standard_file(frame.f_code.co_filename)


def is_standard_file(file: str) -> bool:
    return file.startswith("<frozen") or (is_within(file, _STANDARD_LIBRARY) and "-packages/" not in slashed(file))


def script_is_asking() -> bool:
    """Whether the user's code made this call, directly or through the standard library."""
    asker = next((frame for frame in frames() if not is_standard(frame)), None)
    return asker is not None and is_user_file(asker.f_code.co_filename)


def users_line(frame: FrameType | None) -> Line:
    """The innermost line of the user's code in one thread, from this frame outwards."""
    while frame is not None:
        if not is_library_module(frame.f_globals.get("__file__")) and is_user_file(file := frame.f_code.co_filename):
            return file, frame.f_lineno
        frame = frame.f_back
    return None


def script_line(frame: FrameType | None = None) -> Line:
    """The innermost line of the user's code. A library's thread takes the line that the main thread waits on."""
    line = users_line(frame or sys._getframe(1))
    return line or users_line(sys._current_frames().get(threading.main_thread().ident or 0))


def place_of(line: Line) -> Place | None:
    return {"file": line[0], "line": line[1]} if line else None


def script_place() -> Place | None:
    return place_of(script_line())


def library_caller(start: FrameType | None = None) -> str:
    """The nearest function outside torch, or empty if that is the user's own."""
    for frame in frames(start):
        if package_of(frame) != "torch":
            code = frame.f_code
            return "" if is_user_file(code.co_filename) else f"{frame.f_globals.get('__name__')}.{code.co_name}"
    return ""
