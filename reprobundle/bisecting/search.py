"""Halve a range of releases, stepping round those that cannot tell."""

from collections.abc import Callable, Sequence

from reprobundle.bundle.model.bisection import Step


def narrow(older: Step, newer: Step, releases: Sequence[str], try_: Callable[[str], Step]) -> tuple[Step, Step]:
    """The nearest two releases whose answers differ. `releases` lie between the ends, oldest first."""
    untried = list(releases)
    while untried:
        middle = len(untried) // 2
        step = try_(untried[middle])
        if step.answer == older.answer:
            older, untried = step, untried[middle + 1 :]
        elif step.answer == newer.answer:
            newer, untried = step, untried[:middle]
        else:
            del untried[middle]
    return older, newer
