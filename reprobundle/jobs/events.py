"""What the probe writes. The script shares its process, so every event is checked like any other input."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from reprobundle.bundle.model.audit import (
    ErrorSample,
    Fault,
    Kind,
    LaunchFault,
    Observation,
    ObservationReason,
    OperatorName,
    Value,
)
from reprobundle.bundle.model.base import Count, DeviceType, Layout, Place
from reprobundle.bundle.model.collectives import Collective
from reprobundle.bundle.model.compiler import Miscompile
from reprobundle.bundle.model.environment import Gpu, Origin, System, TorchBuild
from reprobundle.bundle.model.reproducer import Reproducer
from reprobundle.bundle.model.runs import NonFinite, OpenCall, Site, UserTests, WrittenFile
from reprobundle.bundle.model.servers import Credential, Port, Status
from reprobundle.bundle.model.settings import ProgramSetting
from reprobundle.errors import ReprobundleError
from reprobundle.jobs.job import Outcome
from reprobundle.probe.base import log

Span = tuple[Count, Count]


class Event(Struct, frozen=True, kw_only=True, tag_field="event", tag=str.lower):
    pid: int = 0


class Machine(Event, frozen=True):
    python: str
    system: System


class Torch(Event, frozen=True):
    build: TorchBuild
    gpus: list[Gpu]


class Distribution(Struct, frozen=True):
    name: str
    version: str
    origin: Origin
    modules: list[str]
    requires: list[str]

    @property
    def plain_version(self) -> str:
        """In the characters that a manifest allows."""
        return re.sub(r"[^A-Za-z0-9.+!_-]", "_", self.version)


class Installed(Event, frozen=True):
    distribution: Distribution


class ToolOutput(Struct, frozen=True):
    output: str
    problem: str | None


class RawMachineFacts(Event, frozen=True, tag="readings"):
    """Raw text, with serial numbers and user names in it. Only what is parsed out of it may be kept."""

    tools: dict[str, ToolOutput] = field(default_factory=dict)
    kfd_nodes: dict[int, str] = field(default_factory=dict)
    kfd_denied: bool = False
    rocm_release: str | None = None
    amdgpu_version: str | None = None
    nvidia_version: str | None = None
    dxg: bool = False
    variables: dict[str, str] = field(default_factory=dict)


class Library(Event, frozen=True):
    name: str
    version: str | None
    problem: str | None


class Began(Event, frozen=True):
    step: str
    claimed: bool | None


class Tried(Event, frozen=True):
    step: str
    outcome: Literal["passed", "wrong", "raised", "absent"]
    detail: str


class Shape(Event, frozen=True):
    name: str
    family: str
    dtype: str


class Raised(Event, frozen=True):
    error: str
    message: str
    place: Place | None


class FailedTest(Event, frozen=True, tag="test_failed"):
    error: str
    message: str
    place: Place | None


class Waited(Event, frozen=True):
    seconds: float


class Cut(Event, frozen=True):
    steps: Count


class Seeded(Event, frozen=True):
    library: str
    seed: str


class Compiled(Event, frozen=True):
    pass


class GpuStarted(Event, frozen=True, tag="gpu_started"):
    pass


class Entered(Event, frozen=True):
    key: str
    name: str
    rank: Count | None


class Launched(Event, frozen=True):
    """A batch file started Python with these arguments."""

    words: list[str]
    folder: str
    variables: dict[str, str]


class Unentered(Event, frozen=True):
    """It had loaded torch and had not entered. A slow one may still do so."""

    child: int
    name: str


class Ranked(Event, frozen=True):
    rank: Count


class Died(Event, frozen=True):
    child: int
    signal: int


class Killing(Event, frozen=True):
    child: int


class Stopping(Event, frozen=True):
    pass


class State(Event, frozen=True):
    host_bytes: Count
    gpu_bytes: Count
    switches: dict[str, bool | str]
    final: bool


class ValueRecorded(Event, frozen=True, tag="value"):
    site: Site
    dtype: str
    shape: tuple[Count, ...]
    stored: Annotated[str, Meta(pattern="^(bool|u?int(8|16|32|64)|float(32|64))$")]
    span: Span
    digest: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class StoredCall(Struct, frozen=True):
    arguments: dict[str, Value]
    outputs: dict[str, Value]
    sliced: bool
    relaxed: bool
    architecture: str
    storages: list[Span]


class Observed(Event, frozen=True):
    kind: Kind
    operator: OperatorName
    device: DeviceType
    detail: str
    place: Place | None
    module: str | None
    inputs: list[Layout]
    fault: Fault | None = None
    stored: StoredCall | None = None
    reason: ObservationReason | None = None
    gpu_index: Count = 0
    miscompile: Miscompile | None = None
    scripts: tuple[str, ...] = ()
    launch: LaunchFault | None = None

    def observation(self, **more: Any) -> Observation:
        fields = msgspec.structs.asdict(self)
        del fields["stored"], fields["pid"]
        return Observation(**{**fields, **more})


class Part(Struct, frozen=True):
    """`peer` is the member of the group that it goes to or comes from. None stands for all of them."""

    peer: Count | None
    operand: Count
    dtype: str
    elements: Count
    checksum: Count
    sample: Span
    blocks: Span


class CollectiveCall(Event, frozen=True, tag="collective"):
    """One rank's part in call `number` of `channel`. `received` is None if its result was never read."""

    operator: OperatorName
    device: DeviceType
    place: Place | None
    module: str | None
    inputs: list[Layout]
    gpu_index: Count
    collective: Collective
    reduction: str | None
    backend: str
    channel: str
    number: Count
    sequence: int
    member: Count
    members: Count
    root: int | None
    sent: list[Part]
    received: list[Part] | None


