"""What the Markdown and the page are written from."""

import shlex
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from reprobundle.bundle.model.manifest import Manifest
from reprobundle.bundle.model.reproducer import CodeReproducer, Reproducer
from reprobundle.bundle.model.runs import Run
from reprobundle.bundle.model.verdict import DEFECTS, SymptomKind, Verdict
from reprobundle.diagnosis.degenerate_replies import repeated_token
from reprobundle.reports import code_reproducer, large_files, verdicts
from reprobundle.reports.reproducer import script_for
from reprobundle.reports.servers import as_curl
from reprobundle.text import count

Origin = Literal["capture", "report", "replay"]
_MACHINES: dict[Origin, str] = {
    "capture": "the reporter's machine",
    "report": "this machine",
    "replay": "the replaying machine",
}
_LISTED_SUBSTITUTIONS = 30


@dataclass(frozen=True)
class ShownScript:
    """A reproducer as a report shows it. `caution` is empty for one that needs only torch."""

    operator: str
    script: str
    library_line: str | None = None
    caution: str = ""


def _shown(reproducer: Reproducer | CodeReproducer) -> ShownScript:
    if isinstance(reproducer, CodeReproducer):
        return ShownScript(reproducer.operator, code_reproducer.script_for(reproducer), caution=code_reproducer.CAUTION)
    return ShownScript(reproducer.operator, script_for(reproducer), reproducer.library_line)


@dataclass(frozen=True)
class Report:
    """`origin` is the command that reached the verdict. Only a capture can have none."""

    manifest: Manifest
    bundle_name: str
    verdict: Verdict | None
    origin: Origin

    @property
    def command(self) -> str:
        command = self.manifest.command
        return " ".join(
            [
                shlex.join(command.words),
                *command.redirections,
                *([f" # cut after {count(command.steps, 'optimizer step')}"] if command.steps else []),
            ]
        )

    @property
    def requests(self) -> list[str]:
        """A server's, as commands."""
        server = self.manifest.command.server
        return [as_curl(each) for each in server.requests] if server else []

    @property
    def about_requests(self) -> str:
        return f"The server was sent {count(len(self.requests), 'request')}, which a replay sends again."

    @property
    def whole_script(self) -> str:
        """What introduces `command` and the replay's."""
        if not self.manifest.runs:
            return "The bundle holds the script, but no run. The first command runs it, and the second replays it."
        holds = "bundle and its companion file hold" if self.manifest.companion else "bundle holds"
        but = f", except for {large_files.in_all(self.manifest.large_files)}" if self.manifest.large_files else ""
        return (
            f"The {holds} the script and its inputs{but}. "
            "The first command below was captured, and the second replays it."
        )

    @property
    def large_files(self) -> list[str]:
        return list(map(large_files.describe, self.manifest.large_files))

    @property
    def about_large_files(self) -> str:
        return (
            "The bundle names these files by size and hash. Without them, a replay judges the recorded runs. To run "
            f"the script, give your own copy with `{' '.join(large_files.supply_options(self.manifest.large_files))}`."
        )

    @property
    def options(self) -> list[str]:
        """What the reporter told `capture` of a good run, and of settings to try."""
        command = self.manifest.command
        return [
            *(shlex.join(["--expect", text]) for text in command.expect),
            *([shlex.join(["--check", command.check])] if command.check else []),
            *(shlex.join(["--try", setting]) for setting in command.tries),
        ]

    @property
    def about_options(self) -> str:
        runs_check = " It runs the check's command as part of the bundle's code." if self.manifest.command.check else ""
        return f"The capture was given these options, and a replay uses them too.{runs_check}"

    @property
    def judges_recorded_runs(self) -> bool:
        """Whether the verdict is about the bundle's runs. A replay's own runs may have ended otherwise."""
        return self.verdict is not None and (
            self.origin != "replay" or self.verdict.basis == "recorded" or self.verdict.recorded_gpu
        )

    @property
    def runs_as_written(self) -> list[Run]:
        """On the first run's device. A fault may come and go, so those that show the symptom come first."""
        runs = self.manifest.runs
        repeats = [run for run in runs if replace(run.experiment, repeat=0) == runs[0].experiment]
        return sorted(repeats, key=lambda run: not self.shows_symptom(run))

    def shows_symptom(self, run: Run) -> bool:
        """As far as its record tells without its values, which NaN and degenerate text would need."""
        tests = run.user_tests
        shown: dict[SymptomKind | None, object] = {
            "failure": run.ending.kind != "finished",
            "check": tests and tests.status,
            "expect": tests and tests.missing,
            "flat_picture": any(each.flat_colour for each in run.pictures),
            "degenerate_text": any(repeated_token(each.text) for each in run.replies),
            "nonfinite": any(each.nonfinite for each in run.replies),
        }
        return self.verdict is not None and bool(shown.get(self.verdict.symptom_kind))

    @property
    def cured_run(self) -> Run | None:
        """The reporter's run with the changes that the verdict found to be a cure."""
        cured = self.verdict and self.verdict.cured_run
        return next((run for run in self.manifest.runs if run.experiment == cured), None)

    @property
    def workaround(self) -> str:
        return verdicts.workaround_in(self.verdict) if self.verdict else ""

    def command_to(self, *arguments: str) -> str:
        """A reprobundle command on this bundle."""
        name = f"./{self.bundle_name}" if self.bundle_name.startswith("-") else self.bundle_name
        return shlex.join(["reprobundle", arguments[0], name, *arguments[1:]])

    @property
    def reproducers(self) -> list[ShownScript]:
        """Each with its script, in the order of the findings. One for an operator that was cleared is left out."""
        findings = self.verdict.findings if self.verdict else []
        stored = {each.operator: each for each in reversed(self.manifest.all_reproducers)}
        accused = dict.fromkeys(each.operator for each in findings if each.cause in DEFECTS)
        return [_shown(stored[operator]) for operator in accused if operator in stored]

    @property
    def grounds(self) -> list[tuple[str, str]]:
        """Labelled rows on what the verdict rests on, and what qualifies it."""
        if self.verdict is None:
            return []
        rows = [
            ("Basis", verdicts.basis(self.verdict, _MACHINES[self.origin])),
            ("Differs", verdicts.stand_ins(self.verdict, _LISTED_SUBSTITUTIONS)),
            *(("Note", limit) for limit in self.verdict.limits),
        ]
        return [(label, text) for label, text in rows if text]

    @property
    def replayed_diff(self) -> str:
        """What a maintainer's own runs printed differently. The bundle holds only the reporter's."""
        own = self.origin == "replay" and self.verdict and self.verdict.ran_on_own_gpu
        return "\n".join(self.verdict.output_diff) if self.verdict and own else ""
