"""Which of the switches that have settled real reports are worth trying on an operator."""

from collections.abc import Mapping

from reprobundle.bundle.model.runs import Change
from reprobundle.diagnosis.switches.project_tables import AMD_TRITON_PASSES
from reprobundle.diagnosis.switches.torch_table import without_expandable_segments
from reprobundle.jobs import tuning
from reprobundle.probe.base.booleans import state_of
from reprobundle.probe.base.operator_names import is_launch
from reprobundle.probe.base.switches import MATMUL, WORKAROUNDS

# These send an operator to other kernels than the ones that the switches choose among.
_OPT_INS = {tuning.SWITCH_VARIABLE: MATMUL, "TORCH_ROCM_FA_PREFER_CK": ("attention",)}


def switches_for(operator: str, backend: str, variables: Mapping[str, str]) -> list[Change]:
    if is_launch(operator):
        return [Change("variable", each) for each in AMD_TRITON_PASSES] if backend == "rocm" else []
    named = [
        Change("switch", name)
        for name, workaround in WORKAROUNDS.items()
        if backend in workaround.backends and any(fragment in operator for fragment in workaround.operators)
    ]
    undone = [
        Change("variable", f"{name}=0")
        for name, fragments in _OPT_INS.items()
        if state_of(variables.get(name, "")) and any(fragment in operator for fragment in fragments)
    ]
    return named if backend == "cpu" else [*undone, *named, *without_expandable_segments(variables)]
