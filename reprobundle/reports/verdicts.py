"""The parts of a verdict, in the words that every format uses."""

from msgspec.structs import replace

from reprobundle.bundle.model.base import Layout, Place
from reprobundle.bundle.model.verdict import Cause, ComparisonRecord, Finding, Verdict
from reprobundle.reports.experiments import describe_changes, describe_experiment
from reprobundle.text import count

TITLES: dict[Cause, str] = {
    "environment": "The GPU stack is broken",
    "crash": "An operator fails on valid inputs",
    "kernel": "An operator gives wrong results",
    "compiler": "torch.compile changes the results",
    "switch": "A setting that should not matter cures it",
    "unspecified": "The script relies on what PyTorch leaves open",
    "nonfinite": "The script makes NaN or infinity by itself",
    "rng": "The random draws differ",
    "nondeterminism": "The GPU differs from itself",
    "precision": "Lower precision explains the difference",
    "rounding": "The script magnifies rounding",
    "match": "The results agree",
    "inconclusive": "No cause could be proved",
}


def title(verdict: Verdict) -> str:
    run_failed = verdict.cause == "inconclusive" and verdict.findings[0].confirmed
    if verdict.findings[0].reason == "needs_float32":
        return "A 16-bit type cannot hold the script's values"
    if verdict.findings[0].reason == "wrong_replay":
        return "A GPU graph changes the results"
    if verdict.findings[0].reason == "sound_alone":
        return "The GPU computes correctly"
    return "A run fails before it can be compared" if run_failed else TITLES[verdict.cause]


def headline(verdict: Verdict) -> str:
    return f"Verdict: {verdict.cause} ({meaning(verdict)})"


def meaning(verdict: Verdict) -> str:
    if verdict.cause != "inconclusive" and verdict.exit_code == 125:
        return "no GPU was checked"
    if verdict.cause == "inconclusive" and verdict.findings[0].confirmed:
        return "a run fails, so the devices could not be compared"
    return {0: "no defect", 1: "a defect", 125: "could not tell"}[verdict.exit_code]


def particulars(verdict: Verdict) -> list[tuple[str, str]]:
    """The labelled rows that bear out the leading finding. Some may be empty."""
    lead = verdict.findings[0]
    operator = lead.operator if lead.operator and lead.operator not in lead.summary else None
    rank = None if lead.rank is None else f"on rank {lead.rank}"
    gpu = f"on cuda:{lead.gpu_index}" if lead.gpu_index else None
    return [
        ("Where", ", ".join(filter(None, (_place(lead), rank, gpu, operator, lead.module and f"in {lead.module}")))),
        ("Inputs", ", ".join(map(_layout, lead.inputs)) if verdict.exit_code == 1 else ""),
        ("Proof" if lead.cause != "inconclusive" else "Seen", lead.proof),
    ]


def other_findings(verdict: Verdict) -> list[tuple[str, str]]:
    return [("Also", f"{each.cause}{_place(each, ' at ')}: {each.summary}") for each in verdict.findings[1:]]


def basis(verdict: Verdict, machine: str = "this machine") -> str:
    """`machine` is where the verdict was reached."""
    parts = [
        {
            "replayed": f"CPU and GPU runs on {machine}",
            "recorded": "the reporter's GPU runs, judged again here",
            "gpu-only": f"GPU runs alone, on {machine}" if verdict.ran_on_own_gpu else "the reporter's GPU runs alone",
            "cpu-only": "CPU runs alone" if verdict.coverage else "no GPU run",  # there may be no CPU run either
        }[verdict.basis]
    ]
    if verdict.coverage:
        there = " by the reporter" if verdict.basis == "recorded" or verdict.recorded_gpu else ""
        parts.append(f"{verdict.coverage.audited:,} of {count(verdict.coverage.calls, 'operator call')} audited{there}")
    if verdict.reproduced is not None:
        parts.append(f"the reporter's result is {'' if verdict.reproduced else 'NOT '}reproduced")
    if verdict.recorded_cause not in (None, verdict.cause):
        parts.append(f"the bundle itself says {verdict.recorded_cause}")
    return "; ".join(parts)


def workaround_in(verdict: Verdict) -> str:
    """A verdict of format 1 has it only among the figures."""
    return verdict.workaround or str(verdict.findings[0].figures.get("workaround", ""))


def stand_ins(verdict: Verdict, most: int) -> str:
    listed = [
        f"{each.what}: {each.used} here, {each.recorded} for the reporter" for each in verdict.substitutions[:most]
    ]
    more = len(verdict.substitutions) - len(listed)
    return "; ".join([*listed, *([f"{more} more in --json"] if more else [])])


def trial_in_words(trial: ComparisonRecord) -> tuple[str, str]:
    """What was changed, and which runs were compared."""
    if trial.experiments is None:
        return trial.name, ""
    one, other = trial.experiments
    runs = [describe_experiment(replace(each, changes=())) for each in trial.experiments]
    fewest, most = sorted((one.changes, other.changes), key=len)
    if one.device == other.device and fewest == most:
        again = "From another seed" if one.seed_offset != other.seed_offset else "Run again"
        changed = f"{again}, with {describe_changes(most)}" if most else again
    elif one.device != other.device and set(fewest) <= set(most):
        changed = f"With {describe_changes(most)}" if most else "As written"  # some changes apply to the GPU alone
    else:
        changed = "; ".join(describe_experiment(each) for each in trial.experiments if each.changes)
    return changed, " against ".join(runs)


def gap_in_words(trial: ComparisonRecord) -> str:
    """Only floats have a gap. An integer, a NaN, a dtype or an ending differs outright."""
    return "outright" if trial.gap is None else f"{trial.gap:.2g}"


def _place(finding: Finding, prefix: str = "") -> str:
    return f"{prefix}{Place(finding.file, finding.line or 0, finding.cell)}" if finding.file else ""


def _layout(layout: Layout) -> str:
    return f"{layout.name} {layout.dtype}{layout.shape} strides {layout.strides}"
