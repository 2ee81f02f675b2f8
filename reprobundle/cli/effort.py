"""The options that set how much work a diagnosis may spend."""

import functools
from collections.abc import Callable
from typing import Any

from reprobundle.diagnosis.effort import Effort


def effort_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command gets them as one argument, `effort`."""

    @functools.wraps(command)
    def with_effort(**others: Any) -> Any:
        return command(effort=Effort(), **others)

    return with_effort
