"""What a bundle holds, in a few lines."""

import shlex
from collections import Counter
from collections.abc import Mapping

from reprobundle.bundle.contents import FILES, evidence_in
from reprobundle.bundle.model.environment import Environment
from reprobundle.bundle.model.manifest import Manifest, Member, Removed
from reprobundle.bundle.model.verdict import Verdict
from reprobundle.bundle.thumbnails import thumbnails_in
from reprobundle.environment import stated
from reprobundle.reports import large_files
from reprobundle.reports.console.doctor import device_in_words, stack_in_words
from reprobundle.reports.console.layout import table
from reprobundle.reports.experiments import describe_ending
from reprobundle.reports.servers import requests_in_words
from reprobundle.reports.verdicts import workaround_in
from reprobundle.text import count, listing, size

_LISTED_FILES = 30


def render_contents(manifest: Manifest) -> str:
    environment, command = manifest.environment, manifest.command
    stdin = "".join(f" {each}" for each in command.redirections)
    rocm = f"ROCm {environment.rocm_version}" if environment.rocm_version else None
    python = stated.python_of(environment)
    software = f"torch {environment.torch.version}", rocm, python and f"Python {python}", stated.system_of(environment)
    needed = sum(package.needed for package in environment.packages)
    packed = {name: member for name, member in manifest.members.items() if name.startswith(f"{FILES}/")}
    companion, unlisted = manifest.companion, manifest.large_files[_LISTED_FILES:]
    rows = [
        ("Command", shlex.join(command.words) + stdin),
        ("Requests", requests_in_words(command.server)),
        *(("--expect", text) for text in command.expect),
        ("--check", command.check or ""),
        ("--try", listing(command.tries, _LISTED_FILES)),
        ("Cut", f"after {count(command.steps, 'optimizer step')}" if command.steps else ""),
        ("Software", ", ".join(filter(None, software))),
        ("GPU", _gpus(environment)),
        ("Stack", stack_in_words(environment.stack) if environment.stack else ""),
        *(("Check", f"{check.status}: {check.summary}") for check in environment.checks if check.remedy),
        ("Packages", f"{len(environment.packages)} installed, {needed} needed"),
        ("Variables", " ".join(f"{name}={value}" for name, value in environment.variables.items())),
        ("Files", members_in_words(packed)),
        ("Companion", f"{companion.name} holds {members_in_words(companion.members)}" if companion else ""),
        *(("Not packed", large_files.describe(file)) for file in manifest.large_files[:_LISTED_FILES]),
        ("Not packed", f"{large_files.in_all(unlisted)} more, which `inspect --json` lists" if unlisted else ""),
        *(
            ("Model", f"{model.id} at {model.commit[:12]}, {count(len(model.files), 'file')} by hash")
            for model in manifest.models
        ),
        ("Seeds", _seeds(manifest)),
        ("Runs", _runs(manifest)),
        ("Pictures", _pictures(manifest)),
        ("Shrunk", ", ".join(f"{each.operator}, for `reprobundle minimize`" for each in manifest.all_reproducers)),
        ("Removed", "; ".join(map(describe_removed, manifest.removed))),
        *(("Lacks", what) for what in manifest.lacks),
    ]
    return table(rows)


def render_claims(verdict: Verdict | None) -> str:
    """What the bundle says of itself, which nobody has checked."""
    if verdict is None:
        return table([("Verdict", "none recorded")])
    claim = f"{verdict.cause}, by the reporter's own diagnosis. {verdict.findings[0].summary}"
    rows = [("Symptom", verdict.symptom or ""), ("Verdict", claim), ("Workaround", workaround_in(verdict))]
    return table(rows, unbroken="Workaround")


def what_it_reveals(manifest: Manifest) -> str:
    pictures = "Small copies of pictures that the script saved. " if thumbnails_in(manifest.runs) else ""
    is_server = any(run.replies for run in manifest.runs)
    requests = "The server's requests, without their credentials, and its replies. " if is_server else ""
    audits = [run.audit for run in manifest.runs if run.audit]
    has_evidence = any(audit.collectives for audit in audits) or any(
        seen.evidence or seen.scripts for audit in audits for seen in audit.observations
    )
    return (
        "The files above, the script's output, the values that it printed or saved, and a few numbers about the "
        f"tensors in between. {pictures}{requests}"
        "Evidence of a suspect kernel holds real weights and data"
        + ("." if has_evidence else "; this bundle has none.")
    )


def describe_removed(removed: Removed) -> str:
    places = listing([*(["the arguments"] if removed.in_arguments else []), *removed.in_files], 3)
    return f"{removed.name}, in {places}" if removed.kind == "value" else f"the {removed.kind} {removed.name}"


def members_in_words(members: Mapping[str, Member]) -> str:
    """Sources first. Where there are too many to read, a crowded folder stands for its files."""
    sizes = {name.removeprefix(f"{FILES}/"): member.size for name, member in members.items()}
    crowds = Counter(name.partition("/")[0] for name in sizes) if len(sizes) > _LISTED_FILES else Counter()
    totals: Counter[str] = Counter()
    for name in sorted(sizes, key=lambda name: (not name.endswith(".py"), name)):
        top = name.partition("/")[0]
        totals[f"{crowds[top]:,} files in {top}/" if crowds[top] > _LISTED_FILES // 3 else name] += sizes[name]
    return listing([f"{name} ({size(total)})" for name, total in totals.items()], _LISTED_FILES)


def _gpus(environment: Environment) -> str:
    if environment.devices:
        return "; ".join(map(device_in_words, environment.devices))
    return ", ".join(f"{n} x {gpu}" if n > 1 else gpu for gpu, n in Counter(stated.gpus_of(environment)).items())


def _pictures(manifest: Manifest) -> str:
    copied = [each.file for run in manifest.runs for each in run.pictures if each.thumbnail]
    flat = [each for run in manifest.runs[:1] for each in run.pictures if each.flat_colour]
    copies = f"small copies of {count(len(copied), 'picture')}: {listing(list(dict.fromkeys(copied)), 5)}"
    spoiled = [f"the first run's {each.file} is all {each.flat_colour}" for each in flat[:1]]
    return "; ".join([*([copies] if copied else []), *spoiled])


def _seeds(manifest: Manifest) -> str:
    origin = "from --seed" if manifest.seeds.chosen_by == "user" else "chosen by reprobundle"
    if not manifest.runs:
        return f"generators that the script does not seed start from {manifest.seeds.start}, {origin}"
    own = manifest.runs[0].seeded
    if not own:
        return f"the script sets none, so every generator started from {manifest.seeds.start}, {origin}"
    listed = ", ".join(f"{library} to {seed}" for library, seed in own.items())
    return f"the script sets {listed}; other generators started from {manifest.seeds.start}, {origin}"


def _runs(manifest: Manifest) -> str:
    if not manifest.runs:
        return "none"
    first = manifest.runs[0]
    kept = {evidence.member for run in manifest.runs for evidence in evidence_in(run)}
    evidence = f"; evidence for {count(len(kept), 'call')}, with real inputs" if kept else ""
    ending = f"the first, on the {first.experiment.device.upper()}, {describe_ending(first.ending)}"
    return f"{len(manifest.runs)}; {ending}{evidence}"
