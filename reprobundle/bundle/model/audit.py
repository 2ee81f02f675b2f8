"""What was seen of the operators in a run."""

from typing import Annotated, Literal

from msgspec import Meta, field

from reprobundle.bundle.model.base import (
    Count,
    DeviceType,
    GpuIndex,
    Layout,
    Place,
    Rank,
    Record,
    RelativePath,
    about,
    matching,
)
from reprobundle.bundle.model.collectives import Exchange
from reprobundle.bundle.model.compiler import Miscompile

OperatorName = Annotated[str, matching(r"\w+\.\w+(\.\w+)?")]
Kind = Literal[
    "wrong",
    "unspecified",
    "varies",
    "random",
    "low_precision",
    "uninitialised",
    "unsynchronised",
    "nan",
    "unaudited",
    "raised",
    "miscompiled",
    "no_cpu_path",
    "graphed",
    "frozen",
]
# The ways in which a call may be less precise than its dtype suggests, from the most general to the most specific.
LowPrecision = Literal[
    "sixteen_bits",
    "tf32",
    "bfloat16_for_float32",
    "flushed_denormals",
    "running_totals",
    "through_bfloat16",
    "underflow",
    "one_pass_variance",
    "statistic_overflows",
    "short_accumulator",
]
LaunchReason = Literal["stray_load", "stray_store", "race", "tuning"]
ObservationReason = Literal[
    LowPrecision, LaunchReason, "dropout", "to_host", "other_stream", "freed_early", "intermittent", "draws"
]
Reference = Literal["float64", "interpreter", "cpu_path", "cpu_run"]


class StoredTensor(Record, frozen=True, omit_defaults=True):
    """A tensor, as a view of stored bytes. Tensors that name one storage overlap as they did in the run."""

    storage: Annotated[Annotated[str, matching(r"\d+")], about("The key of its bytes in the safetensors file.")]
    dtype: Annotated[Annotated[str, matching(r"\w+")], about("The torch dtype.")]
    shape: Annotated[list[Count], about("The size of each dimension.")]
    strides: Annotated[list[Count], about("The step of each dimension, in elements.")]
    offset: Annotated[Count, about("Where it starts in the storage, in elements.")]
    on_host: Annotated[bool, about("Whether it was on the CPU, in a call on the GPU.")] = False


class Value(Record, frozen=True, omit_defaults=True):
    """An operator's argument or output. At most one key is set, and none means None."""

    tensor: Annotated[StoredTensor | None, about("A tensor.")] = None
    items: Annotated["list[Value] | None", about("A list.")] = None
    plain: Annotated[bool | int | str | None, about("A boolean, an integer or a string.")] = None
    number: Annotated[str | None, about("A float or complex number as Python writes it, since JSON has no NaN.")] = None
    constant: Annotated[str | None, about("A dtype, layout or memory format: an attribute of torch.")] = None


class Evidence(Record, frozen=True):
    """One call of a suspect operator, kept so that any machine can judge it again."""

    member: Annotated[RelativePath, about("The safetensors file in the bundle that holds the storages.")]
    arguments: Annotated[dict[str, Value], about("The arguments before the call, by their names in the schema.")]
    outputs: Annotated[dict[str, Value], about("What it returned, by position, and what it changed, by name.")]
    sliced: Annotated[bool, about("Whether the call was too large, and this is a part that still fails.")]
    relaxed: Annotated[bool, about("Whether a switch let it use less precision than its dtype, such as TF32.")]
    architecture: Annotated[str, about("The chip that ran it, or cpu.")]


Ratio = Annotated[float, Meta(ge=0, le=1e30)]


class ErrorMap(Record, frozen=True):
    """Where an output is wrong. Its last dimension longer than 1 gives the columns, and the others the rows."""

    shape: Annotated[list[Count], about("The output's shape.")]
    cells: Annotated[
        Annotated[list[Annotated[list[Ratio], Meta(max_length=64)]], Meta(max_length=64)],
        about("The largest error over its bound in each block. Over 1 is wrong, and 1e30 is beyond measure."),
    ]


class Fault(Record, frozen=True):
    """How far an output is from its reference."""

    output: Annotated[str, about("Which output: a position, or the name of the argument that was changed.")]
    wrong_elements: Annotated[Count, about("How many elements are beyond their bound.")]
    elements: Annotated[Count, about("How many elements the output has.")]
    index: Annotated[list[Count], about("The position of the worst element.")]
    expected: Annotated[str, about("The reference's value there.")]
    actual: Annotated[str, about("The operator's value there.")]
    times_bound: Annotated[float | None, about("That error over its bound, or null if exact or not finite.")]
    confirmed_by: Annotated[str | None, about("The independent reference that shows this side wrong, if any.")]
    map: Annotated[ErrorMap | None, about("Where the errors lie, for a fault that has a bound.")] = None
    marginal: Annotated[bool, about("Whether the excess is too slight to count as a defect by itself.")] = False
    wrong_size: Annotated[bool, about("Whether the output has another number of elements than it should.")] = False
    against: Annotated[Reference, about("What the reference is. docs/format.md explains each kind.")] = "float64"


