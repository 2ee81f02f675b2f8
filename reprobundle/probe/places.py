"""Which files are the user's, and which of their lines is running."""

from __future__ import annotations

import functools
import glob
import os
import sys
import tempfile
import threading
from types import FrameType
from typing import Any, Dict, Iterator

Place = Dict[str, Any]

PROBE_FOLDER = os.path.dirname(os.path.abspath(__file__))
_SYSTEM_FOLDERS = ("/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr", "/var/cache")
_CACHE_VARIABLES = (
    "HF_HOME",
    "ROCM_PATH",
    "TORCH_HOME",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "XDG_CACHE_HOME",
)
_project_folders: list[str] = []


def set_project_folders(folders: list[str]) -> None:
    _project_folders[:] = folders


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def in_project(path: str) -> bool:
    return any(is_within(path, folder) for folder in _project_folders)


@functools.lru_cache(maxsize=None)
def is_user_file(path: str) -> bool:
    """The longest matching prefix decides, so a project may live in /usr/src and hold its own venv."""
    if not os.path.isabs(path) or any(part in path for part in ("/site-packages/", "/dist-packages/")):
        return False
    matches = [(len(prefix), mine) for prefix, mine in _prefixes() if (path + "/").startswith(prefix)]
    return max(matches, default=(0, True))[1]


@functools.lru_cache(maxsize=None)
def _prefixes() -> list[tuple[str, bool]]:
    installs = [entry for entry in sys.path if glob.glob(os.path.join(glob.escape(entry), "*.dist-info"))]
    caches = [os.environ[name] for name in _CACHE_VARIABLES if os.environ.get(name)]
    folders = [*_SYSTEM_FOLDERS, *installs, *caches, PROBE_FOLDER, sys.prefix, sys.base_prefix]
    folders += filter(None, (os.path.dirname(os.__file__), sys.pycache_prefix))
    starts = [os.path.expanduser("~/."), "/opt/rocm", "/opt/amdgpu", f"{tempfile.gettempdir()}/torchinductor_"]
    return [
        *((folder.rstrip("/") + "/", False) for folder in folders),
        *((start, False) for start in starts),
        *((folder.rstrip("/") + "/", True) for folder in _project_folders),
    ]


def frames(frame: FrameType | None = None) -> Iterator[FrameType]:
    """The stack from the inside out, without the probe's own frames."""
    frame = frame or sys._getframe()
    while frame is not None:
        if not frame.f_code.co_filename.startswith(PROBE_FOLDER):
            yield frame
        frame = frame.f_back


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def calling_package() -> str:
    return next(map(package_of, frames()), "")


def script_place() -> Place | None:
    """The innermost line of the user's code. A library's thread takes the line that the main thread waits on."""
    main = threading.main_thread().ident
    for start in (None, sys._current_frames().get(main or 0)):
        for frame in frames(start):
            if is_user_file(frame.f_code.co_filename):
                return {"file": frame.f_code.co_filename, "line": frame.f_lineno}
    return None


def library_caller() -> str:
    """The nearest function outside torch, or empty if that is the user's own."""
    for frame in frames():
        if package_of(frame) != "torch":
            mine = is_user_file(frame.f_code.co_filename)
            return "" if mine else f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"
    return ""
