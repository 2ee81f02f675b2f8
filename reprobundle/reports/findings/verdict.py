"""Put a diagnosis into words, as the verdict that is stored and printed."""

import difflib
import itertools
import math
import re

from reprobundle.bundle.model.environment import Environment
from reprobundle.bundle.model.verdict import ComparisonRecord, Finding, Verdict
from reprobundle.diagnosis.reasons.base import ComparedRuns, Detail, Diagnosis, Reason
from reprobundle.environment.stated import gpus_of
from reprobundle.reports.experiments import describe_experiment
from reprobundle.reports.findings import (  # noqa: F401  # they register texts
    compiler,
    defects,
    differences,
    graphs,
    launches,
    nonfinite,
    obstacles,
    ranks,
    servers,
)
from reprobundle.reports.findings.caveats import note_on
from reprobundle.reports.findings.phrases import capitalised, describe_difference, text_of
from reprobundle.reports.findings.symptoms import describe_symptom, to_paste

_MOST_DIFF_LINES = 40


def verdict_of(diagnosis: Diagnosis) -> Verdict:
    findings = [_finding(diagnosis.lead, diagnosis.details), *(_finding(each, []) for each in diagnosis.reasons[1:])]
    return Verdict(
        format_version=1,
        cause=diagnosis.cause,
        operator=diagnosis.lead.operator,
        side=diagnosis.lead.side,
        basis=diagnosis.basis,
        reproduced=diagnosis.reproduced,
        recorded_cause=diagnosis.recorded_cause,
        exit_code=diagnosis.exit_code,
        findings=findings,
        trials=[_trial(each) for each in diagnosis.compared],
        coverage=diagnosis.coverage,
        limits=list(dict.fromkeys(map(note_on, diagnosis.caveats))),
        substitutions=diagnosis.substitutions,
        output_diff=_output_diff(*diagnosis.printed),
        symptom=_symptom(diagnosis, findings),
        symptom_kind=diagnosis.symptom.kind if diagnosis.symptom else None,
        workaround=to_paste(diagnosis.workaround) or None,
        cured_run=diagnosis.cured_run,
        recorded_gpu=diagnosis.basis == "recorded" or (diagnosis.basis == "gpu-only" and diagnosis.recorded_gpu),
        machine=_machine(diagnosis.environment) if diagnosis.environment else None,
    )


def _symptom(diagnosis: Diagnosis, findings: list[Finding]) -> str | None:
    """A finding that followed NaN to its origin also knows of NaN that no result shows."""
    followed = next((finding.symptom for finding in findings if finding.symptom), None)
    if diagnosis.symptom is None or (followed and diagnosis.symptom.kind in ("nonfinite", "failure")):
        return followed
    return describe_symptom(diagnosis.symptom)


def _machine(environment: Environment) -> str:
    gpus = dict.fromkeys(gpus_of(environment) if environment.gpus else ())
    rocm = [f"ROCm {environment.rocm_version}"] if environment.rocm_version else []
    return ", ".join([*gpus, *rocm, f"torch {environment.torch.version}"])


def _finding(reason: Reason, details: list[Detail]) -> Finding:
    texts, call = [text_of(reason), *map(text_of, details)], reason.call
    place = call.place if call else reason.place
    return Finding(
        cause=reason.cause,
        reason=re.sub(r"(?<!^)(?=[A-Z])", "_", type(reason).__name__).lower(),
        confirmed=reason.confirmed,
        summary=" ".join(text.summary for text in texts),
        proof=texts[0].proof,
        advice=texts[0].advice,
        operator=reason.operator,
        side=reason.side,
        file=place.file if place else None,
        line=place.line if place else None,
        cell=place.cell if place else None,
        module=reason.module,
        rank=reason.process_rank,
        gpu_index=call.gpu_index if call else 0,
        inputs=tuple(call.inputs) if call else (),
        figures={key: value for text in reversed(texts) for key, value in text.figures.items()},
        symptom=next((text.symptom for text in texts if text.symptom), None),
    )


def _trial(compared: ComparedRuns) -> ComparisonRecord:
    comparison = compared.comparison
    first = [describe_difference(each, ("in the first run", "in the second")) for each in comparison.differences[:1]]
    return ComparisonRecord(
        name=" against ".join(map(describe_experiment, compared.experiments)),
        agree=comparison.agree,
        compared=comparison.compared,
        differing=len(comparison.differences),
        gap=comparison.gap if math.isfinite(comparison.gap) else None,
        first_difference=f"{capitalised(first[0])}." if first else None,
        experiments=compared.experiments,
    )


def _output_diff(reference: str, subject: str) -> list[str]:
    lines = difflib.unified_diff(reference.splitlines(), subject.splitlines(), n=0, lineterm="")
    changed = (line[:300] for line in itertools.islice(lines, 2, None) if not line.startswith("@@"))
    return list(itertools.islice(changed, _MOST_DIFF_LINES))
