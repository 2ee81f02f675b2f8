"""The command line. Each command parses, calls and prints, and imports its work only when it runs."""

import importlib
import os
import pkgutil
import signal
import sys
from typing import NoReturn

import click

from reprobundle import __version__
from reprobundle.errors import EXIT_UNKNOWN, ReprobundleError
from reprobundle.reports.text import printable


def _found_commands() -> list[click.Command]:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    found = (getattr(importlib.import_module(f"{__name__}.{name}"), name, None) for name in names)
    return [command for command in found if isinstance(command, click.Command)]


@click.group(
    commands=_found_commands(),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="reprobundle")
def commands() -> None:
    """Find out why a PyTorch script gives different output on a GPU, and prove it."""


def main() -> NoReturn:
    # Unwind on SIGTERM too, so that children, containers and scratch folders are cleaned up.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        sys.exit(commands.main(prog_name="reprobundle", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        _fail("interrupted.", 128 + signal.SIGINT)
    except ReprobundleError as error:
        _fail(str(error), error.exit_code)
    except Exception as error:  # exit 1 would claim a defect
        if os.environ.get("REPROBUNDLE_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        _fail(f"internal error: {error!r}. Please report it; REPROBUNDLE_DEBUG=1 shows the traceback.", EXIT_UNKNOWN)


def _fail(message: str, exit_code: int) -> NoReturn:
    click.echo(f"Error: {printable(message)}", err=True)
    sys.exit(exit_code)
