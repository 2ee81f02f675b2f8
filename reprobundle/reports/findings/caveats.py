"""Sentences for a verdict's notes."""

import shlex
from functools import singledispatch

from reprobundle.diagnosis.reasons import caveats
from reprobundle.diagnosis.reasons.base import Caveat
from reprobundle.diagnosis.reasons.caveats import Note
from reprobundle.reports import large_files
from reprobundle.reports.console.contents import describe_removed, members_in_words
from reprobundle.reports.experiments import describe_ending, describe_experiment
from reprobundle.reports.findings.defects import ON_MACHINE
from reprobundle.reports.findings.phrases import describe_difference, list_unaudited, name, text_of
from reprobundle.text import count, listing

_NO_CODE_RAN = "None of the bundle's code ran here."
_NOTES = {
    Note.NO_GPU_AVAILABLE: "No GPU was checked, since none was available.",
    Note.GPU_UNUSED: "No GPU was checked, since the script does not use the GPU.",
    Note.GPU_CLAIMED: "The script refuses to run without a GPU, so its CPU runs were told that there is one.",
    Note.NOT_AUDITED: "Operators were not checked.",
    Note.COMPILED_NOT_AUDITED: "Compiled kernels were not audited, only compared with eager mode.",
    Note.DROPOUT_OFF: "Kernels with dropout inside were audited with their dropout off.",
    Note.FLOAT32_UNFINISHED: "The script did not finish in float32, so its results were not compared with that.",
    Note.NOTHING_TO_CURE: (
        "The settings of --try were not tried, since no run was visibly bad. Say what a good run is with --expect or "
        "--check."
    ),
    Note.HIDDEN_BY_INSTRUMENTS: "The audited runs do not show the difference, so auditing may hide a fault.",
    Note.RESULTS_SKIPPED: "Only the first 5,000 results of each line were compared.",
    Note.RESULTS_SAMPLED: "Large float results were compared on a sample of their elements.",
    Note.NO_CODE_RAN: f"{_NO_CODE_RAN} The results come from the reporter, and were only compared again.",
    Note.NO_CODE_RAN_AUDIT_CLAIMED: (
        f"{_NO_CODE_RAN} The results and the audit are the reporter's claim. The results were compared again, and any "
        "wrong call that the bundle holds as evidence was judged again."
    ),
    Note.OUT_OF_TIME_IN_REPLAY: (
        "The time budget ended before the script's first run here did. The verdict rests on the reporter's runs."
    ),
    Note.REPLAYING_MACHINE_BROKEN: (
        "The replaying machine has a fault that the reporter's did not show, so the replay tests nothing."
    ),
    Note.OTHER_CPU_RESULTS: (
        "This machine's CPU run differs from the reporter's, so the verdict rests on the reporter's CPU runs."
    ),
}
NO_ENGINE_ADVICE = "Start one or set DOCKER_HOST. If you trust the bundle, --runtime venv or host runs it here."


@singledispatch
def note_on(caveat: Caveat) -> str:
    assert isinstance(caveat, Note), f"{type(caveat).__name__} has no text"
    return _NOTES[caveat]


@note_on.register
def _(caveat: caveats.Untried) -> str:
    return f"Left untried when the time ended: {'; '.join(map(describe_experiment, caveat.experiments))}."


@note_on.register
def _(caveat: caveats.Screened) -> str:
    return (
        f"{count(caveat.calls, 'large or repeated GPU call')} passed against higher precision on the GPU itself. "
        "--full-audit checks them against the CPU."
    )


@note_on.register
def _(caveat: caveats.MarginalFault) -> str:
    call = caveat.call
    assert call.fault is not None
    return (
        f"{call.operator} gives {call.fault.actual} on the {call.device.upper()} where the reference gives "
        f"{call.fault.expected}. That error is slight or lies at an end of the dtype's range, and it was not found to "
        "spoil the results, so it does not count as a defect."
    )


@note_on.register
def _(caveat: caveats.Unaudited) -> str:
    return f"Not audited: {list_unaudited(caveat.calls)}."


@note_on.register
def _(caveat: caveats.VariesSlightly) -> str:
    return f"{caveat.operator} is not repeatable in its last bits, by too little to show here."


