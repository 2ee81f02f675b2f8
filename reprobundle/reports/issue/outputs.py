"""What two runs printed, and where the texts part."""

import difflib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from reprobundle.bundle.model.base import DeviceType
from reprobundle.bundle.model.manifest import Manifest
from reprobundle.bundle.model.runs import Change, Experiment, Run, UserTests
from reprobundle.diagnosis.runs.setup import plain_on_cpu
from reprobundle.reports.experiments import describe_ending
from reprobundle.reports.issue.report import Report
from reprobundle.reports.issue.trials import run_in_words
from reprobundle.text import clipped, count, listing, printable

# torch adds the suffix to every tensor that it prints from a GPU.
_TOKEN = re.compile(r"(?P<suffix>,\s+device='cuda:\d+')|(?P<device>\b(?:cuda(?::\d+)?|cpu)\b)|-?\w+(?:[.'+-]\w+)*|\S")
_MOST_BYTES = 3_000
_MOST_LINES = 32
_LONGEST_EXPECTED = 100
Mark = Literal["", "first", "later"]


@dataclass(frozen=True)
class Excerpt:
    """A text around one position, `focus`, with the number of characters cut on either side."""

    text: str
    focus: int
    cut_before: int
    cut_after: int

    def __str__(self) -> str:
        before = f"[{count(self.cut_before, 'character')} cut]\n" if self.cut_before else ""
        after = f"\n[{count(self.cut_after, 'character')} cut]" if self.cut_after else ""
        return before + self.text + after


@dataclass(frozen=True)
class Output:
    """`errors` is the end of stderr, where `logging` writes too. `ending` is empty for a run that finished."""

    side: DeviceType | Literal["cured"]
    title: str
    printed: Excerpt
    pieces: list[tuple[str, Mark]]
    ending: str
    errors: str
    tested: str  # what --expect and --check made of it
    check_printed: str
    is_reply: bool

    @property
    def errors_matter(self) -> bool:
        """Beside a finished run's stdout, they are mostly warnings."""
        return bool(self.ending) or not self.printed.text


@dataclass(frozen=True)
class _Token:
    key: str  # what is compared: a device's name is no difference
    start: int
    end: int


def heading_for(shown: list[Output]) -> str:
    verb = "replied" if any(each.is_reply for each in shown) else "printed"
    return f"What each {'run' if any(each.side == 'cured' for each in shown) else 'device'} {verb}"


def outputs(report: Report) -> list[Output]:
    """Of the script as written on each device, or beside its cured run, cut down to where they first differ."""
    runs, cured = plain_runs(report.manifest), report.cured_run
    by_a_setting = report.verdict is not None and report.verdict.cause == "switch"
    if cured and cured.experiment.changes and cured not in runs and (by_a_setting or len(runs) < 2):
        runs = [report.runs_as_written[0], cured]
    else:
        cured = None
    texts = [_shown(run.output) for run in runs]
    parting = _first_difference(*texts) if len(runs) == 2 else None
    shown = [_excerpt(text, focus) for text, focus in zip(texts, parting or (0, 0), strict=False)]
    pieces: list[list[tuple[str, Mark]]] = _marked(*shown) if parting else [[(each.text, "")] for each in shown]
    return [_output(*each, cured) for each in zip(runs, shown, pieces, strict=True)]


def plain_runs(manifest: Manifest) -> list[Run]:
    runs = {run.experiment: run for run in manifest.runs}
    claim = Change("claim_gpu")
    # One run with a claimed GPU was only a try. More mean that the script does not run on the CPU without.
    claimed = sum(claim in experiment.changes for experiment in runs) > 1
    changes = (claim,) if claimed else ()
    on_cpu = [each for each in plain_on_cpu(*changes) if each in runs]
    return [runs[each] for each in (*on_cpu[:1], Experiment("gpu")) if each in runs]


