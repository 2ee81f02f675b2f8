"""The reason that blames a Triton launch."""

import dataclasses
from dataclasses import dataclass

from reprobundle.bundle.model.audit import LaunchFault
from reprobundle.diagnosis.reasons.defects import WrongKernel


@dataclass(frozen=True, kw_only=True)
class WrongLaunch(WrongKernel):
    """`call.reason` names a fault in the kernel's source. Without one, the GPU does not do what the source says."""

    launch: LaunchFault


def with_launch(reason: WrongKernel) -> WrongKernel:
    """The same reason, with what is known of its launch if it is about one."""
    if reason.call.launch is None:
        return reason
    shared = {field.name: getattr(reason, field.name) for field in dataclasses.fields(WrongKernel)}
    return WrongLaunch(**shared, launch=reason.call.launch)
