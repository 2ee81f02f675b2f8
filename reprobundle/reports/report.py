"""What the Markdown and the page are written from."""

import shlex
from dataclasses import dataclass
from typing import Literal

from reprobundle.bundle.model.manifest import Manifest
from reprobundle.bundle.model.verdict import Verdict
from reprobundle.reports import verdicts

Origin = Literal["capture", "report", "replay"]
_MACHINES: dict[Origin, str] = {
    "capture": "the reporter's machine",
    "report": "this machine",
    "replay": "the replaying machine",
}
_LISTED_SUBSTITUTIONS = 30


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
        return shlex.join(
            ["python", *([command.script] if command.script else ["-m", command.module or ""]), *command.arguments]
        )

    @property
    def replay_command(self) -> str:
        return shlex.join(["reprobundle", "replay", *(["--"] * self.bundle_name.startswith("-")), self.bundle_name])

    @property
    def grounds(self) -> list[tuple[str, str]]:
        """Labelled rows on what the verdict rests on, and what qualifies it."""
        if self.verdict is None:
            return []
        rows = [
            ("Basis", verdicts.basis(self.verdict, _MACHINES[self.origin])),
            ("Stand-ins", verdicts.stand_ins(self.verdict, _LISTED_SUBSTITUTIONS)),
            *(("Note", limit) for limit in self.verdict.limits),
        ]
        return [(label, text) for label, text in rows if text]

    @property
    def replayed_diff(self) -> str:
        """What a maintainer's own runs printed differently. The bundle holds only the reporter's."""
        own = self.origin == "replay" and self.verdict and self.verdict.basis == "replayed"
        return "\n".join(self.verdict.output_diff) if self.verdict and own else ""
