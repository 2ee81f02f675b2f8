"""The options that set how much work a diagnosis may spend."""

import functools
from collections.abc import Callable
from typing import Any

import click

from reprobundle.diagnosis.effort import MINIMIZE_SECONDS, Effort


def effort_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command gets them as one argument, `effort`."""

    @click.option(
        "--minimize-time",
        type=click.FloatRange(min=0, max=1e6),
        default=MINIMIZE_SECONDS,
        metavar="S",
        show_default=True,
        help="How long to shrink each faulty call into a reproducer. 0 makes none.",
    )
    @functools.wraps(command)
    def with_effort(minimize_time: float, **others: Any) -> Any:
        return command(effort=Effort(minimize_time), **others)

    return with_effort
