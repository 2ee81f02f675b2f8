"""Sentences for a broken stack, a crash and a wrong kernel."""

from reprobundle.bundle.model.audit import Fault, Observation, Reference
from reprobundle.diagnosis.reasons.defects import (
    BrokenEnvironment,
    ClaimedKernel,
    Crash,
    Effect,
    FirstNan,
    Link,
    Machine,
    WrongKernel,
)
from reprobundle.diagnosis.reasons.differences import Cure
from reprobundle.reports.experiments import describe_changes, describe_ending
from reprobundle.reports.findings.phrases import (
    Figures,
    Text,
    describe_cure,
    name,
    text_of,
)
from reprobundle.text import count, listing

_LISTED_RANKS = 8
ON_MACHINE = {
    Machine.ONLY: "",
    Machine.REPORTERS: "On the reporter's machine: ",
    Machine.REPLAYING: "On the replaying machine: ",
}
_LINKS = {
    Link.IMPORT_FAILS: "The script {ending}, and a process that only imports torch fails too.",
    Link.KNOWN_ERROR: "The script {ending}, with the error that this fault produces.",
    Link.SAME_ERROR: "The script {ending}, and a self-test fails with the same error.",
    Link.DIES_ON_USELESS_GPU: "The script {ending}, on a GPU that fails the simplest self-test.",
    Link.KEPT_OFF_THE_GPU: "The script runs on the CPU, and this is why it could not run on the GPU.",
    Link.SAME_OPERATION: "The script goes wrong in {operator}, and the self-test of that operation fails too.",
    Link.USES_USELESS_GPU: "The script uses a GPU that fails the simplest self-test.",
}
_EFFECTS = {
    Effect.CHANGES_RESULTS: "Replacing it changes the script's results.",
    Effect.LEAVES_RESULTS: "Replacing it does not change the script's results.",
    Effect.RESULTS_AGREE: "The script's results agree all the same.",
    Effect.DOES_NOT_REACH_RESULTS: "The fault does not reach the script's results.",
    Effect.DOES_NOT_CURE: "Replacing it does not remove the difference in the script's results.",
}
_SIDES = {"both": "on both devices", "gpu": "on the GPU", "cpu": "on the CPU", None: "on one of the devices"}
# What each reference is called in a summary, and how a proof describes it.
_REFERENCES: dict[Reference, tuple[str, str]] = {
    "float64": ("the reference", "the same call in float64"),
    "interpreter": ("the interpreter", "the same launch, interpreted on the CPU"),
    "cpu_path": ("its CPU path", "its own implementation for the CPU"),
    "cpu_run": ("the CPU's module", "the module that the CPU's run has in the same place, with equal weights"),
}
_NAMESPACES_OF_PYTORCH = ("aten", "prims", "higher_order", "quantized", "quantized_decomposed", "inductor")
_KINDS_OF_KERNEL = {"triton": "kernel", "module": "module", "function": "function"}


@text_of.register
def _(reason: BrokenEnvironment) -> Text:
    proof = [_LINKS[reason.link].format(ending=describe_ending(reason.ending), operator=reason.operator)]
    if reason.self_test:
        proof.append(reason.self_test.summary)
    if reason.machine is Machine.REPORTERS:
        proof.append("A check of the machine cannot be judged again, so this is the reporter's claim.")
    summary = ON_MACHINE[reason.machine] + reason.check.summary
    return Text(summary, reason.check.remedy, " ".join(proof), {"check": reason.check.name})


@text_of.register
def _(reason: Crash) -> Text:
    failure = "hangs" if reason.ending.kind == "timeout" else describe_ending(reason.ending)
    summary = f"The {name(reason.setup)} run {failure} in {reason.operator}, on inputs that the other device accepts."
    if reason.cure is None:
        proof = "The other run finishes, and a run that waits for each operator fails in the same way inside this call."
        return Text(summary, "Report it to PyTorch with this bundle.", proof)
    cure = describe_changes([reason.cure])
    return Text(
        summary,
        f"Report it to PyTorch with this bundle. Until it is fixed, run with {cure}.",
        f"A run that waits for each operator fails inside this call. With {cure}, the failure is gone.",
    )


