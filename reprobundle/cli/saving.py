"""Where and how `capture` saves a bundle, and what it says of that at the end."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from reprobundle import progress
from reprobundle.errors import BadInputError

if TYPE_CHECKING:
    from reprobundle.bundle.model.manifest import Manifest
    from reprobundle.capture.saving import Destination


def saving_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The keywords of `destination`."""
    return click.option(
        "-o",
        "--output",
        type=click.Path(dir_okay=False, path_type=Path),
        help="The bundle to write. [default: SCRIPT.repro.zip]",
    )(command)


def destination(name: str, output: Path | None) -> "Destination":
    from reprobundle.capture.saving import Destination

    output = output or Path(f"{name}.repro.zip")
    if not os.access(output.parent, os.W_OK):
        raise BadInputError(f"cannot write into {output.parent}. Create that folder, or choose another with -o.")
    if output.exists() and output.stat().st_size and output.suffix != ".zip":
        raise BadInputError(f"{output} exists and is not a .zip. Choose another name with -o.")
    return Destination(output)


def announce(manifest: "Manifest", saved: "Destination") -> None:
    from reprobundle.bundle.write import ATTACHMENT_LIMIT
    from reprobundle.reports.contents import render_contents
    from reprobundle.reports.terminal import render_verdict
    from reprobundle.reports.text import size

    output = saved.path
    if manifest.verdict:
        click.echo(f"\n{render_verdict(manifest.verdict)}", err=True)
    written = output.stat().st_size
    click.echo(f"\nWrote {output} ({size(written)})\n{render_contents(manifest)}", err=True)
    if written >= ATTACHMENT_LIMIT:
        progress.say(f"GitHub takes attachments under {size(ATTACHMENT_LIMIT)}. Use smaller inputs, or share a link.")
    click.echo(f"\nAttach it to your issue. A maintainer runs: reprobundle replay {shlex.quote(output.name)}", err=True)
