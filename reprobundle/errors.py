"""Expected failures and exit codes. Each message names the cause and the next step."""

from typing import Final

EXIT_NO_DEFECT: Final = 0
EXIT_DEFECT: Final = 1
EXIT_BAD_INPUT: Final = 2
EXIT_UNKNOWN: Final = 125  # `git bisect run` reads this as "skip"


class ReprobundleError(Exception):
    """The job could not be done."""

    exit_code: int = EXIT_UNKNOWN


class BadInputError(ReprobundleError):
    """The command line names something that cannot be used."""

    exit_code = EXIT_BAD_INPUT


class BadBundleError(BadInputError):
    """The file is not a sound bundle."""


class NoEngineError(ReprobundleError):
    """No container engine answers."""
