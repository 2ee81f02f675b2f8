"""What the command line and a warm process say to each other.

Each message on the control socket is a JSON object, with either `statement`, an import to make, or `run`. A run comes
with three descriptors: its two output streams, and a socket on which STARTED and then its exit status come back.
Shutting that socket ends the run.
"""

from __future__ import annotations

from dataclasses import dataclass

LONGEST_MESSAGE = 1 << 16
REQUEST = "request.json"
STARTED = "started"
# Sent in place of an exit status, for a run that would have differed from a cold one. After RETREATED, the warm process
# has given up its last import, and the run may be tried again. After OTHER_VARIABLES, it may be tried with a warm
# process that has the run's own variables, since an import has read one in which they differ.
UNFIT, RETREATED, OTHER_VARIABLES = REFUSALS = "unfit", "retreated", "other-variables"
# In the folder that it shares with the survey, a first run lists which of these modules it has loaded. Torch loads them
# by itself, as when an optimizer is made.
LATE_IMPORTS_FILE, LATE_IMPORTS = "late-imports", ("torch._dynamo",)


@dataclass(frozen=True)
class Request:
    """It lies in the run's scratch folder."""

    plan_file: str
    cwd: str
    variables: dict[str, str]
    python_path: list[str]
