"""A report to paste into an issue."""

from collections.abc import Iterable

from reprobundle import __version__
from reprobundle.bundle.model.manifest import Manifest
from reprobundle.bundle.model.verdict import Verdict
from reprobundle.reports import verdicts
from reprobundle.reports.gfm import fence, prose, table_row
from reprobundle.reports.issue import machines, pictures, trials
from reprobundle.reports.issue.outputs import heading_for, outputs
from reprobundle.reports.issue.report import Report, ShownScript
from reprobundle.text import clipped, count

# GitHub takes 65,536 characters, and the form's other fields need some. Bytes are counted, as the strictest measure.
_MOST_BYTES = 60_000
_MOST_IN_A_LINE = 500
_LONG_SCRIPT = 4_000


def render_markdown(report: Report) -> str:
    """Each section has its own room, so that none crowds out another. The reproducers get what is left."""
    verdict = report.verdict
    before = [*_verdict(report), *_next_step(report), *_pictures(report)]
    after = [
        *_outputs(report),
        *(["#### What the verdict rests on", *_list(report.grounds, 4_000, "note")] if verdict else []),
        *(_experiments(verdict) if verdict else []),
        *_environment(report.manifest),
        f"<sub>Written by reprobundle {__version__}.</sub>",
    ]
    room = _MOST_BYTES - _size([*before, *after])
    return "\n\n".join([*before, *_reproducer(report, room), *after]) + "\n"


def _size(blocks: Iterable[str]) -> int:
    return sum(len(block.encode()) + len("\n\n") for block in blocks)


def _fitting(blocks: list[str], room: int) -> list[str]:
    kept = []
    for block in blocks:
        if (size := _size([block])) <= room:
            kept.append(block)
            room -= size
    return kept


def _cut_note(cut: int, noun: str) -> list[str]:
    return [f"*Cut for length: {count(cut, noun)}. See the bundle.*"] if cut else []


def _within(room: int, blocks: list[str], noun: str) -> list[str]:
    """The blocks that fit, and a note on the rest."""
    kept = _fitting(blocks, room)
    return [*kept, *_cut_note(len(blocks) - len(kept), noun)]


def _list(rows: list[tuple[str, str]], room: int, noun: str) -> list[str]:
    lines = [f"- **{label}:** {prose(text, commands=True)}" for label, text in rows if text]
    kept = _fitting(lines, room)
    return [*(["\n".join(kept)] if kept else []), *_cut_note(len(lines) - len(kept), noun)]


