"""Make a later run's copy of the files stand in for the reporter's, by whatever path the script names them."""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib.machinery
import importlib.util
import io
import os
import re
import sys
import tempfile
from typing import Any, Iterator

from . import access
from .access import is_path, with_argument
from .aliases import digest
from .hooks import Function, after_import, wrap, wrap_builtin
from .places import is_user_file, is_within, lineage, not_the_users
from .plan import Plan

_TAKE_ONE_PATH = (
    *("access", "chdir", "chmod", "chown", "getxattr", "listxattr", "lstat", "mkdir", "mkfifo", "open"),
    *("readlink", "remove", "rmdir", "setxattr", "stat", "statvfs", "truncate", "unlink", "utime"),
)
_TAKE_TWO_PATHS = ("link", "rename", "replace", "symlink")
# Their callers pass the result to native code of all sorts.
_GIVE_A_PATH = {
    "transformers.utils.hub": "cached_file",
    "huggingface_hub.file_download": "hf_hub_download",
    "huggingface_hub._snapshot_download": "snapshot_download",
}
_IN_A_REPOSITORY = re.compile(r".*?/(models--[^/]+)(.*)")


def make_stand_ins(plan: Plan) -> None:
    """A file that was seen but not read is empty here. Its date tells it from one that the script has written."""
    for name in plan.unread:
        path = os.path.join(plan.root, name)
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            open(path, "x").close()
            os.utime(path, (0, 0))


