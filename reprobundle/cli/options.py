"""Arguments and options that several commands share."""

from pathlib import Path

import click

bundle_argument = click.argument("path", metavar="BUNDLE", type=click.Path(exists=True, dir_okay=False, path_type=Path))
SECONDS = click.FloatRange(min=0, max=1e6, min_open=True)