class GroupProgress(Struct, frozen=True):
    name: str
    ranks: list[Count]
    entered: int


class RankState(Struct, frozen=True):
    rank: Count
    groups: list[GroupProgress]
    call: str | None
    step: str | None
    group: str | None
    peer: Count | None
    place: Place | None


class Whereabouts(Event, frozen=True):
    state: RankState | None  # None once it has moved on


class Stalled(Event, frozen=True):
    states: list[RankState]
    exits: list[tuple[int, int]]  # each process that gave up unnoticed, with its status


class Tally(Event, frozen=True):
    calls: Count
    audited: Count
    counts: list[tuple[Count, Count]]  # hits and calls, for each observation in turn
    readings: list[ErrorSample] = field(default_factory=list)
    screened: Count = 0


class NonFiniteFound(Event, frozen=True, tag="nonfinite"):
    found: NonFinite


class Written(Event, frozen=True):
    file: WrittenFile


class PictureSaved(Event, frozen=True, tag="picture"):
    """`name` is a file in the probe's folder, which holds a copy of the picture at `path`."""

    path: str
    name: Annotated[str, Meta(pattern=r"^picture-[0-9]+\Z", max_length=20)]
    certain: bool = True  # false if it only appeared in the user's folder while the run lasted


class SettingSeen(Event, frozen=True, tag="setting"):
    setting: ProgramSetting


class Stepped(Event, frozen=True):
    steps: Count
    first_bad_step: Count


class Tested(Event, frozen=True):
    tests: UserTests


class Foreign(Event, frozen=True):
    names: list[str]


class Failed(Event, frozen=True):
    call: OpenCall
    message: str


class Judged(Event, frozen=True):
    kind: Literal["ok", "wrong", "unspecified", "unaudited"]
    detail: str
    fault: Fault | None
    blames_cpu: bool


class Extracted(Event, frozen=True):
    call: StoredCall


class Minimized(Event, frozen=True):
    """Each one is smaller than the last. With no reproducer, `problem` says why."""

    reproducer: Reproducer | None
    problem: str = ""


class Read(Event, frozen=True):
    path: str
    relative: bool
    copy: str | None
    stamp: str = ""  # as the file was when it was first read
    size: Count = 0


class Wrote(Event, frozen=True):
    path: str
    relative: bool


class Found(Event, frozen=True):
    path: str
    relative: bool
    size: Count | None  # None for a folder
    modified: Count = 0  # in microseconds


class Listed(Event, frozen=True):
    path: str
    names: list[str]


class Link(Event, frozen=True):
    path: str
    target: str


class Answered(Event, frozen=True):
    prompt: str
    code: str
    answer: str


