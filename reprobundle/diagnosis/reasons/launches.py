"""Reasons that are about a Triton launch."""

import dataclasses
from dataclasses import dataclass

from reprobundle.bundle.model.audit import LaunchFault
from reprobundle.bundle.model.verdict import Cause
from reprobundle.diagnosis.comparing.results import Comparison
from reprobundle.diagnosis.reasons.base import Reason
from reprobundle.diagnosis.reasons.defects import WrongKernel


@dataclass(frozen=True, kw_only=True)
class WrongLaunch(WrongKernel):
    """`call.reason` names a fault in the kernel's source. Without one, the GPU does not do what the source says."""

    launch: LaunchFault


@dataclass(frozen=True, kw_only=True)
class VaryingLaunch(Reason):
    """A kernel adds floats atomically, and the results repeat once it is replaced."""

    cause: Cause = "nondeterminism"
    confirmed: bool = True
    spread: Comparison


def with_launch(reason: WrongKernel) -> WrongKernel:
    """The same reason, with what is known of its launch if it is about one."""
    if reason.call.launch is None:
        return reason
    shared = {field.name: getattr(reason, field.name) for field in dataclasses.fields(WrongKernel)}
    return WrongLaunch(**shared, launch=reason.call.launch)