ProgramId = tuple[Count, Count, Count]


class LaunchFault(Record, frozen=True):
    """Where a Triton launch goes wrong. The keys from `file` on are for a stray access or a race."""

    programs: Annotated[Count, about("How many programs its grid has.")]
    interpreted: Annotated[Count, about("How many of those were interpreted.")]
    argument: Annotated[str, about("The kernel's parameter that the access goes through, or else the wrong output.")]
    file: Annotated[str | None, about("The name of the file that has the access.")] = None
    line: Annotated[Count | None, about("Its line in that file.")] = None
    offset: Annotated[int | None, about("What it reaches, in elements from the argument's first.")] = None
    program: Annotated[ProgramId | None, about("The program that makes it.")] = None
    other_program: Annotated[ProgramId | None, about("In a race, another program that uses that element.")] = None


class Observation(Record, frozen=True):
    """Something that an operator did which could explain a difference, where it first happened."""

    kind: Annotated[Kind, about("What it did. docs/format.md explains each kind.")]
    operator: Annotated[OperatorName, about("Such as aten.mm.default.")]
    device: Annotated[DeviceType, about("Where it ran.")]
    detail: Annotated[str, about("The particulars, in words.")]
    place: Annotated[Place | None, about("The script's line. For a backward operator, that of its forward call.")]
    module: Annotated[str | None, about("The path of the torch.nn.Module that called it.")]
    inputs: Annotated[list[Layout], about("Its tensor arguments.")]
    hits: Annotated[Count, about("In how many calls this was seen.")] = 1
    calls: Annotated[Count, about("How often the operator was called on that device.")] = 1
    fault: Annotated[Fault | None, about("For a wrong result, how wrong.")] = None
    evidence: Annotated[Evidence | None, about("For a wrong result, the call itself, unless it was too large.")] = None
    reason: Annotated[ObservationReason | None, about("The particulars as a code, where they decide anything.")] = None
    rank: Rank = None
    gpu_index: GpuIndex = 0
    miscompile: Annotated[Miscompile | None, about("For a wrong compiled graph, where it goes wrong.")] = None
    scripts: Annotated[tuple[str, ...], about("Programs of the reporter's code that may show the fault alone.")] = ()
    launch: Annotated[LaunchFault | None, about("For a wrong Triton launch, where it goes wrong.")] = None

    @property
    def comes_and_goes(self) -> bool:
        return self.reason == "intermittent" and self.hits < self.calls


class ErrorSample(Record, frozen=True):
    """The call that came nearest to its bound, or went furthest beyond it, in one stretch of an audited run."""

    call: Annotated[Count, about("Its position among the run's audited calls, from 0.")]
    operator: Annotated[OperatorName, about("Such as aten.mm.default.")]
    module: Annotated[str | None, about("The path of the torch.nn.Module that called it.")]
    times_bound: Annotated[Ratio, about("Its error over its bound. Over 1 is wrong, and 1e30 is beyond measure.")]


class SuspectExchange(Record, frozen=True):
    """The first call of a collective that gave one rank a wrong result."""

    call: Annotated[Observation, about("Where that rank made it, and how many of its calls were wrong.")]
    exchange: Annotated[Exchange, about("What went in and what came out. Each diagnosis judges it anew.")]


class AuditSummary(Record, frozen=True):
    """The operators of a traced or audited run."""

    calls: Annotated[Count, about("Operator calls that computed something on the run's device.")]
    audited: Annotated[Count, about("How many of those were held against a reference.")]
    observations: Annotated[list[Observation], about("What stood out, in order of first occurrence.")]
    readings: Annotated[list[ErrorSample], about("Error against bound along the run, in at most 400 stretches.")] = (
        field(default_factory=list)
    )
    screened: Annotated[Count, about("How many audited calls were cleared on their own device, not by the CPU.")] = 0
    foreign: Annotated[
        list[str] | None, about("What it used that can run kernels unseen by torch. Null if that was not looked for.")
    ] = None
    collectives: Annotated[list[SuspectExchange], about("The collectives that failed their check across ranks.")] = (
        field(default_factory=list)
    )
