from pathlib import Path

import click

from reprobundle import progress
from reprobundle.cli.shared import outputs
from reprobundle.cli.shared.options import SECONDS, bundle_argument
from reprobundle.diagnosis.effort import MINIMIZE_SECONDS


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
    """Write a standalone script that shows a kernel, crash or compiler finding. Runs none of the bundle's code."""
    from reprobundle.bundle.read import open_bundle
    from reprobundle.minimize.session import code_reproducer_of, finding_to_show, reproducer_of
    from reprobundle.reports import code_reproducer
    from reprobundle.reports.console.minimize import describe_trial, describe_unrun
    from reprobundle.reports.reproducer import pytest_for, script_for
    from reprobundle.runtimes.local.host import HostRuntime
    from reprobundle.runtimes.local.interpreter import find_python

    if output:
        outputs.REPRODUCER.check(output)
    with open_bundle(path, with_files=False) as bundle:
        finding = finding_to_show(bundle, operator)
        if coded := code_reproducer_of(bundle, finding):
            program, tried = coded
            text = code_reproducer.pytest_for(program) if as_test else code_reproducer.script_for(program)
            status = describe_unrun(program, tried)
        else:
            reproducer, trial = reproducer_of(bundle, finding, HostRuntime(find_python(python)), timeout)
            text = pytest_for(reproducer) if as_test else script_for(reproducer)
            status = describe_trial(reproducer, trial)
    if output:
        outputs.write_output(output, text)
    else:
        click.echo(text, nl=False)
    progress.say(f"wrote {output}. {status}" if output else status)
