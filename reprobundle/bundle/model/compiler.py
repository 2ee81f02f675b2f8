"""What was seen of a compiled graph that is wrong."""

from typing import Annotated, Literal

from msgspec import Meta

from reprobundle.bundle.model.base import Count, Record, about, matching

# With `eager`, the compiled graph is right and eager mode is not.
Stage = Literal["dynamo", "aot_autograd", "decompositions", "inductor", "backend", "eager"]


class Miscompile(Record, frozen=True):
    """Where in torch.compile a wrong result comes from."""

    graph: Annotated[Count, about("Which of the run's compiled graphs, from 0.")]
    backend: Annotated[str, about("The name of the backend that compiled it.")] = ""
    backward: Annotated[bool, about("Whether the fault is in its backward pass.")] = False
    in_float64: Annotated[bool, about("Whether its reference is the graph in float64, and not just eager mode.")] = (
        False
    )
    stage: Annotated[Stage | None, about("The first stage that gets it wrong. Null if that was not found.")] = None
    setting: Annotated[
        Annotated[str, matching(r"[\w.]+")] | None, about("The Inductor setting that makes the wrong steps right.")
    ] = None
    steps: Annotated[Count, about("How many of its steps are enough to show the fault, or 0 if unknown.")] = 0
    operators: Annotated[
        Annotated[tuple[str, ...], Meta(max_length=12)], about("The main operator of each of those steps.")
    ] = ()
    is_smallest: Annotated[bool, about("Whether the search for fewer steps had time to end.")] = False
    dynamic: Annotated[bool, about("Whether the fault needs dynamic shapes.")] = False
    is_reused: Annotated[bool, about("For Dynamo, whether it had made the graph for an earlier call.")] = False
    library_line: Annotated[str | None, about("The file and line that call the operator, if they are a library's.")] = (
        None
    )
