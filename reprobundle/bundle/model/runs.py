"""One execution of the script."""

from typing import Annotated, Literal

from msgspec import Meta

from reprobundle.bundle.model.audit import OperatorName, Watch
from reprobundle.bundle.model.base import Count, Layout, Place, Record, RelativePath, Side, about

Seed = Annotated[int, Meta(ge=0, lt=2**32)]
Instrument = Literal["none", "trace", "audit"]
ChangeKind = Literal[
    "same_draws",
    "eager_draws",
    "deterministic",
    "no_tf32",
    "float32",
    "float64",
    "exact_rounding",
    "jitter",
    "eager",
    "zero_empty",
    "synchronise",
    "on_cpu",
    "replace",
    "switch",
    "claim_gpu",
    "no_dropout",
    "unscreened",
]


class Change(Record, frozen=True, order=True):
    """One thing done differently in a run."""

    kind: Annotated[ChangeKind, about("What is changed. docs/format.md explains each kind.")]
    target: Annotated[str, about("The operator or switch that it applies to, or empty.")] = ""


class Experiment(Record, frozen=True):
    """How the script was run."""

    side: Annotated[Side, about("On the GPU, or as on a machine with none.")]
    changes: Annotated[tuple[Change, ...], about("What was done differently, sorted.")] = ()
    instrument: Annotated[Instrument, about("Whether operators were left alone, traced, or also audited.")] = "none"
    seed_offset: Annotated[Count, about("What was added to the bundle's starting seed.")] = 0
    repeat: Annotated[Count, about("Tells otherwise equal runs apart, from 0.")] = 0


class OpenCall(Record, frozen=True):
    """The operator call that a traced run ended in."""

    operator: Annotated[OperatorName, about("Such as aten.mm.default.")]
    device: Annotated[Side, about("Where it ran.")]
    place: Annotated[Place | None, about("The script's line.")]
    module: Annotated[str | None, about("The path of the torch.nn.Module that called it.")]
    inputs: Annotated[list[Layout], about("Its tensor arguments.")]
    seconds: Annotated[float, about("How long it had been running when the process ended.")] = 0.0


class Ending(Record, frozen=True):
    """How a run ended."""

    kind: Annotated[
        Literal["finished", "exit", "exception", "signal", "timeout", "interrupted"],
        about("Normally, by a non-zero exit, an uncaught exception, a signal, the time limit, or Ctrl-C."),
    ]
    error: Annotated[str, about("The exception's type, the signal's name or the exit status. Otherwise empty.")] = ""
    message: Annotated[str, about("The exception's message.")] = ""
    place: Annotated[Place | None, about("The script's line that the exception passed through last.")] = None
    call: Annotated[OpenCall | None, about("In a traced run, the operator that failed or never returned.")] = None
    steps: Annotated[Count, about("If it finished by being cut, after how many optimizer steps. Otherwise 0.")] = 0


class Site(Record, frozen=True):
    """Where and how a value left torch. Values of two runs pair up by site and by their order there."""

    place: Annotated[Place | None, about("The script's line.")]
    via: Annotated[str, about("The library function that asked for the value, or empty if the script did.")]
    how: Annotated[str, about("Such as item, tolist, print or save. For a decision, the operator.")]
    role: Annotated[
        Literal["result", "decision", "margin"],
        about("A result of the script, a discrete choice inside an audited run, or how near that choice was."),
    ]


class Series(Record, frozen=True):
    """Values of one site, dtype and shape. Entry N is stored as N.values, N.order and N.digest."""

    site: Annotated[Site, about("Where they left torch.")]
    dtype: Annotated[str, about("Their torch dtype.")]
    shape: Annotated[tuple[Count, ...], about("Their shape.")]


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
    values_skipped: Annotated[Count, about("How many results were not kept, because a site gave too many.")]
    watch: Annotated[Watch | None, about("Its operators, if it was traced or audited.")]
    host_bytes: Annotated[Count, about("Its peak memory on the host, or 0 if unknown.")] = 0
    gpu_bytes: Annotated[Count, about("Its peak memory on one GPU.")] = 0
    workers_used_gpu: Annotated[bool, about("Whether one of its multiprocessing workers started a GPU.")] = False
