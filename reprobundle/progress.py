"""Progress goes to stderr, so that stdout holds results alone."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from reprobundle.reports.text import printable


def say(message: str) -> None:
    click.echo(f"reprobundle: {printable(message)}", err=True)


@contextmanager
def step(title: str) -> Iterator[None]:
    """Name a silent step as it starts, and give its duration on the same line."""
    click.echo(f"reprobundle: {printable(title)} ... ", err=True, nl=False)
    started = time.monotonic()
    try:
        yield
    finally:
        click.echo(f"{time.monotonic() - started:.1f} s", err=True)
