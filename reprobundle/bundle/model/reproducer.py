"""One call that shows a fault, as data from which a script is written, or as the reporter's own code.

The patterns of a `Reproducer` keep its data from becoming code: no path, free text or other function fits them.
"""

from typing import Annotated, Literal

from msgspec import Meta, field

from reprobundle.bundle.model.audit import OperatorName
from reprobundle.bundle.model.base import Count, DeviceType, Record, about, matching
from reprobundle.bundle.model.environment import Version
from reprobundle.probe.minimize.vocabulary import BACKENDS, CONSTANT, DTYPE, FUNCTION, NAME, NUMBER, SWITCHES, WORDS

Name = Annotated[str, matching(NAME)]
Number = Annotated[str, matching(NUMBER)]
Dtype = Annotated[str, matching(DTYPE)]
Shape = Annotated[list[Count], Meta(max_length=64)]


class Values(Record, frozen=True, omit_defaults=True):
    """A tensor's elements. They are repeated along each dimension that has size 1 here."""

    shape: Annotated[Shape, about("Their shape.")]
    numbers: Annotated[list[Number], about("All of them, one for all, or one for the rest and one for each place.")] = (
        field(default_factory=list)
    )
    places: Annotated[list[Count], about("The flat positions of the second and later numbers.")] = field(
        default_factory=list
    )
    bits_of: Annotated[Dtype | None, about("The integer type in which the numbers give raw bits, if they do.")] = None
    cycle: Annotated[tuple[int, Count] | None, about("Integers that count up from a start, with a period.")] = None
    packed: Annotated[Annotated[str, matching("[0-9a-f]*")], about("Their bytes, through zlib, in hexadecimal.")] = ""


class Operand(Record, frozen=True, omit_defaults=True):
    """A tensor to build."""

    dtype: Annotated[Dtype, about("The torch dtype.")]
    shape: Annotated[Shape, about("The size of each dimension.")]
    strides: Annotated[Shape, about("The step of each dimension, in elements.")]
    values: Annotated[Values, about("Its elements.")]
    offset: Annotated[Count, about("Where it starts in its storage, in elements.")] = 0
    on_host: Annotated[bool, about("Whether it stays on the CPU in a GPU call.")] = False
    requires_grad: Annotated[bool, about("Whether its gradient is computed.")] = False


class Argument(Record, frozen=True, omit_defaults=True):
    """At most one key is set, and none means None."""

    tensor: Annotated[Operand | None, about("A tensor.")] = None
    items: Annotated["list[Argument] | None", about("A list.")] = None
    number: Annotated[Number | None, about("A boolean or a number, as Python writes it.")] = None
    word: Annotated[Annotated[str, matching("|".join(WORDS))] | None, about("A mode, such as mean.")] = None
    constant: Annotated[Annotated[str, matching(CONSTANT)] | None, about("A dtype, layout or memory format.")] = None
    device: Annotated[Literal["own", "host"] | None, about("The device under test, or the CPU.")] = None
    same_as: Annotated[Name | None, about("The name of an earlier argument, which is passed again.")] = None


class Expectation(Record, frozen=True, omit_defaults=True):
    """Which tensor is looked at after the call, and what it must hold."""

    expected: Annotated[Operand, about("The reference's values.")]
    tolerance: Annotated[Annotated[float, Meta(ge=0, le=1e308)], about("The error that rounding allows in them.")]
    argument: Annotated[Name | None, about("The argument to look at, or null for what the call returns.")] = None
    position: Annotated[Count | None, about("Which of its items, if it has several.")] = None
    gradient: Annotated[bool, about("Whether to look at that argument's gradient.")] = False
    places: Annotated[list[Count], about("The flat positions to look at. Empty for all.")] = field(default_factory=list)


class Reproducer(Record, frozen=True, kw_only=True, omit_defaults=True):
    """One call that failed in a fresh process on the reporter's machine."""

    operator: Annotated[OperatorName, about("The operator at fault.")]
    device: Annotated[DeviceType, about("Where it fails.")]
    failure: Annotated[Literal["wrong", "raises", "dies", "hangs"], about("How it fails.")]
    torch: Annotated[Version, about("The torch that it failed on.")]
    architecture: Annotated[Annotated[str, matching(r"\w{1,40}")], about("The chip that it failed on, or cpu.")]
    function: Annotated[Annotated[str, matching(FUNCTION)], about("What is called, as a path below torch.")]
    arguments: Annotated[dict[Name, Argument], about("Its arguments, in order.")]
    positional: Annotated[Count, about("How many of those are passed without their names.")]
    gradient: Annotated[Operand | None, about("For a backward operator, the gradient of the call's result.")] = None
    attention: Annotated[
        Annotated[str, matching("|".join(BACKENDS.values()))] | None, about("The attention backend to choose.")
    ] = None
    switches: Annotated[
        dict[Annotated[str, matching("|".join(SWITCHES))], bool], about("The switches that the fault needs.")
    ] = field(default_factory=dict)
    variables: Annotated[dict[str, str], about("The reporter's variables that change numerics.")] = field(
        default_factory=dict
    )
    expectation: Annotated[Expectation | None, about("For a wrong result, the right one.")] = None
    repeats: Annotated[Annotated[int, Meta(ge=1, le=10_000)], about("How often to try, if it comes and goes.")] = 1
    gpu_only: Annotated[bool, about("Whether the CPU cannot make this call.")] = False
    library_line: Annotated[
        Annotated[str, matching(r"(MIOpenDriver|hipblaslt-bench|rocblas-bench)( [A-Za-z0-9_.,:=+-]+)+")] | None,
        about("The command with which AMD's library repeats the call, if it logged one."),
    ] = None


class CodeReproducer(Record, frozen=True, kw_only=True):
    """A program that shows a fault in a kernel outside ATen or in a compiled graph. It is the reporter's code."""

    operator: Annotated[OperatorName, about("The kernel or operator at fault.")]
    device: Annotated[DeviceType, about("Where it fails.")]
    torch: Annotated[Version, about("The torch that it failed on.")]
    compiled: Annotated[bool, about("Whether the operator is wrong only under torch.compile.")]
    variables: Annotated[dict[str, str], about("The reporter's variables that change numerics.")]
    source: Annotated[str, about("Its text. Nothing but a capture runs it.")]
