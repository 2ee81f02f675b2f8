"""Sentences for a wrong compiler."""

from reprobundle.diagnosis.reasons.compiler import WrongCompiler
from reprobundle.reports.findings.phrases import Text, describe_difference, finite, name, text_of


@text_of.register
def _(reason: WrongCompiler) -> Text:
    difference = describe_difference(reason.difference, ("in eager mode", "when compiled"))
    return Text(
        f"torch.compile is wrong on the {name(reason.setup)}: {difference}.",
        "Report it to PyTorch with this bundle. Until it is fixed, run without torch.compile.",
        "With torch.compile off the difference is gone, and rounding the operators at random does not bring it about.",
        finite(gap=reason.difference.gap),
    )