def _output(run: Run, printed: Excerpt, pieces: list[tuple[str, Mark]], cured: Run | None) -> Output:
    errors = _shown(_last_drawn(run.stderr))
    ending = "" if run.ending.kind == "finished" else f"The run {describe_ending(run.ending)}."
    device, tests = run.experiment.device, run.user_tests
    checked = _shown(tests.output) if tests else ""
    return Output(
        "cured" if run is cured else device,
        run_in_words(run.experiment) if cured else device.upper(),
        printed,
        pieces,
        ending,
        str(_excerpt(errors, len(errors))),
        _tests_in_words(tests) if tests else "",
        str(_excerpt(checked, len(checked))),
        any(each.text for each in run.replies),
    )


def _tests_in_words(tests: UserTests) -> str:
    missing = listing([f"`{clipped(text, _LONGEST_EXPECTED).strip()}`" for text in tests.missing], 3)
    sentences = [f"The output lacks {missing}."] if missing else []
    if tests.status is not None:
        sentences.append(f"The check exits with status {tests.status}." if tests.status else "The check passes.")
    return " ".join(sentences) or "The output holds what was expected."


def _last_drawn(stream: str) -> str:
    """A progress bar draws its line again after each carriage return, and would fill the room."""
    return "\n".join(line.rstrip().rpartition("\r")[2] for line in stream.split("\n"))


def _shown(stream: str) -> str:
    return printable(stream.replace("\r\n", "\n")).rstrip()


def _tokens(text: str, start: int = 0) -> Iterator[_Token]:
    for found in _TOKEN.finditer(text, start):
        if not found["suffix"]:
            yield _Token("cpu" if found["device"] else found[0], *found.span())


def _first_difference(one: str, other: str) -> tuple[int, int] | None:
    for ours, theirs in itertools.zip_longest(_tokens(one), _tokens(other)):
        if ours is None or theirs is None or ours.key != theirs.key:
            return ours.start if ours else len(one), theirs.start if theirs else len(other)
    return None


def _excerpt(text: str, focus: int) -> Excerpt:
    """A quarter of the room goes to what comes before the focus, or more if little comes after."""
    after = _first_lines(text[focus:], _MOST_BYTES * 3 // 4, _MOST_LINES * 3 // 4)
    before = _first_lines(text[:focus][::-1], _MOST_BYTES - len(after.encode()), _MOST_LINES - after.count("\n"))[::-1]
    after = _first_lines(text[focus:], _MOST_BYTES - len(before.encode()), _MOST_LINES - before.count("\n"))
    return Excerpt(before + after, len(before), focus - len(before), len(text) - focus - len(after))


def _first_lines(text: str, most_bytes: int, lines: int) -> str:
    return "\n".join(text.encode()[:most_bytes].decode(errors="ignore").split("\n")[:lines])


def _marked(one: Excerpt, other: Excerpt) -> list[list[tuple[str, Mark]]]:
    tokens = [list(_tokens(each.text, each.focus)) for each in (one, other)]
    ours, theirs = ([token.key for token in each[1:]] for each in tokens)
    if len(ours) == len(theirs):  # as in two lists of numbers, where equal values in other places mean nothing
        blocks = [(at, at, 1) for at, pair in enumerate(zip(ours, theirs, strict=True)) if pair[0] == pair[1]]
    else:
        blocks = [
            (each.a, each.b, each.size) for each in difflib.SequenceMatcher(None, ours, theirs).get_matching_blocks()
        ]
    same = [{block[side] + step + 1 for block in blocks for step in range(block[2])} for side in (0, 1)]
    return [list(_pieces(*each)) for each in zip((one.text, other.text), tokens, same, strict=True)]


def _pieces(text: str, tokens: list[_Token], same: set[int]) -> Iterator[tuple[str, Mark]]:
    done = 0
    for number, token in enumerate(tokens):
        if number not in same:
            yield text[done : token.start], ""
            yield text[token.start : token.end], "later" if number else "first"
            done = token.end
    yield text[done:], ""
