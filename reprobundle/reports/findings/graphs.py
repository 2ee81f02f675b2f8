"""Sentences for GPU graphs."""

from reprobundle.diagnosis.reasons.graphs import FrozenValue, WrongReplay
from reprobundle.reports.findings.phrases import Text, capitalised, describe_difference, finite, text_of

_RUNS = ("when run afresh", "with the graph")


@text_of.register
def _(reason: WrongReplay) -> Text:
    return Text(
        "A GPU graph gives other results than the work that it captured: "
        f"{describe_difference(reason.difference, _RUNS)}.",
        "Run without the graph. Each replay overwrites the graph's outputs and gradients, so clone any that you keep. "
        "If the script keeps none, report it to PyTorch with this bundle.",
        "Two runs with the same calls made one by one agree, and rounding them at random does not bring the "
        "difference about.",
        finite(gap=reason.difference.gap),
    )


@text_of.register
def _(reason: FrozenValue) -> Text:
    return Text(
        f"A GPU graph keeps the argument that {reason.operator} got when it was captured, "
        "though the script changes that value between replays.",
        "A replay runs no Python. Keep the value in a GPU tensor, and update that tensor in place with copy_ or fill_.",
        "When the captured code runs again in place of each replay, that call gets the new values. "
        f"{capitalised(describe_difference(reason.difference, _RUNS))}.",
    )
