"""Scratch copies of the compile and tuning caches, so that later runs start warm and leave the user's alone."""

import getpass
import os
import re
import shutil
import threading
from contextlib import suppress
from pathlib import Path

from reprobundle.jobs import tuning
from reprobundle.jobs.scratch import copy_folder

# A larger cache takes longer to copy than to fill again with one script's kernels.
_MOST_BYTES, _MOST_FILES = 256_000_000, 10_000
MIOPEN_DATABASE, _INDUCTOR = "MIOPEN_USER_DB_PATH", "TORCHINDUCTOR_CACHE_DIR"


class Caches:
    """The copies lie in `folder`, and are made when the first run needs them. With `warm` off they start empty.

    Inductor's is often the largest by far, and is of use only to a script that `compiles`.
    """

    def __init__(self, folder: Path, warm: bool = True, compiles: bool = True) -> None:
        self.folder = folder
        self._warm = warm
        self._compiles = compiles
        self._shared: dict[str, str] = {}
        self._lock = threading.Lock()

    def variables(self, own_tuning: Path | None) -> dict[str, str]:
        """An altered run may tune among fewer kernels, so it keeps its choices to itself, in `own_tuning`."""
        with self._lock:
            if not self._shared:
                compiled = {name: self._copy(name, usual, self.folder) for name, usual in compile_caches().items()}
                self._shared = {**compiled, **self._tuning(self.folder)}
        return {**self._shared, **(self._tuning(own_tuning) if own_tuning else {})}

    def places(self) -> dict[str, str]:
        """The variables of a run that is not altered, before anything has been copied."""
        places = {name: self.folder / name for name in (*compile_caches(), MIOPEN_DATABASE)}
        tuned = self.folder / tuning.FILE_VARIABLE / tuning.file_named_by(os.environ).name
        return {name: str(place) for name, place in {**places, tuning.FILE_VARIABLE: tuned}.items()}

    def _tuning(self, into: Path) -> dict[str, str]:
        database = self._copy(MIOPEN_DATABASE, Path.home() / ".config/miopen", into)
        given, folder = tuning.file_named_by(os.environ), into / tuning.FILE_VARIABLE
        folder.mkdir(exist_ok=True)
        for file in tuning.files_by_gpu(given).values() if self._warm else ():
            with suppress(OSError):
                shutil.copyfile(file, folder / file.name)
        return {MIOPEN_DATABASE: database, tuning.FILE_VARIABLE: str(folder / given.name)}

    def _copy(self, variable: str, usual: Path | None, into: Path) -> str:
        source, target = Path(os.environ[variable]) if os.environ.get(variable) else usual, into / variable
        try:
            if self._warm and source and (self._compiles or variable != _INDUCTOR) and _is_small(source):
                copy_folder(source, target)
        except OSError:  # there is none, or another program is changing it. Half a cache is worse than none.
            shutil.rmtree(target, ignore_errors=True)
        target.mkdir(parents=True, exist_ok=True)
        return str(target)


def compile_caches() -> dict[str, Path | None]:
    """Each variable, and where that cache lies when it is not set."""
    home = Path.home()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    # MIOpen adds a folder for its version to the usual place, but not to one that is given.
    miopen = list(home.glob(".cache/miopen/*"))
    return {
        "AMD_COMGR_CACHE_DIR": cache / "comgr",
        "CUDA_CACHE_PATH": home / ".nv/ComputeCache",
        "MIOPEN_CUSTOM_CACHE_DIR": miopen[0] if len(miopen) == 1 else None,
        "PYTORCH_KERNEL_CACHE_PATH": cache / "torch/kernels",
        "TORCH_EXTENSIONS_DIR": None,  # ninja builds again in any other folder
        _INDUCTOR: _inductor_cache(),
        "TRITON_CACHE_DIR": Path(os.environ.get("TRITON_HOME") or home) / ".triton/cache",
    }


def _inductor_cache() -> Path | None:
    with suppress(KeyError, OSError):  # a container's user may have no name
        name = re.sub(r'[\\/:*?"<>|]', "_", getpass.getuser())
        return Path(os.environ.get("TMPDIR") or "/tmp", f"torchinductor_{name}")
    return None


def _is_small(folder: Path) -> bool:
    size = files = 0
    for parent, _, names in os.walk(folder):
        files += len(names)
        size += sum(os.path.getsize(os.path.join(parent, name)) for name in names)
        if size > _MOST_BYTES or files > _MOST_FILES:
            return False
    return True