@note_on.register
def _(caveat: caveats.UnpairedLines) -> str:
    places = ", ".join(map(str, caveat.places[:3])) + " and more" * (len(caveat.places) > 3)
    return f"Only the {name(caveat.setup)} run gives values at {places}, so they were compared with nothing."


@note_on.register
def _(caveat: caveats.ReferenceUnusable) -> str:
    return f"The {name(caveat.setup)} run {describe_ending(caveat.ending)}, so its results were not compared."


@note_on.register
def _(caveat: caveats.ReferenceSkipped) -> str:
    return (
        f"The script holds {caveat.gpu_bytes / 1e9:.1f} GB on the GPU, so it was not run on the {name(caveat.setup)}. "
        "Give --timeout to run it there too."
    )


@note_on.register
def _(caveat: caveats.OnlyStep) -> str:
    return (
        f"The loss or the weights first hold NaN or infinity in optimizer step {caveat.step:,}. Only that step was "
        "audited, and no other device was compared."
    )


@note_on.register
def _(caveat: caveats.NoSeedSet) -> str:
    return (
        "The script does not call torch.manual_seed, so plain runs of it may also differ from each other. "
        f"These runs all started from seed {caveat.start}."
    )


@note_on.register
def _(caveat: caveats.Lacks) -> str:
    return f"The bundle lacks {caveat.what}."


@note_on.register
def _(caveat: caveats.MachineWarning) -> str:
    return f"{ON_MACHINE[caveat.machine]}{caveat.check.summary} {caveat.check.remedy}"


@note_on.register
def _(caveat: caveats.RecognisedError) -> str:
    return (
        f"{ON_MACHINE[caveat.machine]}The script's error is a known one. {caveat.known.meaning} {caveat.known.remedy}"
    )


@note_on.register
def _(caveat: caveats.HarmlessWarning) -> str:
    return f'{ON_MACHINE[caveat.machine]}The warning "{caveat.text}" is no fault. {caveat.known.meaning}'


@note_on.register
def _(caveat: caveats.RefutedAccusation) -> str:
    return f"The bundle accuses {caveat.operator}, but its evidence does not bear that out."


@note_on.register
def _(caveat: caveats.NotReproduced) -> str:
    return f"The reporter's evidence shows this defect. The replay here does not, and gives {caveat.own_cause}."


@note_on.register
def _(caveat: caveats.DiffersFromRecorded) -> str:
    first = describe_difference(caveat.difference, ("for the reporter", "here"))
    return (
        f"This machine's {caveat.device.upper()} run differs from the recorded one: {first}. To find the first "
        "operator that differs, save these runs with `-o FILE` and give both bundles to `reprobundle compare`."
    )


@note_on.register
def _(caveat: caveats.OwnCpuEnding) -> str:
    return f"On the replaying machine's CPU, the script {describe_ending(caveat.ending)}."


@note_on.register
def _(caveat: caveats.OwnCpuInconclusive) -> str:
    return (
        f"The verdict rests on the reporter's CPU runs. This machine's settle nothing: {text_of(caveat.reason).summary}"
    )


@note_on.register
def _(caveat: caveats.CompanionMissing) -> str:
    return (
        f"The companion {caveat.companion.name} is not here, and holds {members_in_words(caveat.companion.members)}. "
        "Put it beside the bundle, or name it with --companion."
    )


@note_on.register
def _(caveat: caveats.LargeFilesMissing) -> str:
    names = listing([file.path for file in caveat.files], 3)
    return (
        f"The script reads {large_files.in_all(caveat.files)} that the bundle only names: {names}. To run it, give "
        f"your own copy with `{' '.join(large_files.supply_options(caveat.files))}`. "
        "`reprobundle inspect` shows each SHA-256."
    )


@note_on.register
def _(caveat: caveats.Unsupplied) -> str:
    removed = caveat.removed
    option = f"--supply {shlex.quote(removed.name)}={'FILE' if removed.kind == 'file' else 'VALUE'}"
    return f"Removed for privacy: {describe_removed(removed)}. If a replay of the script needs it, give {option}."


@note_on.register
def _(caveat: caveats.NoEngine) -> str:
    return f"This is the verdict of --no-exec, since {caveat.error}. {NO_ENGINE_ADVICE}"