def _listing(lines: list[str], room: int, noun: str) -> list[str]:
    """A code block of the first lines, as many as fit."""
    kept = [clipped(line, _MOST_IN_A_LINE) for line in lines[:room]]
    while _size([fence("\n".join(kept))]) > room:
        del kept[len(kept) * 9 // 10 :]
    return [*([fence("\n".join(kept))] if kept else []), *_cut_note(len(lines) - len(kept), noun)]


def _verdict(report: Report) -> list[str]:
    verdict = report.verdict
    if verdict is None:
        return ["### No verdict yet", "The script was recorded, but not diagnosed. Replay the bundle to get a verdict."]
    return [
        f"### {verdicts.headline(verdict)}",
        *_within(
            2_000, [f"**Symptom:** {prose(verdict.symptom, commands=True)}"] if verdict.symptom else [], "symptom"
        ),
        *_within(2_000, [f"**Workaround:**\n\n{fence(report.workaround)}"] if report.workaround else [], "workaround"),
        *_within(3_000, [prose(verdict.findings[0].summary, commands=True)], "paragraph"),
        *_list([*verdicts.particulars(verdict), *verdicts.other_findings(verdict)], 6_000, "finding"),
    ]


def _next_step(report: Report) -> list[str]:
    advice = report.verdict.findings[0].advice if report.verdict else ""
    return ["#### Next step", *_within(3_000, [prose(advice, commands=True)], "paragraph")] if advice else []


def _pictures(report: Report) -> list[str]:
    """In words, since GitHub shows no picture that is embedded in an issue's text."""
    exhibits = pictures.side_by_side(report)
    if not exhibits:
        return []
    rows = [
        (f"{each.standing.capitalize()} run" if each.standing else "Run", f"{each.title}: {each.facts}.")
        for each in exhibits
    ]
    return [
        "#### Pictures",
        *_list(rows, 2_000, "picture"),
        f"{pictures.comparison_in_words(exhibits)} This command writes a page that shows them:".lstrip(),
        *_listing([report.command_to("report", "-o", "page.html")], 700, "command"),
    ]


def _reproducer(report: Report, room: int) -> list[str]:
    """A script that is cut would not run, so one that does not fit is left out whole."""
    whole = [
        report.whole_script,
        *_listing([report.command, report.command_to("replay")], 2_500, "command"),
        *([report.about_requests, *_listing(report.requests, 2_500, "request")] if report.requests else []),
        *([report.about_options, *_listing(report.options, 2_000, "option")] if report.options else []),
        *(_large_files(report) if report.large_files else []),
    ]
    scripts = [_script(each) for each in report.reproducers]
    kept = _fitting(scripts, room - _size(whole) - 3_000)
    if len(kept) < len(scripts):
        kept.append(f"*Cut for length: {count(len(scripts) - len(kept), 'reproducer')}. Use this command instead:*")
        kept += _listing([report.command_to("minimize", "-o", "repro.py")], 2_500, "command")
    return ["#### Reproducer", *kept, *whole]


def _large_files(report: Report) -> list[str]:
    about = _within(1_500, [prose(report.about_large_files, commands=True)], "paragraph")
    return [*about, *_listing(report.large_files, 3_000, "file")]


def _script(reproducer: ShownScript) -> str:
    script = reproducer.script
    blocks = [fence(script, "python")]
    if len(script) > _LONG_SCRIPT:
        blocks = _folded(f"A script of {count(len(script), 'character')}, with its inputs", blocks)
    if reproducer.library_line:
        blocks += ["This command makes the same call directly in AMD's library:", fence(reproducer.library_line, "sh")]
    more = f". {reproducer.caution}" if reproducer.caution else ", and needs only torch:"
    return "\n\n".join([prose(f"This script shows the fault in {reproducer.operator}{more}"), *blocks])


def _outputs(report: Report) -> list[str]:
    blocks, compared = [], outputs(report)
    for output in compared:
        name, printed = prose(output.title), str(output.printed)
        shown = [f"**{name}**\n\n{fence(printed)}" if printed else f"**{name}** printed nothing on stdout."]
        shown += [prose(output.ending)] if output.ending else []
        shown += [prose(output.tested, commands=True)] if output.tested else []
        if output.check_printed:
            shown.append("\n\n".join(_folded("What the check printed", [fence(output.check_printed)])))
        if output.errors and output.errors_matter:
            shown.append(f"On stderr:\n\n{fence(output.errors)}")
        elif output.errors:
            shown.append("\n\n".join(_folded("On stderr", [fence(output.errors)])))
        blocks += _within(7_000, shown, f"{output.side.upper()} output")
    if report.replayed_diff:
        blocks += _within(3_000, [f"**In the replay** (- CPU, + GPU)\n\n{fence(report.replayed_diff, 'diff')}"], "diff")
    return [f"#### {heading_for(compared)}", *blocks] if blocks else []


def _experiments(verdict: Verdict) -> list[str]:
    if not verdict.trials:
        return []
    shown, folded = trials.rows_of(verdict)
    kept = _fitting([table_row(*_cells(row)) for row in shown], 4_000)
    table = "\n".join(["| Experiment | Runs | Results | Relative gap |", "|---|---|---|---|", *kept])
    return _folded("Experiments", [table, *_cut_note(len(shown) + len(folded) - len(kept), "experiment")])


def _cells(row: trials.Row) -> list[str]:
    outcome = ("agree" if row.trial.agree else "differ") + (f", {row.times} times" if row.times > 1 else "")
    return [row.changed + (" (the cure)" if row.is_cure else ""), row.runs, outcome, verdicts.gap_in_words(row.trial)]


def _environment(manifest: Manifest) -> list[str]:
    environment = manifest.environment
    facts = [f"{label}: {value}" for label, value in machines.facts(environment).items()]
    facts += [f"Model: {model.id} at {model.commit}" for model in manifest.models]
    needed = [f"[pip3] {each.name}=={machines.version_of(each)}" for each in environment.packages if each.needed]
    return _folded(
        "Environment",
        [
            *_listing([*facts, *(["", "Versions of relevant libraries:"] if needed else []), *needed], 6_000, "line"),
            *_list(machines.troubles(environment), 2_000, "check"),
        ],
    )


def _folded(title: str, blocks: list[str]) -> list[str]:
    return [f"<details><summary>{title}</summary>", *blocks, "</details>"]
