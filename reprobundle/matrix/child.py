"""A cell's process: the command line, and one more command that takes `replay`'s arguments."""

from pathlib import Path
from typing import Any

import click
import msgspec

from reprobundle import cli
from reprobundle.cli.replay import replay


@click.command("own-runs", params=list(replay.params))
def own_runs(path: Path, runtime: str, python: str | None, timeout: float | None, **given: Any) -> None:
    from reprobundle.bundle.read import open_bundle
    from reprobundle.matrix.own_runs import replay_own
    from reprobundle.matrix.settings import grouped
    from reprobundle.replay.supply import supplies_from
    from reprobundle.runtimes.choose import open_runtime

    choices, limits, effort = grouped(given)
    with open_bundle(path, given["companion"]) as bundle:
        supplies = supplies_from(given["supply"], bundle.manifest)
        with open_runtime(runtime, bundle.manifest, choices, python, limits) as opened:
            click.echo(msgspec.json.encode(replay_own(bundle, opened, timeout, supplies, effort)))


def main() -> None:
    cli.commands.add_command(own_runs)
    cli.main()
