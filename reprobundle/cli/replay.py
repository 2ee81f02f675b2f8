import tempfile
from pathlib import Path

import click

from reprobundle.cli.options import SECONDS, bundle_argument


@click.command()
@bundle_argument
@click.option("--runtime", type=click.Choice(["host"]), help="Where the bundle's code runs.")
@click.option("--no-exec", is_flag=True, help="Run none of the bundle's code: judge its recorded results and evidence.")
@click.option("--python", metavar="EXE", help="The interpreter to use.")
@click.option("--require-gpu", is_flag=True, help="Judge only what runs on this machine's GPU. Suits git bisect run.")
@click.option(
    "--timeout", type=SECONDS, metavar="S", help="Stop a run after this many seconds. An audit gets ten times as long."
)
@click.option("--json", "as_json", is_flag=True, help="Print the verdict as JSON.")
def replay(
    path: Path,
    runtime: str | None,
    no_exec: bool,
    python: str | None,
    require_gpu: bool,
    timeout: float | None,
    as_json: bool,
) -> int:
    """Rebuild a bundle's environment, run it on the CPU and the GPU, and name the cause.

    Exits 0 for no defect, 1 for a defect, 125 if it could not tell, and 2 for bad usage or a bad bundle.
    """
    from reprobundle.bundle import schema
    from reprobundle.bundle.read import open_bundle
    from reprobundle.replay import session
    from reprobundle.reports.terminal import render_verdict
    from reprobundle.runtimes import hub
    from reprobundle.runtimes.host import HostRuntime, find_python

    if no_exec and (runtime or require_gpu):
        raise click.UsageError("--no-exec runs nothing, so it cannot go with --runtime or --require-gpu.")
    with open_bundle(path) as bundle, tempfile.TemporaryDirectory(prefix="reprobundle-") as hub_cache:
        if no_exec or runtime is None:
            verdict = session.judge_recorded(bundle, HostRuntime(find_python(python)))
        else:
            hub.fetch(bundle.manifest.models, Path(hub_cache))
            verdict = session.replay(bundle, HostRuntime(find_python(python), Path(hub_cache)), timeout, require_gpu)
    click.echo(schema.encode(verdict) if as_json else render_verdict(verdict))
    return verdict.exit_code
