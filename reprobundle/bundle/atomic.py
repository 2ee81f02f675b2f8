"""Replace a file in one step, so that a full disk or a kill leaves the older one whole."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

_PARTIAL = ".reprobundle-{}.partial"


@dataclass(frozen=True)
class Draft:
    file: IO[bytes]
    path: Path

    def flush(self) -> None:
        """A full disk may show only now."""
        self.file.flush()
        os.fsync(self.file.fileno())

    def publish(self, name: str) -> None:
        self.flush()
        self.path.replace(self.path.with_name(name))


@contextmanager
def draft_in(folder: Path) -> Iterator[Draft]:
    """A hidden file that is deleted unless it is published. Its lock tells it from one that a kill left behind."""
    for stale in folder.glob(_PARTIAL.format("*")):
        with suppress(OSError), stale.open("rb+") as other:
            fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if stale.stat().st_size:  # an empty one may be about to be locked
                stale.unlink()
    path = folder / _PARTIAL.format(secrets.token_hex(8))
    try:
        with path.open("xb") as file:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
            yield Draft(file, path)
    finally:
        path.unlink(missing_ok=True)
