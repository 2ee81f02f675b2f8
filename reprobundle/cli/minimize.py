from pathlib import Path
from typing import TYPE_CHECKING

import click

from reprobundle import progress
from reprobundle.cli.options import SECONDS, bundle_argument
from reprobundle.diagnosis.effort import MINIMIZE_SECONDS
from reprobundle.errors import BadInputError

if TYPE_CHECKING:
    from reprobundle.bundle.model.reproducer import Reproducer


@click.command()
@bundle_argument
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The script to write. [default: standard output]",
)
@click.option("--pytest", "as_test", is_flag=True, help="Write a pytest test instead of a script.")
@click.option("--operator", metavar="NAME", help="Which finding, by part of its operator's name. [default: the first]")
@click.option("--python", metavar="EXE", help="The interpreter to try the script with.")
@click.option(
    "--timeout",
    type=SECONDS,
    default=MINIMIZE_SECONDS,
    metavar="S",
    show_default=True,
    help="How long to shrink the call, if the bundle has no reproducer yet.",
)
def minimize(
    path: Path, output: Path | None, as_test: bool, operator: str | None, python: str | None, timeout: float
) -> None:
    """Write a standalone script that shows a kernel or crash finding in one call. Runs none of the bundle's code."""
    from reprobundle.bundle.read import open_bundle
    from reprobundle.minimize.session import reproducer_of
    from reprobundle.runtimes.host import HostRuntime, find_python

    if output and output.exists() and output.stat().st_size and not _is_a_reproducer(output):
        raise BadInputError(f"{output} exists and is not a reproducer. Choose another name with -o.")
    with open_bundle(path) as bundle:
        reproducer, status = reproducer_of(bundle, operator, HostRuntime(find_python(python)), timeout)
    _write(reproducer, output, as_test)
    progress.say(f"wrote {output}. {status}" if output else status)


def _is_a_reproducer(path: Path) -> bool:
    with path.open("rb") as source:
        return source.read(7) == b"# aten."


def _write(reproducer: "Reproducer", output: Path | None, as_test: bool) -> None:
    from reprobundle.minimize.script import pytest_for, script_for

    text = pytest_for(reproducer) if as_test else script_for(reproducer)
    if output is None:
        click.echo(text, nl=False)
        return
    try:
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInputError(f"cannot write {output}: {error.strerror}. Choose another place with -o.") from error
