"""One execution of the script."""

from typing import Annotated, Literal

from msgspec import Meta, field

from reprobundle.bundle.model.audit import AuditSummary, OperatorName
from reprobundle.bundle.model.base import (
    Count,
    DeviceType,
    GpuIndex,
    Layout,
    Place,
    Rank,
    Record,
    RelativePath,
    Sha256,
    about,
)
from reprobundle.bundle.model.pictures import Picture
from reprobundle.bundle.model.servers import Reply
from reprobundle.bundle.model.settings import ProgramSetting
from reprobundle.probe.base.plan import ChangeKind
from reprobundle.probe.process.deadlocks import BACKWARD

Seed = Annotated[int, Meta(ge=0, lt=2**32)]
Instrument = Literal["none", "trace", "audit", "nonfinite", "watch", "modules", "compiled", "twins"]


class Change(Record, frozen=True, order=True):
    """One thing done differently in a run."""

    kind: Annotated[ChangeKind, about("What is changed. docs/format.md explains each kind.")]
    target: Annotated[str, about("The operator, switch, variable, argument or step that it applies to, or empty.")] = ""


class Experiment(Record, frozen=True):
    """How the script was run."""

    device: Annotated[DeviceType, about("On the GPU, or as on a machine with none.")] = field(name="side")
    changes: Annotated[tuple[Change, ...], about("What was done differently, sorted.")] = ()
    instrument: Annotated[Instrument, about("How it was observed. docs/format.md explains each instrument.")] = "none"
    seed_offset: Annotated[Count, about("What was added to the bundle's starting seed.")] = 0
    repeat: Annotated[Count, about("Tells otherwise equal runs apart, from 0.")] = 0


class OpenCall(Record, frozen=True):
    """The operator call that a traced run ended in."""

    operator: Annotated[OperatorName, about("Such as aten.mm.default.")]
    device: Annotated[DeviceType, about("Where it ran.")]
    place: Annotated[Place | None, about("The script's line.")]
    module: Annotated[str | None, about("The path of the torch.nn.Module that called it.")]
    inputs: Annotated[list[Layout], about("Its tensor arguments.")]
    seconds: Annotated[float, about("How long it had been running when the process ended.")] = 0.0
    rank: Rank = None
    gpu_index: GpuIndex = 0


class RankWait(Record, frozen=True):
    """Where a rank was when its run was ended from outside."""

    rank: Annotated[Count, about("The rank.")]
    call: Annotated[str | None, about("The function of torch.distributed that blocked it, backward, wait, or null.")]
    place: Annotated[Place | None, about("The script's line.")]
    awaited: Annotated[tuple[Count, ...], about("The ranks that had not entered a collective that it had.")]

    @property
    def is_waiting(self) -> bool:
        """A backward pass may also be computing."""
        return bool(self.awaited) or self.call not in (None, BACKWARD)


class Ending(Record, frozen=True):
    """How a run ended."""

    kind: Annotated[
        Literal["finished", "exit", "exception", "signal", "timeout", "interrupted", "deadlock"],
        about(
            "Normally, by an exit status, an exception, a signal, the time limit, Ctrl-C, or as every process waited."
        ),
    ]
    error: Annotated[str, about("The exception's type, the signal's name or the exit status. Otherwise empty.")] = ""
    message: Annotated[str, about("The exception's message.")] = ""
    place: Annotated[Place | None, about("The script's line that the exception passed through last.")] = None
    call: Annotated[OpenCall | None, about("In a traced run, the operator that failed or never returned.")] = None
    steps: Annotated[Count, about("If it finished by being cut, after how many optimizer steps. Otherwise 0.")] = 0
    refused_write: Annotated[str, about("The first file that a repeated run was not let write to, or empty.")] = ""
    unpacked_file: Annotated[str, about("The first file that it read and that the bundle lacks, or empty.")] = ""
    failed_programs: Annotated[tuple[str, ...], about("The programs that the script started, and that failed.")] = ()
    rank: Rank = None
    request: Annotated[Count | None, about("The request that a server failed in, from 1. 0 is before the first.")] = (
        None
    )
    waits: Annotated[tuple[RankWait, ...], about("Its ranks, if it was ended while one of them waited.")] = ()


class Site(Record, frozen=True):
    """Where and how a value left torch. Values of two runs pair up by site and by their order there."""

    place: Annotated[Place | None, about("The script's line.")]
    via: Annotated[str, about("The library function that asked for the value, or empty if the script did.")]
    how: Annotated[str, about("Such as item, tolist, print or save. For a decision, the operator.")]
    role: Annotated[
        Literal["result", "decision", "margin", "module", "operator"],
        about("A result, a choice in an audited run, how near it was, or a summary of what a part of the run gave."),
    ]
    joined: Annotated[bool, about("Whether its values are those after the site's first 5,000, end to end.")] = False
    rank: Rank = None
    request: Annotated[Count, about("For the numbers in a server's reply, its request, from 1. Otherwise 0.")] = 0


class Series(Record, frozen=True):
    """Values of one site, dtype and shape. Entry N is stored as N.values, N.order and N.digest."""

    site: Annotated[Site, about("Where they left torch.")]
    dtype: Annotated[str, about("Their torch dtype.")]
    shape: Annotated[tuple[Count, ...], about("Their shape.")]


