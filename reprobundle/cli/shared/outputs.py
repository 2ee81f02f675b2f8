"""The files that commands write. Each replaces only an earlier file of its kind, so a typo is harmless."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from reprobundle import progress
from reprobundle.errors import BadInputError


@dataclass(frozen=True)
class Output:
    """A kind of file, known by its `start` and a `mark` further on. A document that quotes one starts otherwise."""

    name: str
    start: bytes
    mark: bytes = b""

    def check(self, path: Path) -> None:
        """Refuse a path that cannot or must not be written. Call this before the work, which may be long."""
        if os.path.exists(path) and not os.access(path, os.W_OK):
            raise BadInputError(f"cannot write {path}, which is read-only for you. Choose another file.")
        if not os.path.exists(path) and (obstacle := why_not_writable(path.parent)):
            raise BadInputError(f"cannot write {path}, since its folder {obstacle}. Choose another file.")
        if self.would_destroy(path):
            raise BadInputError(f"{path} exists and is not {self.name} that reprobundle wrote. Choose another name.")

    def would_destroy(self, path: Path) -> bool:
        return path.is_file() and path.stat().st_size > 0 and not (os.access(path, os.R_OK) and self._is_in(path))

    def _is_in(self, path: Path) -> bool:
        with path.open("rb") as source:
            return source.read(len(self.start)) == self.start and re.search(self.mark, source.read()) is not None


MARKDOWN = Output("a Markdown report", b"### ", rb"<sub>Written by reprobundle \S+</sub>\s*\Z")
PAGE = Output("a page", b"<!doctype html>", rb"<footer[^>]*>Written by reprobundle ")
REPRODUCER = Output("a reproducer", b"# ", rb"\A.* with torch \S+\s+# This (script exits 1|test fails) where")
TABLE = Output("a table", b"| bundle |", rb"\d cells?: [^\n]*\s*\Z")
JUNIT = Output("a JUnit report", b"<?xml ", rb'<testsuites [^>]*name="reprobundle matrix"')
CHECKLIST = Output("a checklist", b"PK\x03\x04", rb"(?s)\A.{26}checklist\.json")


def why_not_writable(folder: Path) -> str | None:
    """What is wrong with the folder, such as "does not exist", or None."""
    if not os.path.isdir(folder):
        return "is not a folder" if os.path.exists(folder) else "does not exist"
    return None if os.access(folder, os.W_OK | os.X_OK) else "is read-only for you"


def write_output(path: Path, content: str | bytes, advice: str = "Choose another file with -o.") -> None:
    try:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise BadInputError(f"cannot write {path}: {error.strerror}. {advice}") from error


def write_beside(bundle: Path, markdown: str) -> Path | None:
    """Write a capture's report next to its bundle, and say where. The bundle stands even if that fails."""
    path = bundle.with_suffix(".md")
    while MARKDOWN.would_destroy(path):
        path = path.with_suffix(".report.md")
    try:
        write_output(path, markdown, "`reprobundle report` prints the same text.")
    except BadInputError as error:
        progress.say(str(error))
        return None
    return path
