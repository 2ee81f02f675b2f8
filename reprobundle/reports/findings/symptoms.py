"""Sentences for a symptom, and for what the search for a setting made of it."""

import contextlib
import math
import shlex
from collections.abc import Sequence

from reprobundle.bundle.model.runs import Change
from reprobundle.diagnosis.comparing.modules import Parting
from reprobundle.diagnosis.comparing.replies import paired_replies
from reprobundle.diagnosis.reasons import symptoms
from reprobundle.diagnosis.reasons.symptoms import Innocent
from reprobundle.diagnosis.runs.setup import Setup
from reprobundle.diagnosis.switches.proof import Counts
from reprobundle.diagnosis.symptoms import Symptom
from reprobundle.probe.base.switches import WORKAROUNDS
from reprobundle.probe.compiling.settings import LINES
from reprobundle.reports.experiments import describe_changes, describe_ending
from reprobundle.reports.findings.caveats import note_on
from reprobundle.reports.findings.phrases import Figures, Text, capitalised, name, text_of
from reprobundle.reports.servers import quoted
from reprobundle.text import count

_COLOURS = {"#000000": "black", "#ffffff": "white"}
_LISTED_SWITCHES = 2
_LISTED_CHANGES = 60
_SHOWN_CHARACTERS = 120
_IN_ENVIRONMENT = "set {} in the environment"
_ON_COMMAND_LINE = "add {} to the script's command line"
_REMOVE = "{} from the script's command line"
_IN_SCRIPT = "put this line at the top of the script: {}"
_INNOCENT = {
    Innocent.CHANGES_PRECISION: (
        "That setting changes the precision, so it would also help where nothing is at fault.",
        "Use the workaround. To learn why it is needed, make the script print the tensor that goes bad.",
    ),
    Innocent.ROUNDING_CURES_TOO: (
        "Rounding the last bits at random removes the symptom too, so the setting may help by luck.",
        "The result lies at the edge of its test. Widen the tolerance, or test for something that is clearly wrong.",
    ),
    Innocent.ANOTHER_SEED_CURES_TOO: (
        "Another random seed removes the symptom too, so the setting may help by luck.",
        "Turn sampling off, or test for something that every good sample has.",
    ),
}


def describe_symptom(symptom: Symptom) -> str:
    """A clause, such as "the picture out.png is all black"."""
    run, sample = symptom.run.run, symptom.sample[:_SHOWN_CHARACTERS]
    if symptom.kind == "failure":
        return f"the script {describe_ending(run.ending)}"
    if symptom.kind == "check" and run.user_tests:
        return f"the check exits with status {run.user_tests.status}{_last_words(run.user_tests.output)}"
    if symptom.kind == "expect":
        return f'the output lacks "{sample}"'
    if symptom.kind == "flat_picture":
        colour = next(each.flat_colour for each in run.pictures if each.file == symptom.sample and each.flat_colour)
        return f"the picture {sample} is all {_COLOURS.get(colour, f'one colour ({colour})')}"
    if symptom.kind == "degenerate_text" and symptom.request:
        return f"the reply to request {symptom.request} repeats one token over and over ({quoted(f'{sample}…')})"
    if symptom.request:
        return f"the reply to request {symptom.request} holds NaN or infinity"
    if symptom.kind == "degenerate_text":
        return f'the text repeats one token over and over ("{sample.strip()}…")'
    return f"{f'the result at {symptom.place}' if symptom.place else 'a result'} holds NaN or infinity"


def to_paste(changes: Sequence[Change]) -> str:
    """Changes of one form share a line. Those of several forms are listed."""
    forms = {_how_to_apply(change) for change in changes}
    joint = " and " if len(forms) > 1 or _REMOVE in forms else "; " if _IN_SCRIPT in forms else " "
    return joint.join(map(_pasted, changes))


def _pasted(change: Change) -> str:
    """A bundle may come from a stranger, so its text is quoted for the shell."""
    if change.kind == "switch" and change.target in WORKAROUNDS:
        return WORKAROUNDS[change.target].paste
    if change.kind == "compiler_setting" and change.target in LINES:
        return LINES[change.target]
    variable, _, value = change.target.partition("=")
    if change.kind == "variable" and variable.isidentifier():
        return f"{variable}={shlex.quote(value) if value else ''}"
    if change.kind == "argument":
        with contextlib.suppress(ValueError):
            return shlex.join(shlex.split(change.target))
    return "remove " * (change.kind == "drop_argument") + shlex.quote(change.target)


def how_to_apply(changes: Sequence[Change]) -> str:
    return ", and ".join(_how_to_apply(change).format(to_paste([change])) for change in changes)


def _how_to_apply(change: Change) -> str:
    known = WORKAROUNDS.get(change.target) if change.kind == "switch" else None
    if (known and known.is_python) or change.kind == "compiler_setting":
        return _IN_SCRIPT
    return {"argument": _ON_COMMAND_LINE, "drop_argument": _REMOVE}.get(change.kind, _IN_ENVIRONMENT)


@text_of.register
def _(reason: symptoms.SwitchCures) -> Text:
    changes = reason.workaround
    summary = f"{_as_written(reason.symptom, reason.shared_with)} With {describe_changes(changes)}, the run is good."
    figures = _figures(reason.counts)
    if reason.parting:
        summary += f" {_describe_parting(reason.parting)}"
        figures.update({"module_gap": reason.parting.gap} if math.isfinite(reason.parting.gap) else {})
    owner = "PyTorch" if all(change.kind == "switch" for change in changes) else "the project that has this setting"
    advice = f"Send this bundle to {owner}. Until it is fixed, {how_to_apply(changes)}"
    advice += "" if _how_to_apply(changes[-1]) == _IN_SCRIPT else "."
    if reason.arguments:
        advice += f" Its arguments are then `{shlex.join(reason.arguments)}`."
    return Text(summary, advice, _describe_counts(reason.counts) + _quote_cured_run(reason), figures)


