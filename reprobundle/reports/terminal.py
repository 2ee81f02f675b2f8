"""A verdict in a few lines."""

import shutil
import textwrap

import click

from reprobundle.bundle.model.base import Layout
from reprobundle.bundle.model.verdict import Finding, Verdict
from reprobundle.reports.text import count, printable

_MEANINGS = {0: ("no defect", "green"), 1: ("a defect", "red"), 125: ("could not tell", "yellow")}
_BASES = {
    "replayed": "CPU and GPU runs on this machine",
    "recorded": "the reporter's GPU runs, judged again here",
    "cpu-only": "CPU runs alone",
}
_LABEL_WIDTH = 11
_DIFF_LINES = 3
_LISTED_SUBSTITUTIONS = 6


def render_verdict(verdict: Verdict) -> str:
    lead, *others = verdict.findings
    meaning, colour = _MEANINGS[verdict.exit_code]
    if verdict.cause != "inconclusive" and verdict.exit_code == 125:
        meaning = "no GPU was checked"
    rows = [
        ("Cause", lead.summary),
        ("Where", _where(lead)),
        ("Inputs", ", ".join(map(_layout, lead.inputs)) if verdict.exit_code == 1 else ""),
        ("Proof", lead.proof),
        ("What to do", lead.advice),
        *(("Also", f"{each.cause}{_place(each, ' at ')}: {each.summary}") for each in others),
        *_printed(verdict.output_diff),
        ("Basis", _basis(verdict)),
        ("Stand-ins", _substitutions(verdict)),
        *(("Note", limit) for limit in verdict.limits),
    ]
    headline = click.style(f"Verdict: {verdict.cause} ({meaning})", fg=colour, bold=True)
    return f"{headline}\n{table(rows)}"


def table(rows: list[tuple[str, str]]) -> str:
    """Labelled paragraphs. Empty ones are left out."""
    width = min(max(shutil.get_terminal_size((120, 24)).columns, 60), 120)
    indent = " " * (2 + _LABEL_WIDTH)
    return "\n".join(
        textwrap.fill(
            printable(text),
            width,
            initial_indent=f"  {label:<{_LABEL_WIDTH}}",
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for label, text in rows
        if text
    )


def _place(finding: Finding, prefix: str = "") -> str:
    return f"{prefix}{finding.file}:{finding.line}" if finding.file else ""


def _where(finding: Finding) -> str:
    operator = finding.operator if finding.operator and finding.operator not in finding.summary else None
    return ", ".join(filter(None, (_place(finding), operator, finding.module and f"in {finding.module}")))


def _layout(layout: Layout) -> str:
    return f"{layout.name} {layout.dtype}{layout.shape} strides {layout.strides}"


def _printed(diff: list[str]) -> list[tuple[str, str]]:
    rows = []
    for label, mark in (("CPU prints", "-"), ("GPU prints", "+")):
        lines = [line[1:] for line in diff if line.startswith(mark)]
        shown = [*lines[:_DIFF_LINES], *(["..."] if len(lines) > _DIFF_LINES else [])]
        rows += [(label if number == 0 else "", line) for number, line in enumerate(shown)]
    return rows


def _basis(verdict: Verdict) -> str:
    parts = [_BASES[verdict.basis]]
    if verdict.coverage:
        parts.append(f"{verdict.coverage.audited:,} of {count(verdict.coverage.calls, 'operator call')} audited")
    if verdict.reproduced is not None:
        parts.append(
            "the reporter's result is reproduced" if verdict.reproduced else "the reporter's result is NOT reproduced"
        )
    if verdict.recorded_cause not in (None, verdict.cause):
        parts.append(f"the bundle itself says {verdict.recorded_cause}")
    return "; ".join(parts)


def _substitutions(verdict: Verdict) -> str:
    listed = [f"{each.what} {each.used} for {each.recorded}" for each in verdict.substitutions[:_LISTED_SUBSTITUTIONS]]
    more = len(verdict.substitutions) - len(listed)
    return "; ".join([*listed, *([f"{more} more in --json"] if more else [])])
