"""What was seen of a compiled graph that is wrong."""

from typing import Annotated

from reprobundle.bundle.model.base import Count, Record, about


class Miscompile(Record, frozen=True):
    """Where in torch.compile a wrong result comes from."""

    graph: Annotated[Count, about("Which of the run's compiled graphs, from 0.")]
