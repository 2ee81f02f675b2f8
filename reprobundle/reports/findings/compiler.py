"""Sentences about torch.compile."""

from reprobundle.bundle.model.compiler import Miscompile, Stage
from reprobundle.diagnosis.reasons import compiler
from reprobundle.diagnosis.runs.setup import Setup
from reprobundle.probe.compiling.settings import LINES
from reprobundle.reports.findings.caveats import note_on
from reprobundle.reports.findings.phrases import Figures, Text, describe_difference, finite, name, text_of
from reprobundle.text import count, listing

_MODES = ("in eager mode", "when compiled")
_LISTED = 6
_STAGES: dict[Stage | None, str] = {
    "aot_autograd": "AOTAutograd",
    "decompositions": "Inductor's decompositions or partitioner",
    "inductor": "Inductor",
}
_EARLIER_STAGES: dict[Stage | None, str] = {
    "decompositions": " The backend aot_eager gets the graph right.",
    "inductor": " The backends aot_eager and aot_eager_decomp_partition do not get the graph wrong.",
}
_WITHOUT_COMPILE = "Until it is fixed, run without torch.compile."
_CLAIM = (
    "No code was compiled here, so the graph, the operator and the stage are the reporter's claim. "
    "The recorded results were compared again."
)


@text_of.register
def _(reason: compiler.WrongCompiler) -> Text:
    return Text(
        f"torch.compile is wrong on the {name(reason.setup)}: {describe_difference(reason.difference, _MODES)}.",
        f"Report it to PyTorch with this bundle. {_WITHOUT_COMPILE}",
        "With torch.compile off the difference is gone, and rounding the operators at random does not bring it about.",
        finite(gap=reason.difference.gap),
    )


@text_of.register
def _(reason: compiler.WrongGraph) -> Text:
    found, fault = reason.miscompile, reason.fault
    stage = _STAGES.get(found.stage, f"the backend {found.backend}")
    element = f"element {fault.index}" if fault.index else "it"
    summary = (
        f"torch.compile gets {reason.operator} wrong on the {reason.call.device.upper()}, in {_graph(found)}. "
        f"The fault is in {stage}{', with dynamic shapes' * found.dynamic}.{_in_library(found)} "
        f"{_output(fault.output)} is wrong in {fault.wrong_elements:,} of {count(fault.elements, 'element')}: "
        f"{element} is {fault.actual}, and the reference gives {fault.expected}."
    )
    owner = "the backend's authors" if found.stage == "backend" else "PyTorch"
    advice = _WITHOUT_COMPILE
    if reason.cure:
        advice = f"Until it is fixed, put this line at the top of the script: {LINES[reason.cure.target]}"
    figures: Figures = {
        **_figures(found),
        "steps": found.steps,
        "wrong_elements": fault.wrong_elements,
        "elements": fault.elements,
        "expected": fault.expected,
        "actual": fault.actual,
        **({"times_bound": fault.times_bound} if fault.times_bound else {}),
        **({"setting": found.setting} if found.setting else {}),
        **(finite(gap=reason.difference.gap) if reason.difference else {}),
    }
    return Text(summary, f"Report it to {owner} with this bundle. {advice}", _proof_of_graph(reason), figures)


def _proof_of_graph(reason: compiler.WrongGraph) -> str:
    found, times = reason.miscompile, reason.fault.times_bound
    size = f"{times:,.{0 if times >= 10 else 1}f} times what rounding allows" if times else "beyond any rounding"
    steps = f"{count(found.steps, 'step')} ({listing(list(found.operators), _LISTED)})"
    sentences = [
        f"The reference is the same graph in eager mode{' and float64' * found.in_float64}, on the same inputs.",
        f"The error is {size}.",
        f"Cut down to {steps}, the graph is still wrong.{_EARLIER_STAGES.get(found.stage, '')}",
    ]
    if not found.is_smallest:
        sentences.append("There was no time to cut it further, so the fault may lie in another of these operators.")
    if reason.difference:
        sentences.append(f"In the script, {describe_difference(reason.difference, _MODES)}.")
    else:
        sentences.append("The script's results agree with eager mode's all the same.")
    if reason.cure and reason.cure.target == found.setting:
        sentences.append(f"With {found.setting} changed, every graph is right.")
    elif reason.cure:
        sentences.append(f"With the backend {reason.cure.target}, the results are those of eager mode.")
    return " ".join([*sentences, *_claim(reason.setup)])


