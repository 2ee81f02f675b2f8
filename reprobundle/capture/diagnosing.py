"""The second half of a capture: repeat the script on copies until there is a verdict, then shrink what is at fault."""

import os

from msgspec.structs import replace

from reprobundle import progress
from reprobundle.bundle.contents import Bundle
from reprobundle.bundle.model.runs import Run
from reprobundle.diagnosis.diagnose import diagnose_gpu_against_cpu
from reprobundle.diagnosis.effort import Effort
from reprobundle.diagnosis.environment import MachineChecks, with_explanation, with_warnings
from reprobundle.diagnosis.runs.setup import gpu_and_cpu
from reprobundle.diagnosis.runs.store import RunStore
from reprobundle.experiments.queue import RunQueue
from reprobundle.experiments.script import ScriptRunner
from reprobundle.jobs.large_files import LargeFileChangedError
from reprobundle.jobs.scratch import NoRoomError
from reprobundle.minimize.code import code_reproducers_for
from reprobundle.minimize.search import Minimizer, reproducers_for
from reprobundle.reports.findings.verdict import verdict_of

_MANY_STEPS = 100
_LONG_SECONDS = 15


def advice_on_steps(first: Run) -> str | None:
    """A run that was cut needs none, and nor does one that went bad at a certain step."""
    is_whole = first.ending.kind == "finished" and not first.ending.steps and not first.first_bad_step
    if not is_whole or first.steps <= _MANY_STEPS or first.seconds <= _LONG_SECONDS:
        return None
    return (
        f"the script took {first.steps:,} optimizer steps, and auditing them all takes many times as long. "
        "If the problem shows early, stop and capture again with --steps 20."
    )


def diagnosed(
    bundle: Bundle, runner: ScriptRunner, effort: Effort, cpu_timeout: float | None, minimize_time: float
) -> Bundle:
    """The bundle with every further run, and with a verdict unless the diagnosis was stopped."""
    manifest, first = bundle.manifest, bundle.recordings[0]
    environment, queue = manifest.environment, RunQueue(runner, effort)
    checks = MachineChecks(environment)
    store = RunStore([first], queue, ("cpu", "gpu") if environment.gpus else ("cpu",))
    gpu, cpu = gpu_and_cpu(environment, store, effort.full_audit, cpu_at_any_size=cpu_timeout is None)
    if advice := advice_on_steps(first.run):
        progress.say(advice)
    try:
        with queue:
            queue.set_parallelism(first.run, environment.gpus, cpu_timeout)
            diagnosis = diagnose_gpu_against_cpu(gpu, cpu, manifest, "replayed")
        verdict = verdict_of(with_warnings(with_explanation(diagnosis, checks, first.run), checks, first.run))
        manifest = replace(manifest, verdict=verdict)
        seconds = minimize_time if queue.seconds_left is None else min(minimize_time, queue.seconds_left)
        if seconds:
            minimizer = Minimizer(runner.runtime, store.recordings, environment.variables, seconds, runner)
            made, notes = reproducers_for(verdict, minimizer)
            coded, more_notes = code_reproducers_for(verdict, store.recordings, environment, runner.runtime)
            verdict = replace(verdict, limits=[*verdict.limits, *notes, *more_notes])
            manifest = replace(manifest, reproducers=made, code_reproducers=coded, verdict=verdict)
    except KeyboardInterrupt:
        progress.say("diagnosis stopped. The bundle holds the runs so far.")
    except (NoRoomError, LargeFileChangedError) as error:
        progress.say(f"{error} The diagnosis stopped, and the bundle holds the runs so far.")
    except Exception as error:  # the bundle is worth attaching without a verdict
        if os.environ.get("REPROBUNDLE_DEBUG"):
            raise
        progress.say(f"the diagnosis failed ({error!r}). The bundle holds the runs so far; please report this.")
    return Bundle(manifest, store.recordings, bundle.files)
