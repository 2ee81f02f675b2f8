"""What the reporter ran."""

from typing import Annotated

from reprobundle.bundle.model.base import Record, RelativeFolder, RelativePath, about, matching


class Command(Record, frozen=True):
    """What to run. Paths are relative to the bundle's files."""

    script: Annotated[RelativePath | None, about("The script, or null for a module.")]
    module: Annotated[Annotated[str, matching(r"\w+(?:\.\w+)*")] | None, about("The module given with -m, or null.")]
    arguments: Annotated[list[Annotated[str, matching(r"[^\x00]*")]], about("The script's arguments.")]
    folder: Annotated[RelativeFolder, about("The working directory.")]
    python_path: Annotated[list[RelativeFolder], about("Other folders that local modules were imported from.")]
