"""The second half of a capture: repeat the script on copies until there is a verdict, then shrink what is at fault."""

import os

from msgspec.structs import replace

from reprobundle import progress
from reprobundle.bundle.contents import Bundle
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


def diagnosed(
    bundle: Bundle, runner: ScriptRunner, effort: Effort, cpu_timeout: float | None, minimize_time: float
) -> Bundle:
    """The bundle with every further run, and with a verdict unless the diagnosis was stopped."""
    manifest, first = bundle.manifest, bundle.recordings[0]
    environment, queue = manifest.environment, RunQueue(runner, effort)
    checks = MachineChecks(environment)
    store = RunStore([first], queue, ("cpu", "gpu") if environment.gpus else ("cpu",))
    gpu, cpu = gpu_and_cpu(environment, store, effort.full_audit, cpu_at_any_size=cpu_timeout is None)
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
