"""What a bundle holds, in a few lines."""

import shlex

from reprobundle.bundle.contents import FILES
from reprobundle.bundle.model.environment import Environment
from reprobundle.bundle.model.manifest import Manifest
from reprobundle.reports.doctor import device_in_words, stack_in_words
from reprobundle.reports.experiments import describe_ending
from reprobundle.reports.terminal import table
from reprobundle.reports.text import count, size

_LISTED_FILES = 10


def render_contents(manifest: Manifest) -> str:
    environment, command = manifest.environment, manifest.command
    target = [command.script] if command.script else ["-m", command.module or ""]
    rocm = f"ROCm {environment.rocm_version}" if environment.rocm_version else None
    system = environment.system.distribution or environment.system.name
    needed = sum(package.needed for package in environment.packages)
    rows = [
        ("Command", shlex.join(["python", *target, *command.arguments])),
        (
            "Software",
            ", ".join(
                filter(None, (f"torch {environment.torch.version}", rocm, f"Python {environment.python}", system))
            ),
        ),
        ("GPU", _gpus(environment)),
        ("Stack", stack_in_words(environment.stack) if environment.stack else ""),
        *(("Check", f"{check.status}: {check.summary}") for check in environment.checks if check.remedy),
        ("Packages", f"{len(environment.packages)} installed, {needed} needed"),
        ("Variables", " ".join(f"{name}={value}" for name, value in environment.variables.items())),
        ("Files", _files(manifest)),
        *(
            ("Model", f"{model.id} at {model.commit[:12]}, {count(len(model.files), 'file')} by hash")
            for model in manifest.models
        ),
        ("Seeds", _seeds(manifest)),
        ("Runs", _runs(manifest)),
        *(("Lacks", what) for what in manifest.lacks),
    ]
    return table(rows)


def _gpus(environment: Environment) -> str:
    if environment.devices:
        return "; ".join(map(device_in_words, environment.devices))
    return ", ".join(f"{gpu.name} ({gpu.architecture})" for gpu in environment.gpus) or "none"


def _files(manifest: Manifest) -> str:
    listed = [f"{name} ({size(manifest.members[f'{FILES}/{name}'].size)})" for name in manifest.files[:_LISTED_FILES]]
    more = len(manifest.files) - len(listed)
    return ", ".join(listed) + (f" and {more:,} more" if more else "")


def _seeds(manifest: Manifest) -> str:
    own = manifest.runs[0].seeded if manifest.runs else {}
    origin = "from --seed" if manifest.seeds.chosen_by == "user" else "chosen by reprobundle"
    if not own:
        return f"the script sets none, so every generator started from {manifest.seeds.start}, {origin}"
    listed = ", ".join(f"{library} to {seed}" for library, seed in own.items())
    return f"the script sets {listed}; other generators started from {manifest.seeds.start}, {origin}"


def _runs(manifest: Manifest) -> str:
    if not manifest.runs:
        return "none"
    first = manifest.runs[0]
    kept = {
        seen.evidence.member for run in manifest.runs if run.watch for seen in run.watch.observations if seen.evidence
    }
    evidence = f"; evidence for {count(len(kept), 'call')}, with real inputs" if kept else ""
    ending = f"the first, on the {first.experiment.side.upper()}, {describe_ending(first.ending)}"
    return f"{len(manifest.runs)}; {ending}{evidence}"
