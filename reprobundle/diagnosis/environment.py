"""Which of a machine's checks explain what a script did. Those give the verdict, and the rest are warnings."""

import re
from dataclasses import dataclass

from msgspec.structs import replace

from reprobundle.bundle.model.environment import Check, Environment
from reprobundle.bundle.model.runs import Run
from reprobundle.bundle.model.verdict import Basis, Finding, Verdict
from reprobundle.diagnosis.findings import at
from reprobundle.diagnosis.verdict import DEFECTS, conclude
from reprobundle.environment import known_errors
from reprobundle.environment.checks import mixed_packages
from reprobundle.environment.trials import SELF_TESTS
from reprobundle.errors import EXIT_NO_DEFECT
from reprobundle.reports.experiments import describe_ending

# Where one of these has failed, so has a self-test, and it is the reason why.
_BEHIND_SELF_TESTS = ("integrated_gpu", "architecture")
_KEEP_TORCH_OFF_THE_GPU = ("kfd_permission", "override", "start")
_END_OF_STDERR = 4000


@dataclass(frozen=True)
class Checked:
    """A machine with its checks. `where` starts each sentence about it, and `caveat` ends each proof."""

    environment: Environment
    where: str = ""
    caveat: str = ""

    @property
    def complaints(self) -> list[Check]:
        # A bundle made from a pasted freeze has had no checks, but its packages can still be judged.
        checks = self.environment.checks or filter(None, [mixed_packages(self.environment)])
        return [check for check in checks if check.status in ("warning", "failed")]

    @property
    def failed(self) -> dict[str, Check]:
        return {check.name: check for check in self.complaints if check.status == "failed"}


def verdict_at_once(machine: Checked, first: Run, basis: Basis) -> Verdict | None:
    """The verdict, if the checks explain how the first run failed. Experiments on such a stack would prove nothing."""
    finding = _explains_failure(machine, first)
    if finding is None:
        return None
    verdict = conclude([finding], basis if first.experiment.side == "gpu" else "cpu-only")
    return replace(verdict, limits=["Operators were not checked."])


def with_explanation(verdict: Verdict, machine: Checked, first: Run) -> Verdict:
    """Let a failed check lead, if it explains what the diagnosis found."""
    finding = None if verdict.exit_code == EXIT_NO_DEFECT else _explains_findings(machine, first, verdict)
    if finding is None:
        return verdict
    led = conclude([finding, *(each for each in verdict.findings if each.cause != "inconclusive")], verdict.basis)
    return replace(
        led, trials=verdict.trials, coverage=verdict.coverage, limits=verdict.limits, output_diff=verdict.output_diff
    )


def with_warnings(verdict: Verdict, machine: Checked, first: Run | None) -> Verdict:
    told = {finding.summary for finding in verdict.findings}
    notes = [
        f"{machine.where}{check.summary} {check.remedy}"
        for check in machine.complaints
        if machine.where + check.summary not in told
    ]
    if first is not None:
        known = known_errors.recognise(_failure_text(first))
        if known and verdict.cause != "environment":
            notes.append(f"{machine.where}The script's error is a known one. {known.meaning} {known.remedy}")
        for words, warning in known_errors.harmless_warnings(first.stderr):
            notes.append(f'{machine.where}The warning "{words}" is no fault. {warning.meaning}')
    return replace(verdict, limits=list(dict.fromkeys([*verdict.limits, *notes])))


def failed_check(verdict: Verdict) -> str | None:
    """The name of the check that leads a verdict."""
    return str(verdict.findings[0].figures["check"]) if verdict.cause == "environment" else None


def _failure_text(run: Run) -> str:
    return "" if run.ending.kind == "finished" else f"{run.ending.message}\n{run.stderr[-_END_OF_STDERR:]}"


def _explains_failure(machine: Checked, run: Run) -> Finding | None:
    if run.ending.kind == "finished":
        return None
    failed, ending = machine.failed, f"The script {describe_ending(run.ending)}"
    if "import" in failed:
        return _finding(machine, failed["import"], run, f"{ending}, and a process that only imports torch fails too.")
    known = known_errors.recognise(_failure_text(run))
    for check in machine.complaints:
        if known and check.name in known.bears_out:
            return _finding(machine, check, run, f"{ending}, with the error that this fault produces.")
    headline = run.ending.message.strip().partition("\n")[0]
    for test in (failed[name] for name in ("start", *SELF_TESTS) if name in failed):
        same_words = bool(headline) and test.error.partition("\n")[0] == f"{run.ending.error}: {headline}"
        if same_words or (known and known == known_errors.recognise(test.error)):
            return _from_self_test(machine, test, run, f"{ending}, and a self-test fails with the same error.")
    useless = _nothing_works(machine)
    if useless and run.ending.kind in ("signal", "timeout"):
        return _from_self_test(machine, useless, run, f"{ending}, on a GPU that fails the simplest self-test.")
    return None


def _explains_findings(machine: Checked, run: Run, verdict: Verdict) -> Finding | None:
    failed = machine.failed
    if run.experiment.side == "cpu":
        check = next((failed[name] for name in _KEEP_TORCH_OFF_THE_GPU if name in failed), None)
        if check is None or verdict.cause != "inconclusive" or run.ending.kind != "finished":
            return None
        return _finding(machine, check, run, "The script runs on the CPU, and this is why it could not run on the GPU.")
    lead = verdict.findings[0]
    if lead.cause in DEFECTS and lead.side == "cpu":
        return None
    if lead.cause in DEFECTS and lead.operator:
        for name, test in SELF_TESTS.items():
            if name in failed and re.fullmatch(rf"aten\.({test.operators})\.\w+", lead.operator):
                proof = f"The script goes wrong in {lead.operator}, and the self-test of that operation fails too."
                finding = _from_self_test(machine, failed[name], run, proof)
                return replace(finding, operator=lead.operator, file=lead.file, line=lead.line)
    useless = _nothing_works(machine)
    if useless and run.used_gpu:
        return _from_self_test(machine, useless, run, "The script uses a GPU that fails the simplest self-test.")
    return None


def _nothing_works(machine: Checked) -> Check | None:
    """The failed test that puts every result of this GPU in doubt."""
    if len({gpu.architecture for gpu in machine.environment.gpus}) > 1:
        return None  # only the first was tested, and the script may have named a better one
    failed = machine.failed
    passed = {check.name for check in machine.environment.checks if check.status == "ok"}
    return failed.get("copy") or (failed.get("sum") if passed & SELF_TESTS.keys() <= {"copy"} else None)


def _from_self_test(machine: Checked, test: Check, run: Run, proof: str) -> Finding:
    reason = next((machine.failed[name] for name in _BEHIND_SELF_TESTS if name in machine.failed), None)
    return _finding(machine, reason or test, run, f"{proof} {test.summary}" if reason else proof)


def _finding(machine: Checked, check: Check, run: Run, proof: str) -> Finding:
    return Finding(
        cause="environment",
        confirmed=True,
        side=None if check.name in ("import", "mixed_packages") else "gpu",
        summary=machine.where + check.summary,
        proof=f"{proof} {machine.caveat}".strip(),
        advice=check.remedy,
        figures={"check": check.name},
        **at(run.ending.place),
    )
