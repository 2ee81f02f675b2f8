"""In the first run, keep what the script reads before it can change it, and note what else it touches."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys
import tempfile
from typing import Any

from . import access
from .log import Log
from .places import frames, in_project, is_user_file, is_within, package_of

# A larger file is copied only if the script is about to change it.
COPY_AT_ONCE = 64_000_000


class InputKeeper:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._reported: set[tuple[str, str]] = set()
        self._written: set[str] = set()
        self._temporary: list[str] = []
        self._uncopied: set[str] = set()

    def install(self, include: list[str]) -> None:
        for given in include:
            inside = [os.path.join(folder, name) for folder, _, names in os.walk(given) for name in names]
            for path in [path for path in inside if "/__pycache__/" not in path] or [given]:
                self._on_read(os.path.abspath(path), not os.path.isabs(given))
        for entry in filter(is_user_file, map(os.path.abspath, sys.path)):
            self._once("import_folder", entry)
        access.watch(self._on_access)
        sys.addaudithook(self._on_event)

    def keep_loaded_modules(self) -> None:
        """Extension modules are loaded natively, and nothing else shows them."""
        for name, module in list(sys.modules.items()):
            path = vars(module).get("__file__") if hasattr(module, "__dict__") else None
            if isinstance(path, str) and os.path.isabs(path):
                self._on_access("read", path)
                self._once("imported", name.partition(".")[0])

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "import":
            self._once("imported", args[0].partition(".")[0])
        elif event in ("tempfile.mkstemp", "tempfile.mkdtemp"):
            self._temporary.append(os.path.abspath(os.fsdecode(args[0])))
        elif event == "socket.connect" and isinstance(args[1], tuple):
            # Hub files are recorded by commit, and later runs take them from the cache.
            from_hub = any(package_of(frame) in ("huggingface_hub", "transformers") for frame in frames())
            if not from_hub:
                self._once("connected", "")

    def _on_access(self, action: str, given: str) -> None:
        path = os.path.abspath(given)
        if "/__pycache__" in path:
            if action != "read" or not path.endswith(".pyc") or path.count(".", path.rindex("/")) != 2:
                return
            path = importlib.util.source_from_cache(path)
        if "/models--" in path and "/snapshots/" in path:
            if action == "read" and os.path.exists(path) and not os.path.isdir(path):
                self._once("hub_file", path)
        elif not is_user_file(path):
            if action == "read" and "/hub/checkpoints/" in path:
                self._once("cached_download", os.path.basename(path))
        elif "/models--" not in path and not self._is_temporary(path):
            getattr(self, f"_on_{action}")(path, not os.path.isabs(given))

    def _is_temporary(self, path: str) -> bool:
        return any(is_within(path, made) for made in self._temporary)

    def _is_output(self, path: str) -> bool:
        while path != "/":
            if path in self._written:
                return True
            path = os.path.dirname(path)
        return False

    def _on_read(self, path: str, relative: bool) -> None:
        if self._is_output(path) or not os.path.isfile(path) or not os.access(path, os.R_OK):
            return
        if (f"read {relative}", path) not in self._reported:
            self._reported.add((f"read {relative}", path))
            small = os.path.getsize(path) <= COPY_AT_ONCE
            if not small:
                self._uncopied.add(path)
            self._log.emit("read", path=path, relative=relative, copy=self._copy(path) if small else None)

    def _on_write(self, path: str, relative: bool) -> None:
        for pending in [pending for pending in self._uncopied if is_within(pending, path)]:
            self._uncopied.remove(pending)
            self._log.emit("read", path=pending, relative=False, copy=self._copy(pending))
        if not self._is_output(path):
            self._written.add(path)
            self._log.emit("wrote", path=path, relative=relative, in_project=in_project(path))

    def _on_list(self, path: str, relative: bool) -> None:
        if os.path.isdir(path) and not self._is_output(path) and (relative or in_project(path)):
            self._once("listed", path)

    def _copy(self, path: str) -> str:
        folder = tempfile.mkdtemp(dir=self._log.folder)
        return shutil.copyfile(path, os.path.join(folder, "input"))

    def _once(self, event: str, name: str) -> None:
        if (event, name) not in self._reported:
            self._reported.add((event, name))
            self._log.emit("noted", what=event, name=name)


def protect(folders: list[str], scratch: str) -> None:
    """Later runs work on a copy. Stop one that reaches back into the reporter's folder by an absolute path."""

    def refuse(action: str, given: str) -> None:
        path = os.path.abspath(given)
        if action != "write" or not is_user_file(path) or is_within(path, scratch):
            return
        if any(is_within(path, folder) for folder in folders):
            raise PermissionError(f"reprobundle does not let a repeated run write to {path}; use a relative path")

    access.watch(refuse)
