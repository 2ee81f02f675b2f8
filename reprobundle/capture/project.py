"""From what the first run touched to the bundle's files and command."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from reprobundle.bundle.model.command import Command
from reprobundle.runtimes import events

_SECRET_FILE = re.compile(r"\.env(\..*)?|.*\.(pem|key|p12)|id_(rsa|dsa|ecdsa|ed25519)|\.?netrc|(.*[._-])?token(\.txt)?")
_UNPORTABLE_NAME = re.compile(r"[\\\x00-\x1f]")


@dataclass(frozen=True)
class Project:
    """`root` is the nearest folder that holds everything that the script used. Other paths are relative to it."""

    root: Path
    command: Command
    files: list[str]
    folders: list[str]
    lacks: list[str]
    written_elsewhere: list[str]


def gather(seen: events.Events, script: str | None, module: str | None, arguments: list[str], into: Path) -> Project:
    """Copy the script's sources and inputs into `into`, as they were before it ran."""
    reads = list(seen.all(events.Read))
    copies = {read.path: read.copy for read in reversed(reads) if read.copy}
    paths = sorted({read.path for read in reads})
    lacks = [f"{os.path.basename(path)}, which looks like a secret" for path in paths if _is_secret(path)]
    lacks += [
        f"{os.path.basename(path)!r}, whose name is not portable" for path in paths if _UNPORTABLE_NAME.search(path)
    ]
    paths = [path for path in paths if not _is_secret(path) and not _UNPORTABLE_NAME.search(path)]

    named = [os.path.normpath(value) for value in map(_path_in, arguments) if value]
    writes = list(seen.all(events.Wrote))
    movable = [
        write.path
        for write in writes
        if write.relative or write.in_project or any(Path(write.path).is_relative_to(each) for each in named)
    ]
    folders = {*seen.noted("listed"), *map(os.path.dirname, movable)}
    script_path = script and os.path.abspath(script)
    uses_cwd = (
        module
        or any(read.relative for read in reads)
        or any(write.relative for write in writes)
        or os.getcwd() in folders
    )
    anchors = [*map(os.path.dirname, paths), *folders, *([os.getcwd()] if uses_cwd else [])]
    if script_path:
        anchors.append(os.path.dirname(script_path))
    root = Path(os.path.commonpath(anchors))
    cwd = Path.cwd() if Path.cwd().is_relative_to(root) else root

    def relative(path: str | Path) -> str:
        return Path(path).relative_to(root).as_posix()

    files = []
    for path in paths:
        target = into / relative(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        if os.path.isfile(copies.get(path, path)):
            shutil.copyfile(copies.get(path, path), target)
            files.append(relative(path))
        else:
            lacks.append(f"{relative(path)}, which was deleted before it could be copied")
    for folder in folders:
        (into / relative(folder)).mkdir(parents=True, exist_ok=True)

    def portable(argument: str) -> str:
        path = _path_in(argument)
        used = path and any(Path(each).is_relative_to(os.path.normpath(path)) for each in (*paths, *movable, *folders))
        inside = path and used and Path(os.path.normpath(path)).is_relative_to(root)
        return argument.replace(path, os.path.relpath(path, cwd), 1) if path and inside else argument

    importable = [os.path.abspath(entry) for entry in seen.noted("import_folder")]
    if script_path and os.path.islink(script_path):
        importable.insert(0, os.path.dirname(os.path.realpath(script_path)))
    command = Command(
        script=script_path and relative(script_path),
        module=module,
        arguments=[portable(argument) for argument in arguments],
        folder=relative(cwd),
        python_path=[
            relative(entry)
            for entry in dict.fromkeys(importable)
            if Path(entry).is_relative_to(root) and any(Path(path).is_relative_to(entry) for path in paths)
        ],
    )
    elsewhere = [write.path for write in writes if write.path not in movable]
    kept_folders = sorted(
        relative(folder) for folder in folders if Path(folder) != root and not _UNPORTABLE_NAME.search(folder)
    )
    return Project(root, command, files, kept_folders, lacks, elsewhere)


def _is_secret(path: str) -> bool:
    return _SECRET_FILE.fullmatch(os.path.basename(path)) is not None


def _path_in(argument: str) -> str | None:
    """The absolute path in `/path`, `--option=/path` or pytest's `/path::test`."""
    found = re.fullmatch(r"(?:-[^=]*=)?(/.*?)(?:::.*)?", argument)
    return found[1] if found else None