class Noted(Event, frozen=True):
    what: Literal[
        "python_program",
        "thread",
        "named_descriptor",
        "opened_descriptor",
        "imported",
        "connected",
        "hub_file",
        "left_out",
        "import_folder",
        "program",
        "program_failed",
        "refused_write",
        "unpacked_file",
        "needs_ipython",
    ]
    name: str


class Listening(Event, frozen=True):
    port: Port  # that the program asked for
    real_port: Port
    kind: Literal["http", "own", "other"]
    is_main: bool
    has_routes: bool
    time: float


class RequestSeen(Event, frozen=True, tag="request"):
    key: str
    number: Count  # among the recorded requests, or 0 if it is not one of those sent again
    is_own: bool
    port: Port
    method: Annotated[str, Meta(pattern=r"^[A-Z]{3,10}\Z")]
    target: Annotated[str, Meta(pattern=r"^/[!-~]*\Z")]
    headers: dict[str, str]
    credentials: list[Credential]
    span: Span
    time: float


class HandledError(Struct, frozen=True):
    error: str
    message: str
    place: Place | None

    @property
    def raised(self) -> Raised:
        return Raised(self.error, self.message, self.place)


class ReplySeen(Event, frozen=True, tag="reply"):
    key: str
    status: Status
    media_type: str
    encoding: str
    span: Span
    ended: Literal["complete", "abandoned", "dropped"]  # the last two by the client and by the server
    error: HandledError | None
    time: float


class JobEnded(Event, frozen=True, tag="job"):
    key: str
    outcome: Literal["done", "failed", "cancelled", "unknown"]
    time: float
    text: str = ""
    error: HandledError | None = None


class Running(Struct, frozen=True):
    call: OpenCall
    started: float
    pid: int


AnyEvent = (
    Machine | Torch | Installed | RawMachineFacts | Library | Began | Tried | Raised | Seeded | Compiled | GpuStarted
    | State | ValueRecorded | Observed | Tally | Failed | Judged | Extracted | Minimized | Read | Wrote | Noted
    | Found | Listed | Link | FailedTest | Cut | Waited | NonFiniteFound | Written | Answered | PictureSaved
    | SettingSeen | Stepped | Tested | Foreign | Entered | Launched | Unentered | Ranked | Died | Killing | Stopping
    | Shape | Listening | RequestSeen | ReplySeen | JobEnded
    | CollectiveCall | Whereabouts | Stalled
)  # fmt: skip
Wanted = TypeVar("Wanted", bound=Event)
_decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(AnyEvent)


@dataclass(frozen=True)
class Events:
    events: list[Event]
    stored_bytes: bytes
    running: list[Running]  # the operator call that each traced process is in

    def all(self, kind: type[Wanted]) -> Iterator[Wanted]:
        return (event for event in self.events if isinstance(event, kind))

    def last(self, kind: type[Wanted]) -> Wanted | None:
        return next((event for event in reversed(self.events) if isinstance(event, kind)), None)

    def last_of_each(self, kind: type[Wanted]) -> dict[int, Wanted]:
        """By process."""
        return {event.pid: event for event in self.all(kind)}

    def noted(self, what: str) -> list[str]:
        return list(dict.fromkeys(event.name for event in self.all(Noted) if event.what == what))

    def bytes_in(self, span: Span) -> bytes:
        return self.stored_bytes[span[0] : span[1]]


def read(outcome: Outcome) -> Events:
    def content(name: str) -> bytes:
        path = outcome.out / name
        return path.read_bytes() if path.is_file() else b""

    try:
        # A process that was killed may leave half a last line.
        events = [_decoder.decode(line) for line in content(log.EVENTS).split(b"\n")[:-1]]
        calls = (content(path.name).partition(b"\n")[0] for path in outcome.out.glob(log.OPEN_CALL.format("*")))
        running = [each for call in calls if (each := msgspec.json.decode(call or b"null", type=Running | None))]
    except msgspec.DecodeError as error:
        raise ReprobundleError(
            f"the record of a run is damaged ({error}). The script may have written over it."
        ) from error
    return Events(events, content(log.BYTES), sorted(running, key=lambda each: each.started))
