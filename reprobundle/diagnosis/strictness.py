"""A script's own assertion that holds a result to the last bits of a reference from outside torch."""

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.verdict import Finding
from reprobundle.diagnosis.compare import compare, same_ending
from reprobundle.diagnosis.elimination import EXACT_ROUNDING, runs_with
from reprobundle.diagnosis.findings import at
from reprobundle.diagnosis.lab import Lab


def check_too_strict(lab: Lab, cpu: Recording, gpu: Recording) -> Finding | None:
    """No change makes such an assertion pass, so the proof is that the correctly rounded result fails it too."""
    failed, passed = (cpu, gpu) if gpu.finished else (gpu, cpu)
    ending, plain = failed.run.ending, compare(cpu, gpu)
    if not passed.finished or ending.error != "AssertionError" or any(each.key for each in plain.differences):
        return None
    # Without a value that differs at that very line, the assertion may be about something else.
    gap = max((gap for (site, _), gap in plain.gaps.items() if site.place == ending.place), default=0.0)
    if not gap:
        return None
    rounded = runs_with(lab, [], EXACT_ROUNDING)
    if not (lab.compare(*rounded).identical and same_ending(rounded[0].run.ending, ending)):
        return None
    return Finding(
        cause="rounding",
        confirmed=True,
        summary=f"The script's assertion fails on the {failed.run.experiment.side.upper()} alone, although the "
        f"devices' values there differ only in their last bits, by a relative {gap:.2g}.",
        proof="With every operator correctly rounded, the devices give the same values, and both fail the assertion.",
        advice="Not a bug. The expected values have rounding errors of their own, so widen the tolerance.",
        figures={"gap_without": gap, "gap_with": 0.0},
        **at(ending.place),
    )
