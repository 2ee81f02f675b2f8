"""Choose a reproducer among the programs that an audit wrote for a kernel outside ATen or a compiled graph."""

from reprobundle import progress
from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.environment import Environment
from reprobundle.bundle.model.reproducer import CodeReproducer
from reprobundle.bundle.model.verdict import Finding, Verdict
from reprobundle.jobs.job import Runtime
from reprobundle.minimize.search import MOST_REPRODUCERS, variables_of_one_call
from reprobundle.minimize.trial import shows_the_fault
from reprobundle.probe.base.operator_names import is_of_torch

NOT_WRITABLE = "its code or its inputs cannot be written as a short script"


def findings_in_code(verdict: Verdict) -> list[Finding]:
    """Those that no call of a function of torch can show."""
    proved = (
        each for each in verdict.findings if each.confirmed and each.operator and each.reason != "wrong_collective"
    )
    return [
        each
        for each in proved
        if each.cause == "compiler" or (each.cause in ("kernel", "crash") and not is_of_torch(each.operator or ""))
    ]


def candidates_for(finding: Finding, recordings: list[Recording], environment: Environment) -> list[CodeReproducer]:
    """The shortest first. The last is the nearest to the call that the script made."""
    compiled = finding.cause == "compiler"
    seen = (call for run in recordings for call in run.observed("miscompiled" if compiled else "wrong"))
    call = next((each for each in seen if each.operator == finding.operator and each.scripts), None)
    return (
        [
            CodeReproducer(
                operator=call.operator,
                device=call.device,
                torch=environment.torch.version,
                compiled=compiled,
                variables=variables_of_one_call(environment.variables),
                source=source,
            )
            for source in call.scripts
        ]
        if call
        else []
    )


def code_reproducers_for(
    verdict: Verdict, recordings: list[Recording], environment: Environment, runtime: Runtime
) -> tuple[list[CodeReproducer], list[str]]:
    """Those that exit 1 in a fresh process, and a sentence on each finding that has none. This runs their code."""
    made, notes = [], []
    for finding in findings_in_code(verdict)[:MOST_REPRODUCERS]:
        candidates = candidates_for(finding, recordings, environment)
        with progress.step(f"trying a reproducer for {finding.operator}"):
            chosen = next((each for each in candidates if shows_the_fault(each, runtime)), None)
        if chosen:
            made.append(chosen)
        else:
            why = "the call does not fail in a fresh process" if candidates else NOT_WRITABLE
            notes.append(f"There is no reproducer for {finding.operator}: {why}.")
    return made, notes
