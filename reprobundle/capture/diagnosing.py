"""The second half of a capture: repeat the script on copies until there is a verdict."""

import os

from msgspec.structs import replace

from reprobundle import progress
from reprobundle.bundle.contents import Bundle
from reprobundle.diagnosis.effort import Effort
from reprobundle.diagnosis.environment import Checked, with_explanation, with_warnings
from reprobundle.diagnosis.lab import Lab
from reprobundle.diagnosis.verdict import diagnose
from reprobundle.minimize.search import Workshop, reproducers_for
from reprobundle.runtimes.script import ScriptRunner


def diagnosed(bundle: Bundle, runner: ScriptRunner, effort: Effort) -> Bundle:
    """The bundle with every further run, and with a verdict unless the diagnosis was stopped."""
    manifest, first = bundle.manifest, bundle.recordings[0]
    checked = Checked(manifest.environment)
    lab = Lab([first], runner, ("cpu", "gpu") if manifest.environment.gpus else ("cpu",))
    try:
        verdict = with_explanation(diagnose(lab, manifest, "replayed"), checked, first.run)
        verdict = with_warnings(verdict, checked, first.run)
        manifest = replace(manifest, verdict=verdict)
        if effort.minimize_time:
            variables = manifest.environment.variables
            workshop = Workshop(runner.runtime, lab.recordings, variables, effort.minimize_time, runner)
            made, notes = reproducers_for(verdict, workshop)
            manifest = replace(manifest, reproducers=made, verdict=replace(verdict, limits=[*verdict.limits, *notes]))
    except KeyboardInterrupt:
        progress.say("diagnosis stopped. The bundle holds the runs so far.")
    except Exception as error:  # the bundle is worth attaching without a verdict
        if os.environ.get("REPROBUNDLE_DEBUG"):
            raise
        progress.say(f"the diagnosis failed ({error!r}). The bundle holds the runs so far; please report this.")
    return Bundle(manifest, lab.recordings, bundle.files)
