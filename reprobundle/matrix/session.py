"""From bundles and columns to a finished matrix."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Protocol

import click

from reprobundle import progress
from reprobundle.bundle.model.matrix import Cell, Column, Matrix
from reprobundle.bundle.read import open_bundle, sha256_of
from reprobundle.errors import EXIT_BAD_INPUT, EXIT_DEFECT, EXIT_NO_DEFECT, EXIT_UNKNOWN, BadBundleError, BadInputError
from reprobundle.matrix.cells import Reporter, not_run_cell, replayed_cell
from reprobundle.matrix.kept import KeptCells, key_of
from reprobundle.matrix.replaying import NotRun, Request, Result
from reprobundle.matrix.settings import Options
from reprobundle.reports.matrix import label, title
from reprobundle.reports.text import count


class Machines(Protocol):
    def state(self, request: Request) -> object:
        """What else a cell's verdict depends on, as far as it can be known beforehand. Plain data."""

    def run(self, requests: Sequence[Request]) -> Generator[tuple[int, Result]]:
        """Each request's position and result, as it ends. Closing this stops the cells that are running."""


def bundles_in(paths: Iterable[Path]) -> list[Path]:
    found: list[Path] = []
    for path in paths:
        inside = [path]
        if path.is_dir():
            # macOS leaves a hidden ._NAME.zip beside what it copies.
            zips = (each for each in path.rglob("*.zip") if each.is_file() and not each.name.startswith("."))
            inside = sorted(zips)
        if not inside:
            raise BadInputError(f"{path} holds no bundle. Give .zip files, or a folder with some.")
        found += inside
    return list(dict.fromkeys(found))


def run_matrix(
    bundles: Sequence[Path], columns: Sequence[Column], options: Options, machines: Machines, fresh: bool
) -> Matrix:
    kept = KeptCells()
    cells: list[Cell | None] = []
    to_run: list[tuple[int, Request, Reporter, str]] = []
    for path in bundles:
        requests = [Request(path, column, {**options, **_options_of(column)}) for column in columns]
        try:
            reporter, sha256 = _look_at(path)
        except BadBundleError as error:
            unreadable = NotRun(click.format_filename(str(error)), bad_input=True)
            cells += [not_run_cell(_name(each), each, unreadable) for each in requests]
            continue
        for request in requests:
            key = key_of(sha256, request, machines.state(request))
            if fresh:
                kept.forget(key)  # now, so that this run too can be interrupted and go on
            earlier = None if fresh else kept.get(key)
            if earlier is None:
                to_run.append((len(cells), request, reporter, key))
            cells.append(replayed_cell(_name(request), request, earlier, reporter, kept=True) if earlier else None)

    progress.say(f"{count(len(cells), 'cell')}, of which {len(to_run):,} to run.")
    with closing(machines.run([request for _, request, _, _ in to_run])) as results:
        for done, (number, result) in enumerate(results, start=1):
            position, request, reporter, key = to_run[number]
            if isinstance(result, NotRun):
                cell = not_run_cell(_name(request), request, result)
            else:
                kept.put(key, result)
                cell = replayed_cell(_name(request), request, result, reporter, kept=False)
            cells[position] = cell
            progress.say(f"[{done}/{len(to_run)}] {title(cell)}: {label(cell)}, {cell.seconds:.0f} s")

    finished = [cell for cell in cells if cell]
    codes = {cell.exit_code for cell in finished}
    worst = min(codes, key=(EXIT_DEFECT, EXIT_BAD_INPUT, EXIT_UNKNOWN, EXIT_NO_DEFECT).index)
    return Matrix(format_version=1, exit_code=worst, cells=finished)


def _options_of(column: Column) -> Options:
    given = {"--torch": column.torch, "--base-image": column.base_image, "--python": column.python}
    return {name: value for name, value in given.items() if value}


def _look_at(path: Path) -> tuple[Reporter, str]:
    with open_bundle(path) as bundle, path.open("rb") as file:
        return Reporter.of(bundle.manifest.environment), sha256_of(file)


def _name(request: Request) -> str:
    return click.format_filename(request.bundle)
