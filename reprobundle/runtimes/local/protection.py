"""Which way of keeping a run from the user's files works on this machine."""

import functools
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence

from reprobundle.errors import BadInputError
from reprobundle.jobs.scratch import scratch_folder
from reprobundle.resources import PROBE

VARIABLE = "REPROBUNDLE_PROTECTION"
_METHODS = ("namespace", "landlock")
_CONFINE = PROBE / "system" / "confine.py"


def method() -> str | None:
    """The best that works here, of those that the user allows."""
    asked = os.environ.get(VARIABLE, "")
    if asked not in ("", "none", *_METHODS):
        raise BadInputError(f"{VARIABLE} is {asked!r}. Set it to namespace, landlock or none, or unset it.")
    return next((each for each in _METHODS if asked in ("", each) and _works(each)), None)


def absence() -> str | None:
    """What to tell the user, if nothing protects their files."""
    if method():
        return None
    cause = (
        f"{VARIABLE} is {os.environ[VARIABLE]}"
        if os.environ.get(VARIABLE)
        else "reprobundle cannot confine a program on Windows"
        if sys.platform == "win32"
        else "this system offers neither Landlock (Linux 5.19 or later) nor a mount namespace"
    )
    return f"nothing stops its child programs and native code from changing your files, because {cause}"


def confined(command: Sequence[str], how: str | None, writable: Sequence[str], large: Iterable[str] = ()) -> list[str]:
    """The first writable folder is the run's own. The `large` files must not be copied into an overlay."""
    if how is None:
        return list(command)
    return [sys.executable, "-I", "-S", str(_CONFINE), how, *writable, "--large", *large, "--", *command]


@functools.cache
def _works(how: str) -> bool:
    """Only trying tells: a distribution or a container may allow the first step and refuse the next."""
    if sys.platform != "linux":
        return False
    with scratch_folder() as folder:
        trial = subprocess.run(confined([], how, [str(folder)]), cwd=folder, capture_output=True)
    return trial.returncode == 0