class Relocator:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._root = plan.root
        self._scratch = (plan.root, plan.out, tempfile.gettempdir())
        self._home = os.path.expanduser("~").rstrip("/")
        self._hub_cache = os.environ.get("HF_HUB_CACHE")
        self._repositories = {os.path.basename(folder): folder for folder in plan.hub_repositories}
        self._unread = {os.path.join(plan.root, name): size for name, size in plan.unread.items()}
        self._lstat = os.lstat
        self._moved = functools.lru_cache(maxsize=1 << 16)(self._locate)

    def install(self) -> None:
        first, second = with_argument(self.move, 0, "src"), with_argument(self.move, 1, "dst")
        access.watch(self._guard, self.move)
        if self._unread:
            wrap_builtin(os, "stat", self._with_true_size)
        for name in _TAKE_ONE_PATH:
            wrap_builtin(os, name, with_argument(self.move, 0, "path"))
        for name in _TAKE_TWO_PATHS:
            wrap_builtin(os, name, lambda original, *a, **k: first(functools.partial(second, original), *a, **k))
        wrap_builtin(os, "listdir", self._listdir)
        wrap_builtin(os, "scandir", self._scandir)
        wrap_builtin(builtins, "open", with_argument(self.move, 0, "file"))
        wrap_builtin(io, "open_code", with_argument(self.move, 0, "path"))
        # These would look at the folders above a moved one, or keep the plain functions as defaults.
        wrap(os, "makedirs", with_argument(self.move, 0, "name"))
        wrap(tempfile, "NamedTemporaryFile", with_argument(self.move, 6, "dir"))
        for module, name in _GIVE_A_PATH.items():
            after_import(module, functools.partial(wrap, name=name, around=self._with_moved_result))

        wrap(importlib.util, "spec_from_file_location", with_argument(self.move, 1, "location"))
        sys.path_hooks.insert(0, self._finder)
        for entry in [entry for entry in sys.path_importer_cache if self.move(entry) is not entry]:
            del sys.path_importer_cache[entry]

    def move(self, given: Any) -> Any:
        if not is_path(given) or not os.fspath(given):
            return given
        text = os.fsdecode(given)
        moved = self._moved(text if text.startswith("/") else os.path.join(os.getcwd(), text))
        if moved is None:
            return given
        return os.fsencode(moved) if isinstance(os.fspath(given), bytes) else moved

    def _locate(self, given: str) -> str | None:
        path = os.path.normpath(given)
        found = _IN_A_REPOSITORY.fullmatch(path)
        repository = found and self._repository(found[1])
        if found and repository:  # in whichever cache the script asked for, with `cache_dir=` or HF_HOME
            return None if is_within(path, repository) else repository + found[2]
        inside = is_within(path, self._root)
        if not inside and self._is_scratch(path):
            return None
        for folder in lineage(path):
            if len(folder) < (len(self._root) if inside else not_the_users(path)):
                break
            for spelling in self._spellings(folder, inside):
                stored = self._plan.aliases.get(digest(spelling))
                if stored is not None:
                    moved = os.path.normpath(os.path.join(self._root, stored)) + path[len(folder) :]
                    return moved + "/" * given.endswith("/")
        return None

    def _spellings(self, folder: str, inside: bool) -> list[str]:
        if inside:
            return ["." + folder[len(self._root) :]]
        at_home = self._home and is_within(folder, self._home)
        return [folder, "~" + folder[len(self._home) :]] if at_home else [folder]

    def _repository(self, name: str) -> str | None:
        if name not in self._repositories and self._hub_cache:
            with contextlib.suppress(OSError):
                self._lstat(os.path.join(self._hub_cache, name))
                return os.path.join(self._hub_cache, name)
        return self._repositories.get(name)

    def _with_moved_result(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        return self.move(original(*args, **kwargs))

    def _finder(self, entry: str) -> Any:
        moved = self.move(entry)
        if moved is entry:
            raise ImportError
        return importlib.machinery.PathFinder._path_hooks(moved)  # type: ignore[attr-defined]

    def _guard(self, action: str, given: str) -> None:
        path = os.path.abspath(given)
        if "/models--" in path or "/__pycache__" in path:
            return
        if action == "read" and self._is_stand_in(path):
            name = os.path.relpath(path, self._root)
            raise FileNotFoundError(f"the bundle lacks the content of {name}, which the first run did not read")
        if action == "write" and path in self._unread:
            with contextlib.suppress(OSError):
                os.utime(path)
        if action == "write" and self._plan.protect and is_user_file(path) and not self._is_scratch(path):
            raise PermissionError(f"reprobundle does not let a repeated run write to {path}")

    def _is_scratch(self, path: str) -> bool:
        return any(is_within(path, folder) for folder in self._scratch)

    def _is_stand_in(self, path: str) -> bool:
        with contextlib.suppress(OSError):
            return bool(self._unread.get(path)) and self._lstat(path).st_mtime == 0
        return False

    def _with_true_size(self, original: Function, path: Any, *args: Any, **kwargs: Any) -> Any:
        status = original(path, *args, **kwargs)
        if status.st_mtime or not is_path(path):
            return status
        kind, (fields, more) = status.__reduce__()
        size = self._unread.get(os.path.abspath(os.fsdecode(path)), status.st_size)
        return kind((*fields[:6], size, *fields[7:]), more)

    def _in_recorded_order(self, folder: Any, entries: list[Any], name_of: Function) -> list[Any]:
        """Each file system lists in an order of its own, and scripts forget to sort."""
        if not is_path(folder) or not is_within(os.path.abspath(os.fsdecode(folder)), self._root):
            return entries
        recorded = self._plan.listings.get(os.path.relpath(os.fsdecode(folder), self._root), [])
        rank = {name: position for position, name in enumerate(recorded)}
        return sorted(entries, key=lambda entry: (rank.get(os.fsdecode(name_of(entry)), len(rank)), name_of(entry)))

    def _listdir(self, original: Function, path: Any = None) -> list[Any]:
        moved = self.move("." if path is None else path)
        return self._in_recorded_order(moved, original(moved), lambda name: name)

    def _scandir(self, original: Function, path: Any = None) -> _Scan:
        given = "." if path is None else path
        moved = self.move(given)
        with original(moved) as scan:
            entries = [entry if moved is given else _Entry(entry, given) for entry in scan]
        return _Scan(iter(self._in_recorded_order(moved, entries, lambda entry: entry.name)))


class _Entry:
    """An os.DirEntry under the path that the script gave."""

    def __init__(self, entry: Any, folder: Any) -> None:
        self._entry = entry
        self.path = os.path.join(folder, entry.name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> Any:
        return self.path


class _Scan(contextlib.AbstractContextManager):  # type: ignore[type-arg]
    def __init__(self, entries: Iterator[Any]) -> None:
        self._entries = entries

    def __iter__(self) -> _Scan:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __exit__(self, *_: object) -> None:
        """The folder is closed already."""

    close = __exit__
