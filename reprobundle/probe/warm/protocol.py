"""What the command line and a warm process say to each other.

Each message on the control socket is a JSON object, with `statement`, an opening import, `late`, a later one, or
`run`. A run comes with three descriptors: its two output streams, and a socket on which STARTED and then its exit
status come back. Shutting that socket ends the run.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

LONGEST_MESSAGE = 1 << 16
REQUEST = "request.json"
STARTED = "started"
# Sent in place of an exit status, for a run that would have differed from a cold one. After RETREATED, the warm process
# has given up its last import, and the run may be tried again. After OTHER_VARIABLES, it may be tried with a warm
# process that has the run's own variables, since an import has read one in which they differ.
UNFIT, RETREATED, OTHER_VARIABLES = REFUSALS = "unfit", "retreated", "other-variables"
# A first run lists these in the folder that it shares with the survey, one to a line.
LATE_IMPORTS_FILE = "late-imports"
# A warm process leaves this file beside its plan if an import has found a GPU, as none does in a run on the CPU.
SAW_GPU = "saw-gpu"


class LateImport(NamedTuple):
    module: str
    is_pristine: bool  # the script had not yet touched a generator, or changed torch's default dtype or device


@dataclass(frozen=True)
class Request:
    """It lies in the run's scratch folder."""

    plan_file: str
    cwd: str
    variables: dict[str, str]
    python_path: list[str]
    may_end_quickly: bool