class NonFinite(Record, frozen=True):
    """NaN or infinity that reached a result or made a call fail, and where it came from."""

    value: Annotated[Literal["nan", "inf"], about("Which of the two arrived.")]
    place: Annotated[Place | None, about("The script's line where it arrived.")]
    raised: Annotated[bool, about("Whether an operator raised an error on it there, in place of giving a result.")]
    harmless: Annotated[bool, about("Whether it is a mask's -inf, a missing value, or a gradient scaler's trial.")]
    source: Annotated[
        Literal["computed", "given", "unseen", "scaled"],
        about("An operator computed it, the script gave it, no operator wrote it, or a gradient scaler took it."),
    ]
    call: Annotated[OpenCall | None, about("The call that made it, if one did.")]
    made: Annotated[Literal["nan", "inf"], about("Which of the two that call made.")]
    dtype: Annotated[str, about("The dtype of that call's output.")]
    true_size: Annotated[float | None, about("That output's largest magnitude in float64, if it is finite there.")]
    nan_call: Annotated[OpenCall | None, about("The later call that turned an infinity into NaN, if one did.")]
    took_infinity: Annotated[bool, about("Whether the call made NaN from an infinity that the script gave it.")] = False


class WrittenFile(Record, frozen=True):
    """A file that a run wrote into its copy of the project. Its content is not kept."""

    name: Annotated[str, about("Its path, relative to the bundle's files.")]
    kind: Annotated[Literal["text", "tensors", "binary"], about("Text, a known format for arrays, or anything else.")]
    sha256: Annotated[Sha256, about("The hash of its content. For an archive, that of its members' checksums.")]
    numbers: Annotated[str, about("For text, the numbers of each line, without the words around them.")] = ""


class UserTests(Record, frozen=True):
    """What --expect and --check made of a run."""

    missing: Annotated[list[str], about("The expected texts that its output lacks.")]
    status: Annotated[int | None, about("The exit status of the check, or null if there is none.")]
    output: Annotated[str, about("The end of what the check printed.")]


class Process(Record, frozen=True):
    """A Python process that gave results, had its operators watched, or used a GPU."""

    key: Annotated[str, about("Which process started it, and in what order. It is the same in every run.")]
    name: Annotated[str, about("The script or program that it runs.")]
    used_gpu: Annotated[bool, about("Whether it put anything on a GPU.")]
    results: Annotated[Count, about("How many results it gave.")]
    calls: Annotated[Count, about("How many operator calls it made on the run's device, if those were watched.")]
    rank: Rank = None


class Run(Record, frozen=True):
    """One execution of the script."""

    experiment: Annotated[Experiment, about("How it was run.")]
    ending: Annotated[Ending, about("How it ended.")]
    seconds: Annotated[float, about("Its duration.")]
    stdout: Annotated[str, about("What it printed. The middle of a long output is left out.")]
    stderr: Annotated[str, about("The same for standard error.")]
    used_gpu: Annotated[bool, about("Whether it put anything on a GPU.")]
    compiled: Annotated[bool, about("Whether it called torch.compile.")]
    seeded: Annotated[dict[str, str], about("The first seed that the script gave to python, numpy and torch, if any.")]
    switches: Annotated[dict[str, bool | str], about("torch's numerics switches as the script left them.")]
    series: Annotated[list[Series], about("The index of its values.")]
    values: Annotated[RelativePath, about("The safetensors file in the bundle that holds its values.")]
    values_skipped: Annotated[Count, about("How many results were not kept. Only format 1 left any out.")]
    audit: Annotated[AuditSummary | None, about("Its operators, if it was traced or audited.")] = field(name="watch")
    host_bytes: Annotated[Count, about("Its peak memory on the host, or 0 if unknown.")] = 0
    gpu_bytes: Annotated[Count, about("Its peak memory on one GPU.")] = 0
    workers_used_gpu: Annotated[bool, about("In format 1: whether a worker, which was not watched, started a GPU.")] = (
        False
    )
    python_programs: Annotated[list[str], about("The Python programs that it started, and that were not watched.")] = (
        field(default_factory=list)
    )
    threads: Annotated[bool, about("Whether threads or workers may give their results in any order.")] = False
    written: Annotated[list[WrittenFile], about("The files that it wrote, if it ran on a copy.")] = field(
        default_factory=list
    )
    nonfinite: Annotated[list[NonFinite], about("What it found, if it followed NaN and infinity.")] = field(
        default_factory=list
    )
    steps: Annotated[Count, about("How many optimizer steps it took.")] = 0
    first_bad_step: Annotated[Count, about("In a watched run, the first step with NaN or infinity, or 0.")] = 0
    pictures: Annotated[list[Picture], about("Some of the pictures that it saved.")] = field(default_factory=list)
    settings: Annotated[list[ProgramSetting], about("The program's own switches, if it ran unchanged.")] = field(
        default_factory=list
    )
    user_tests: Annotated[UserTests | None, about("Null if the command has none, or the run was cut off.")] = None
    processes: Annotated[list[Process], about("Those that did its work, if it had several.")] = field(
        default_factory=list
    )
    replies: Annotated[list[Reply], about("For a server, one for each of the command's requests.")] = field(
        default_factory=list
    )
    attended: Annotated[bool, about("Whether the user sent its requests, as in a server's first run.")] = False

    @property
    def output(self) -> str:
        """What its user reads. A server prints only its log."""
        replied = "".join(f"{each.text}\n" for each in self.replies if each.text)
        return replied or self.stdout

    @property
    def gpu_ranks(self) -> int:
        """How many ranks it had, if it had several and used a GPU."""
        ranks = [process.rank + 1 for process in self.processes if process.rank is not None]
        return max(ranks, default=0) if self.used_gpu else 0
