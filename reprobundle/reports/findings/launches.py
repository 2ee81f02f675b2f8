"""Sentences for a Triton launch that is wrong, or that does not repeat."""

from reprobundle.bundle.model.audit import ProgramId
from reprobundle.diagnosis.reasons.launches import VaryingLaunch, WrongLaunch
from reprobundle.reports.findings.defects import describe_effect, figures_of_fault
from reprobundle.reports.findings.phrases import Figures, Text, describe_gap, text_of
from reprobundle.text import count

_SUMMARIES = {
    "stray_load": (
        "{kernel} loads from outside {argument}{line}: program {program} reads at offset {offset:,}, beyond that"
        " tensor's memory. What it finds there reaches {elements} of {output}."
    ),
    "stray_store": (
        "{kernel} stores outside {argument}{line}: program {program} writes at offset {offset:,}, beyond that"
        " tensor's memory, where another tensor may lie."
    ),
    "race": (
        "The programs of {kernel} race on {argument}{line}: program {program} and {other} both use offset {offset:,},"
        " and one of them stores it. Their timing decides {elements} of {output}."
    ),
    "tuning": (
        "{kernel} builds on what is already in its tensors, and the autotuner's trials ran on those same tensors."
        " That changes {elements} of {output}."
    ),
    None: "{kernel} is wrong on the GPU in {elements} of {output}.",
}
_ADVICE = {
    "stray_load": "Correct that load's mask or its offsets, or report it to the kernel's authors with this bundle.",
    "stray_store": "Correct that store's mask or its offsets, or report it to the kernel's authors with this bundle.",
    "race": "Use an atomic, such as tl.atomic_add, or give each program its own elements.",
    "tuning": "Name the tensors that it updates in triton.autotune's reset_to_zero or restore_value.",
    None: (
        "Check any tl.multiple_of, tl.max_contiguous or tl.assume in it, and that it has tl.debug_barrier() between"
        " a store and a load of the same memory. If those are right, report it to Triton with this bundle."
    ),
}
_PROOFS = {
    "stray_load": "Its outputs change when the memory outside that tensor is filled in another way.",
    "stray_store": "The address follows from the kernel's source and its arguments alone.",
    "race": "Its outputs change when its programs run at the same time or in another order.",
    "tuning": "Its outputs change when it starts from the tensors as they were before the trials.",
}


@text_of.register
def _(reason: WrongLaunch) -> Text:
    call, fault, launch = reason.call, reason.fault, reason.launch
    kind = call.reason if call.reason in _PROOFS else None
    summary = _SUMMARIES[kind].format(
        kernel=call.operator,
        argument=launch.argument,
        output=fault.output,
        line=f" at {launch.file}:{launch.line}" if launch.file else "",
        program=_program(launch.program or (0, 0, 0)),
        other=f"program {_program(launch.other_program)}" if launch.other_program else "others",
        offset=launch.offset or 0,
        elements=("at least " if launch.interpreted < launch.programs else "") + count(fault.wrong_elements, "element"),
    )
    if kind != "stray_store" and (fault.times_bound is None or fault.times_bound > 1):
        element = f"Element {fault.index}" if fault.index else "It"
        summary += f" {element} is {fault.actual}, and the reference gives {fault.expected}."
    if call.hits < call.calls:
        summary += f" The fault shows in {call.hits:,} of {call.calls:,} launches."
    figures: Figures = {
        **figures_of_fault(call, fault),
        "argument": launch.argument,
        **({"fault": kind} if kind else {}),
        **({"kernel_line": f"{launch.file}:{launch.line}"} if launch.file else {}),
    }
    return Text(summary, _ADVICE[kind], _proof(reason, kind), figures)


def _program(position: ProgramId) -> str:
    return str(position if position[2] else position[:2] if position[1] else position[0])


def _proof(reason: WrongLaunch, kind: str | None) -> str:
    launch, times = reason.launch, reason.fault.times_bound
    is_whole = launch.interpreted == launch.programs
    share = "" if is_whole else f", for {launch.interpreted:,} of its {launch.programs:,} programs"
    sentences = [f"The kernel was interpreted on the CPU in float64, on copies of the same arguments{share}."]
    if kind:
        sentences.append(_PROOFS[kind])
    else:
        size = f"{times:,.{0 if times >= 10 else 1}f} times what rounding allows" if times else "beyond any rounding"
        sentences.append(f"The error is {size}.")
        sentences += [] if is_whole else ["A race with one of the other programs would look the same."]
    if reason.effect:
        sentences.append(describe_effect(reason.effect))
    return " ".join(sentences)


@text_of.register
def _(reason: VaryingLaunch) -> Text:
    return Text(
        f"The programs of {reason.operator} add to the same totals in another order each time, all within rounding.",
        "Not a bug. For repeatable results, have each program store its own part, and add the parts up afterwards.",
        f"Two runs on the GPU have {describe_gap(reason.spread)}. With that kernel interpreted, repeats are identical"
        " to the last bit.",
    )
