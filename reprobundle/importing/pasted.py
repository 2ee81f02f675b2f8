"""Take off what editors, terminals and Markdown add to pasted text."""

import html
import re
import unicodedata
from pathlib import Path

import charset_normalizer
import click

from reprobundle.errors import BadInputError

_LARGEST = 5_000_000
_MARKUP = re.compile(r"</?(details|summary|pre|code|p|br|b)\b[^>]*>|`+|\*\*|[\u200b\ufeff]|\\(?=[\[\]_*+])")
_QUOTE_OR_BULLET = re.compile(r"^(\s*(>|[-*•]\s))+")


def read_lines(path: Path) -> list[str]:
    """One entry for each line of the file, so that messages can give line numbers."""
    try:
        with path.open("rb") as source:
            data = source.read(_LARGEST + 1)
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    text = charset_normalizer.from_bytes(data).best() if len(data) <= _LARGEST else None
    if text is None:
        raise BadInputError(f"{path} is not text of a few pages. Give the output of pip freeze or collect_env.")
    plain = unicodedata.normalize("NFKC", html.unescape(click.unstyle(str(text))))
    return [" ".join(_QUOTE_OR_BULLET.sub("", _MARKUP.sub("", line)).split()) for line in plain.splitlines()]
