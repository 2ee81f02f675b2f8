"""The index of a bundle."""

from typing import Annotated, Literal

from msgspec import field

from reprobundle.bundle.model.base import Count, Record, RelativePath, Sha256, about, matching
from reprobundle.bundle.model.command import Command
from reprobundle.bundle.model.environment import Environment
from reprobundle.bundle.model.reproducer import CodeReproducer, Reproducer
from reprobundle.bundle.model.runs import Run, Seed
from reprobundle.bundle.model.verdict import Verdict


class HubFile(Record, frozen=True):
    """A file of a hub repository."""

    path: Annotated[RelativePath, about("Its path in the repository.")]
    size: Annotated[Count, about("Its size in bytes.")]
    sha256: Annotated[Sha256, about("The hash of its content.")]


class HubModel(Record, frozen=True):
    """A Hugging Face repository that the script read. Its files are fetched at replay, not packed."""

    id: Annotated[Annotated[str, matching(r"\w[\w.-]*(?:/\w[\w.-]*)?")], about("Such as google/flan-t5-small.")]
    commit: Annotated[Annotated[str, matching("[0-9a-f]{40}")], about("The commit that was read.")]
    revisions: Annotated[list[RelativePath], about("The branches and tags that pointed at that commit.")]
    files: Annotated[list[HubFile], about("The files that were read.")]


class LargeFile(Record, frozen=True):
    """An input that is too large to pack. A replay needs the maintainer's own copy."""

    path: Annotated[RelativePath, about("Its path among the bundle's files.")]
    size: Annotated[Count, about("Its size in bytes.")]
    sha256: Annotated[Sha256, about("The hash of its content, as the script found it.")]
    changed: Annotated[bool, about("Whether the first run went on to change, move or delete it.")] = False


class Seeds(Record, frozen=True):
    """The random state that the script started from. Each run lists the seeds that the script set itself."""

    start: Annotated[Seed, about("Given to Python, NumPy and torch before the script's first line.")]
    chosen_by: Annotated[Literal["user", "reprobundle"], about("Whether it came from --seed or was drawn at random.")]


class Member(Record, frozen=True):
    """A file in the archive."""

    size: Annotated[Count, about("Its size in bytes.")]
    sha256: Annotated[Sha256, about("The hash of its content.")]


class Companion(Record, frozen=True):
    """A second zip, for what did not fit under the size limit."""

    name: Annotated[
        Annotated[str, matching(r"[^/\\\x00-\x1f]*companion-[0-9a-f]{8}\.zip", 255)],
        about("Its file name. The digits follow from its members."),
    ]
    members: Annotated[dict[RelativePath, Member], about("What it holds, by the names that they would have here.")]


class Removed(Record, frozen=True):
    """Something private that was left out, and that a replay can be given instead."""

    kind: Annotated[
        Literal["value", "variable", "file"],
        about("Text that now reads <removed:NAME>, a variable that the script reads, or a whole file."),
    ]
    name: Annotated[RelativePath, about("NAME, the variable's name, or the file's path among the bundle's files.")]
    in_arguments: Annotated[bool, about("Whether a value stood in the script's arguments.")] = False
    in_files: Annotated[list[RelativePath], about("The files that a value stood in.")] = field(default_factory=list)


class Manifest(Record, frozen=True, kw_only=True):
    """The manifest.json of a reprobundle."""

    format_version: Annotated[Literal[1, 2], about("The version of the format that the bundle was written in.")]
    written_by: Annotated[str, about("The version of reprobundle that wrote it.")]
    environment: Annotated[Environment, about("The reporter's machine.")]
    command: Annotated[Command, about("What the reporter ran.")]
    files: Annotated[list[RelativePath], about("Sources and inputs, stored under files/ here or in the companion.")]
    folders: Annotated[list[RelativePath], about("Folders that existed and that the script listed or wrote into.")]
    models: Annotated[list[HubModel], about("The hub repositories that the script read.")]
    seeds: Annotated[Seeds, about("The starting random state.")]
    lacks: Annotated[list[str], about("What the script used that the bundle does not hold.")]
    runs: Annotated[list[Run], about("The reporter's runs. The first is the one in their own folder.")]
    verdict: Annotated[Verdict | None, about("The diagnosis on the reporter's machine, or null if none was made.")]
    members: Annotated[dict[RelativePath, Member], about("Every other file in the archive.")]
    companion: Annotated[Companion | None, about("Where the rest is, or null if everything fitted.")] = None
    removed: Annotated[list[Removed], about("What was left out for privacy.")] = field(default_factory=list)
    reproducers: Annotated[list[Reproducer], about("One call for each wrong or crashing operator.")] = field(
        default_factory=list
    )
    large_files: Annotated[list[LargeFile], about("Inputs that are named, and not packed.")] = field(
        default_factory=list
    )
    code_reproducers: Annotated[
        list[CodeReproducer], about("One program for each wrong kernel outside ATen, or compiled graph.")
    ] = field(default_factory=list)

    @property
    def all_reproducers(self) -> list[Reproducer | CodeReproducer]:
        return [*self.reproducers, *self.code_reproducers]

    @property
    def all_members(self) -> dict[str, Member]:
        return {**self.members, **(self.companion.members if self.companion else {})}
