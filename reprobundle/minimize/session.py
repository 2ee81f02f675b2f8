"""Take a bundle's reproducer, or make one from its evidence, and run it on this machine."""

from reprobundle import progress
from reprobundle.bundle.contents import Bundle
from reprobundle.bundle.index import tensor_members
from reprobundle.bundle.model.reproducer import CodeReproducer, Reproducer
from reprobundle.bundle.model.verdict import Finding
from reprobundle.environment.survey import survey
from reprobundle.errors import BadInputError, ReprobundleError
from reprobundle.jobs.capacity import memory_cap
from reprobundle.jobs.job import Runtime
from reprobundle.jobs.reproducer_run import ReproducerRun
from reprobundle.minimize.code import NOT_WRITABLE, candidates_for, findings_in_code
from reprobundle.minimize.search import Minimizer, NoReproducerError, faults_of
from reprobundle.minimize.trial import run_trial


def finding_to_show(bundle: Bundle, operator: str | None) -> Finding:
    manifest, verdict = bundle.manifest, bundle.manifest.verdict
    if manifest.companion and not tensor_members(manifest).isdisjoint(bundle.missing):
        progress.say(f"some of the evidence is in {manifest.companion.name}, which is not beside the bundle.")
    showable = [*faults_of(verdict), *findings_in_code(verdict)] if verdict else []
    faults = [each for each in verdict.findings if each in showable] if verdict else []
    if not faults and verdict and verdict.findings[0].reason == "wrong_collective":
        raise BadInputError(
            f"{verdict.operator} needs all of its ranks, so it cannot be cut down. Share the bundle instead."
        )
    if not faults and verdict and verdict.cause == "compiler":
        raise BadInputError(
            "the fault was not narrowed to an operator, so it cannot be cut down. Share the bundle instead."
        )
    if not faults:
        held = f"its verdict is {verdict.cause}" if verdict else "it was not diagnosed"
        raise BadInputError(
            f"the bundle has no kernel or crash finding: {held}. "
            + ("`reprobundle report` explains that." if verdict else "Capture it without --quick, where it fails.")
        )
    finding = next((each for each in faults if (operator or "") in (each.operator or "")), None)
    if finding is None:
        names = ", ".join(str(each.operator) for each in faults)
        raise BadInputError(f"no finding's operator is named like {operator!r}. The bundle has {names}.")
    others = [each.operator for each in faults if each is not finding]
    if others and not operator:
        progress.say(f"this is for {finding.operator}. --operator chooses {' or '.join(map(str, others))}.")
    return finding


def code_reproducer_of(bundle: Bundle, finding: Finding) -> tuple[CodeReproducer, bool] | None:
    """The reproducer, and whether the reporter's machine tried it. None if the finding is in a function of torch."""
    manifest = bundle.manifest
    if not (manifest.verdict and finding in findings_in_code(manifest.verdict)):
        return None
    if stored := next((each for each in manifest.code_reproducers if each.operator == finding.operator), None):
        return stored, True
    if candidates := candidates_for(finding, bundle.recordings, manifest.environment):
        return candidates[-1], False
    raise ReprobundleError(f"there is no reproducer for {finding.operator}: {NOT_WRITABLE}. Share the bundle instead.")


def reproducer_of(
    bundle: Bundle, finding: Finding, runtime: Runtime, seconds: float
) -> tuple[Reproducer, ReproducerRun]:
    """The reproducer of a finding in a function of torch, and how it ran on this machine."""
    manifest = bundle.manifest
    stored = next((each for each in manifest.reproducers if each.operator == finding.operator), None)
    if stored:
        with progress.step("trying the reproducer in a fresh process"):
            return stored, run_trial(stored, runtime, memory_cap())
    try:
        if finding.side != "cpu" and manifest.environment.gpus and not _has_gpu(runtime):
            raise NoReproducerError(f"torch finds no GPU in {runtime.name} to make one on")
        minimizer = Minimizer(runtime, bundle.recordings, manifest.environment.variables, seconds, None, memory_cap())
        return minimizer.reproducer_for(finding), ReproducerRun(fails=True)
    except NoReproducerError as error:
        raise ReprobundleError(
            f"the bundle holds no reproducer for {finding.operator}, and {error}. "
            "Try on a machine like the reporter's. If the fault needs the whole script, share the bundle instead."
        ) from error


def _has_gpu(runtime: Runtime) -> bool:
    with progress.step(f"looking at {runtime.name}"):
        return bool(survey(runtime).torch.gpus)