@text_of.register
def _(reason: WrongKernel) -> Text:
    call, fault = reason.call, reason.fault
    where = "on the CPU in one dtype or layout" if not reason.side and call.device == "cpu" else _SIDES[reason.side]
    reference = _REFERENCES[fault.against][0]
    claim = f"is wrong {where}"
    if reason.side is None and fault.against in ("interpreter", "cpu_path", "cpu_run"):
        claim = f"on the {call.device.upper()} disagrees with {reference}"
    summary = f"{call.operator} {claim}{_what_is_wrong(fault)}, and {reference} gives {fault.expected}."
    if call.comes_and_goes:
        summary += f" The fault comes and goes: it shows in {call.hits:,} of {call.calls:,} calls."
    elif call.hits < call.calls and fault.against == "float64":
        # The other calls need not be right, since the screen misses a fault that the device's wider kernel shares.
        summary += " It is wrong every time on these inputs."
    elif call.hits < call.calls:  # such a call is not always repeated
        summary += f" The fault was found in {call.hits:,} of {call.calls:,} calls."
    if len(reason.ranks) > 1:
        summary += f" The fault shows on ranks {_listed(reason.ranks)}."

    figures: Figures = {
        **figures_of_fault(call, fault),
        "evidence": "none kept" if call.evidence is None else "a slice" if call.evidence.sliced else "the whole call",
        **({"times_bound": fault.times_bound} if fault.times_bound else {}),
    }
    advice = _whom_to_tell(call, fault)
    if reason.workaround:
        figures["workaround"] = workaround = describe_changes([reason.workaround])
        advice += f" Until it is fixed, use {workaround}: the operator then passes the audit."
    if call.detail:
        advice += f" The {_KINDS_OF_KERNEL.get(_namespace(call), 'operator')} is {call.detail}."
    return Text(summary, advice, _proof_of_fault(reason), figures)


def _namespace(call: Observation) -> str:
    return call.operator.partition(".")[0]


def _whom_to_tell(call: Observation, fault: Fault) -> str:
    namespace = _namespace(call)
    if namespace in _NAMESPACES_OF_PYTORCH:
        return "Report it to PyTorch with this bundle."
    work = "the kernels that it launches" if namespace in ("module", "function") else "it"
    advice = f"Send this bundle to whoever wrote {work}, since that code is no part of PyTorch."
    if fault.against == "interpreter":
        return f"{advice} If the kernel's source is right, the fault is in Triton's compiler."
    if fault.against == "cpu_run":
        return f"{advice} Until it is fixed, use the module that the script uses on the CPU."
    return advice


def _listed(ranks: tuple[int, ...]) -> str:
    *others, last = map(str, ranks)
    return listing([*others, last], _LISTED_RANKS) if len(ranks) > _LISTED_RANKS else f"{', '.join(others)} and {last}"


def _what_is_wrong(fault: Fault) -> str:
    if fault.wrong_size:
        return f": its output has a size of {fault.actual}"
    element = f"element {fault.index}" if fault.index else "it"
    return f" in {fault.wrong_elements:,} of {count(fault.elements, 'element')}: {element} is {fault.actual}"


def _proof_of_fault(reason: WrongKernel) -> str:
    times = reason.fault.times_bound
    size = f"{times:,.{0 if times >= 10 else 1}f} times what rounding allows" if times else "beyond any rounding"
    witness = reason.fault.confirmed_by or (reason.borne_out_by and f"the {name(reason.borne_out_by)}'s own result")
    sentences = [
        f"The reference is {_REFERENCES[reason.fault.against][1]}, on the same inputs. The error is {size}.",
        f"The reference agrees with {witness}." if witness else "Nothing independent says which of the two is right.",
    ]
    if reason.effect:
        sentences.append(describe_effect(reason.effect))
    return " ".join(sentences)


def figures_of_fault(call: Observation, fault: Fault) -> Figures:
    return {
        "wrong_elements": fault.wrong_elements,
        "elements": fault.elements,
        "expected": fault.expected,
        "actual": fault.actual,
        "hit_rate": call.hits / max(call.calls, 1),
    }


def describe_effect(effect: Effect | Cure) -> str:
    return describe_cure(effect) if isinstance(effect, Cure) else _EFFECTS[effect]


@text_of.register
def _(reason: ClaimedKernel) -> Text:
    return Text(
        f"The reporter's audit found {reason.operator} wrong on the {reason.call.device.upper()}.",
        "Replay on the same kind of device, or with a torch like the reporter's.",
        f"This is the reporter's claim, and was not checked here: {reason.call.detail}.",
    )


@text_of.register
def _(detail: FirstNan) -> Text:
    summary = f"The run's first NaN comes from {detail.call.operator}, on the {detail.call.device.upper()}."
    return Text(summary, figures={"nan_born_in": detail.call.operator})
