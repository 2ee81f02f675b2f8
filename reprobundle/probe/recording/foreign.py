"""Notice what can run GPU kernels that no dispatch mode sees. Without a reference, nothing vouches for those."""

from __future__ import annotations

import contextlib
import functools
import mmap
import os
import re
from dataclasses import dataclass
from typing import Any

from ..base.access import file_events_off
from ..base.log import Log

# Native code that launches kernels imports a function with such a name. The names come near the start of its file.
_LAUNCH, _BYTES_OF_NAMES = b"LaunchKernel", 16 << 20
_IN_PACKAGE = re.compile(r"/(?:site|dist)-packages/([^/.]+)")
# What torch and Triton launch is seen, and so are the operators that torch's sister projects register.
_SEEN_PACKAGES = re.compile(r"torch(vision|audio)?|(pytorch_)?triton|nvidia|cuda|cusparselt|_rocm_sdk_\w+")
_SEEN_FILES = re.compile(
    r"lib(torch|c10|cu|nv|nccl|hip|amdhip|hsa|roc|rccl|MIOpen|aotriton|magma)[^/]*|(cuda|hip)_utils[^/]*"
    r"|__triton_launcher[^/]*"
)


@dataclass
class Extensions:
    """What the audit of holders has made of such kernels. A holder that it could not judge is noted by its name."""

    are_watched: bool = False  # every tensor is checked for changes that no operator made
    were_judged: bool = False
    # Outside any holder: a pointer was taken or unset memory was read, and a tensor changed.
    may_work_unjudged: bool = False
    worked_unjudged: bool = False

    def left_open(self, libraries: list[str]) -> list[str]:
        if self.are_watched and self.were_judged and not self.may_work_unjudged:
            return []
        return libraries or ["native code"] * self.worked_unjudged


extensions = Extensions()


def install(log: Log) -> None:
    def loaded(final: bool) -> dict[str, Any] | None:
        names = loaded_owners()
        return None if names is None else {"names": extensions.left_open(names)}

    log.add_total("foreign", loaded)


def loaded_owners() -> list[str] | None:
    """The loaded libraries that can launch kernels. None on a system that does not list them."""
    with file_events_off, contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as maps:
        libraries = {line.split(maxsplit=5)[-1].strip() for line in maps if ".so" in line}
        return sorted(set(filter(None, map(_owner_of_kernels, libraries))))
    return None


@functools.lru_cache(maxsize=None)
def _owner_of_kernels(path: str) -> str | None:
    package, name = _IN_PACKAGE.search(path), os.path.basename(path)
    if _SEEN_PACKAGES.fullmatch(package[1]) if package else _SEEN_FILES.fullmatch(name):
        return None
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if content.find(_LAUNCH, 0, _BYTES_OF_NAMES) >= 0:
            return package[1] if package else name
    return None