def _quote_cured_run(reason: symptoms.SwitchCures) -> str:
    """It lets the reader see a run that passes for a wrong reason, such as by skipping the work."""
    run, symptom = reason.cured_run, reason.symptom
    differing = {number: texts for number, texts in paired_replies(symptom.run.run, run) if texts}
    if differing:
        shown_in = symptom.request or symptom.run.run.ending.request or 0
        number = shown_in if shown_in in differing else min(differing)
        bad, good = map(quoted, differing[number])
        return f" The reply to request {number} is {bad} without the setting, and {good} with it."
    lines = run.output.strip().splitlines()[-1:] if symptom.kind in ("failure", "degenerate_text") else []
    if symptom.kind == "expect":
        lines = [line for line in f"{run.output}\n{run.stderr}".splitlines() if symptom.sample in line]
    return f' The cured run prints "{lines[0].strip()[:_SHOWN_CHARACTERS]}".' if lines else ""


@text_of.register
def _(reason: symptoms.CureProvesNothing) -> Text:
    doubt, advice = _INNOCENT[reason.why]
    cure = describe_changes(sorted(reason.counts.changes))
    summary = f"{_as_written(reason.symptom, None)} With {cure}, the run is good. {doubt}"
    return Text(summary, advice, _describe_counts(reason.counts), _figures(reason.counts))


@text_of.register
def _(reason: symptoms.Uncured) -> Text:
    summary = _as_written(reason.symptom, reason.shared_with)
    runs = 1 + reason.bad_runs + reason.good_runs
    seen = f"It shows in {reason.bad_runs + 1} of {count(runs, 'run')} of the script as written."
    if reason.good_runs and not reason.bad_runs:
        return Text(
            f"{summary} That did not come back, so no setting could be tested against it.",
            "Make the script do its work many times over, so that a rare fault shows in most runs.",
            seen,
        )
    summary += " No setting that was tried is proved to cure that." if reason.was_searched else " No cause was found."
    advice = "Name other settings with --try, or cut the script down to the part that goes wrong."
    if reason.shared_with:
        advice = f"Since both devices show it, look at the script, its weights and its inputs first. {advice}"
    return Text(summary, advice, seen)


@text_of.register
def _(reason: symptoms.CheckUnusable) -> Text:
    failure = f"exits with status {reason.tests.status}{_last_words(reason.tests.output)}"
    if reason.on_copies:
        return Text(
            f"The --check command cannot do its work on a copy of the project: it {failure}.",
            "Pack the files that it reads with --include, and let it use relative paths.",
        )
    return Text(
        f"The --check command could not be started: it {failure}.",
        "Correct the command. It is run by sh, in the folder where the script starts.",
    )


@note_on.register
def _(caveat: symptoms.CuredBy) -> str:
    return f"The workaround removes the symptom. {_describe_counts(caveat.counts)}"


@note_on.register
def _(caveat: symptoms.DidNotHelp) -> str:
    torchs = [change for change in caveat.changes if change.kind == "switch"]
    if len(torchs) <= _LISTED_SWITCHES:
        return f"These did not help: {_listed(caveat.changes)}."
    # Each is a line of Python, and they are the same for every program.
    own = _listed([change for change in caveat.changes if change not in torchs])
    return f"These did not help: {own}{'; and ' if own else ''}{len(torchs)} of PyTorch's own switches."


@note_on.register
def _(caveat: symptoms.BreaksTheScript) -> str:
    return f"The script goes wrong in another way with each of these: {_listed(caveat.changes)}."


@note_on.register
def _(caveat: symptoms.PassesUserTests) -> str:
    return f"The tests given with --expect or --check passed in every run as written ({caveat.runs})."


def _as_written(symptom: Symptom, shared_with: Setup | None) -> str:
    too = f", on the {name(shared_with)} too" if shared_with else ""
    return f"{capitalised(describe_symptom(symptom))}{too}."


def _describe_counts(counts: Counts) -> str:
    """The run that first showed the symptom is told too, though it is no evidence against chance."""
    without = counts.bad_without + counts.good_without + 1
    return (
        f"The symptom shows in {counts.bad_without + 1} of {count(without, 'run')} without the setting, and in none of "
        f"{counts.good_with} with it. The chance of that by luck is at most {max(counts.chance, 0.0001):.2%}."
    )


def _figures(counts: Counts) -> Figures:
    return {
        "bad_without": counts.bad_without + 1,
        "runs_without": counts.bad_without + counts.good_without + 1,
        "runs_with": counts.good_with,
        "chance": counts.chance,
    }


def _describe_parting(parting: Parting) -> str:
    how = "where only one has NaN or infinity"
    if math.isfinite(parting.gap):
        how = f"by {parting.gap:.1%} of its size" if parting.gap < 2 else f"by {parting.gap:,.0f} times its size"
    return f"The bad run and the cured one first differ in the output of {parting.module}, {how}."


def _listed(changes: list[Change]) -> str:
    more = f"; and {len(changes) - _LISTED_CHANGES} more" if len(changes) > _LISTED_CHANGES else ""
    return "; ".join(describe_changes([change]) for change in changes[:_LISTED_CHANGES]) + more


def _last_words(output: str) -> str:
    line = output.strip().rpartition("\n")[2]
    return f" ({line[:_SHOWN_CHARACTERS]})" if line else ""
