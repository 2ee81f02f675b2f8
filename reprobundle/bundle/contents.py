"""A bundle as the rest of the program sees it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from reprobundle.bundle.model.audit import Evidence, Kind, Observation, StoredTensor, Value
from reprobundle.bundle.model.manifest import Manifest
from reprobundle.bundle.model.runs import Run
from reprobundle.bundle.values import Result

FILES = "files"


@dataclass(frozen=True, eq=False)
class Recording:
    """A run with its data. `evidence` maps member names to safetensors files."""

    run: Run
    values: list[Result] = field(default_factory=list)
    evidence: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def results(self) -> list[Result]:
        return [value for value in self.values if value.site.role == "result"]

    @property
    def finished(self) -> bool:
        return self.run.ending.kind == "finished"

    def observed(self, kind: Kind) -> list[Observation]:
        return [seen for seen in self.run.watch.observations if seen.kind == kind] if self.run.watch else []


@dataclass(frozen=True)
class Bundle:
    """`files` is a folder that holds the script's sources and inputs."""

    manifest: Manifest
    recordings: list[Recording]
    files: Path


def stored_tensors(evidence: Evidence) -> Iterator[StoredTensor]:
    pending: list[Value] = [*evidence.arguments.values(), *evidence.outputs.values()]
    while pending:
        value = pending.pop()
        pending.extend(value.items or ())
        if value.tensor:
            yield value.tensor