@text_of.register
def _(reason: compiler.WrongTrace) -> Text:
    found = reason.call.miscompile if reason.call else None
    summary = (
        f"torch.compile {f'gets {reason.operator}' if found else 'is'} wrong on the {name(reason.setup)}: "
        f"{describe_difference(reason.difference, _MODES)}. The fault is in Dynamo."
    )
    proof = [
        "The results differ even with the backend eager, which runs Dynamo's graphs as they are. With torch.compile "
        "off the difference is gone, and rounding the operators at random does not bring it about."
    ]
    if found:
        summary += _in_library(found)
        if found.is_reused:
            summary += f" It reuses graph {found.graph} from an earlier call, so a guard is probably missing."
        proof += [f"In graph {found.graph}, this operator gives the first value that eager mode never computes."]
        proof += _claim(reason.setup)
    figures = {**(_figures(found) if found else {"stage": "dynamo"}), **finite(gap=reason.difference.gap)}
    return Text(summary, f"Report it to PyTorch with this bundle. {_WITHOUT_COMPILE}", " ".join(proof), figures)


@text_of.register
def _(reason: compiler.UnprovedGraph) -> Text:
    assert reason.seen.miscompile
    graph, device = _graph(reason.seen.miscompile), reason.seen.device.upper()
    if reason.is_claim:
        return Text(
            f"The reporter's audit found that torch.compile gets {reason.operator} wrong on the {device}, in {graph}.",
            "Replay on the same kind of device, with a torch like the reporter's.",
            "This is the reporter's claim. No code was compiled here, and the recorded results do not show the fault.",
        )
    return Text(
        f"On the {device}, {graph} of torch.compile is further from eager mode than rounding allows.",
        "Print what this graph computes, and capture again.",
        "The fault did not show when the graph was compiled by itself, and the script's results do not prove it.",
    )


@text_of.register
def _(reason: compiler.OtherDraws) -> Text:
    return Text(
        f"Compiled code with random draws gives other results: {describe_difference(reason.difference, _MODES)}.",
        "Turn dropout and sampling off, and capture again.",
        "No graph was found wrong without its draws. With eager mode's generator the results still differ, as they do "
        "when compiled code draws in another order or layout. The draws themselves could not be checked.",
    )


@text_of.register
def _(reason: compiler.SoundGraphs) -> Text:
    return Text(
        "Compiled code rounds differently from eager code.",
        "Not a bug. Compare with a tolerance.",
        f"Every call of a compiled graph is within its bound ({count(reason.calls, 'call')}). "
        "With Dynamo alone, the results are those of eager mode.",
    )


@note_on.register
def _(caveat: compiler.GraphsJudged) -> str:
    sentences = [f"Compiled graphs were held against eager mode, and are right in {count(caveat.right, 'call')}."]
    if caveat.draws:
        sentences.append("Those that draw random numbers were judged once, without their draws.")
    if caveat.unjudged:
        calls = count(sum(call.hits for call in caveat.unjudged), "call")
        reasons = listing(list(dict.fromkeys(call.detail for call in caveat.unjudged)), _LISTED)
        sentences.append(f"Not judged: {calls} ({reasons}).")
    return " ".join(sentences)


def _graph(found: Miscompile) -> str:
    return f"{'the backward pass of ' * found.backward}graph {found.graph}"


def _in_library(found: Miscompile) -> str:
    return f" The operator is called at {found.library_line}." if found.library_line else ""


def _output(output: str) -> str:
    """A position, the name of an input that the graph changes, or words for a gradient."""
    if output.isdigit():
        return f"Output {output}"
    return f"The input {output}, which the graph changes," if output.isidentifier() else f"The {output}"


def _figures(found: Miscompile) -> Figures:
    return {"graph": found.graph, "stage": found.stage or "", "operators": ", ".join(found.operators)}


def _claim(setup: Setup) -> list[str]:
    return [] if setup.store.can_execute(setup.device) else [_CLAIM]


@text_of.register
def _(reason: compiler.OpenInCompiledCode) -> Text:
    return Text(
        f"The blocks of the mask that {reason.operator} gets disagree with its mask_mod. "
        "Compiled code obeys the blocks, and eager mode ignores them.",
        "Not a bug. Give the BlockMask a mask_mod that masks all that its blocks leave out.",
        "With that call replaced by a reference that obeys the blocks, eager mode agrees with the compiled code.",
    )
