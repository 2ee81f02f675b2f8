from pathlib import Path

import click

from reprobundle.cli.options import bundle_argument


@click.command()
@bundle_argument
def validate(path: Path) -> None:
    """Check a bundle against its schema and hashes. Runs nothing from it."""
    from reprobundle.bundle.read import open_bundle
    from reprobundle.reports.text import count

    with open_bundle(path) as bundle:
        manifest = bundle.manifest
    click.echo(f"{path} is valid: format {manifest.format_version}, {count(len(manifest.members), 'member')} checked.")
