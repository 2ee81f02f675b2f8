"""Run a reproducer's script in a fresh process."""

import ast
import re
import tempfile
from pathlib import Path

from reprobundle.bundle.model.reproducer import CodeReproducer, Reproducer
from reprobundle.errors import EXIT_DEFECT, EXIT_NO_DEFECT
from reprobundle.jobs.job import Job, Runtime
from reprobundle.jobs.reproducer_run import ReproducerRun
from reprobundle.probe.base.plan import Plan
from reprobundle.reports import code_reproducer
from reprobundle.reports.reproducer import script_for

_TIME_LIMIT = 300
_LOG_COMMANDS = {"MIOPEN_ENABLE_LOGGING_CMD": "1", "HIPBLASLT_LOG_MASK": "32", "ROCBLAS_LAYER": "2"}
_LIBRARY_LINE = re.compile(r"(?:MIOpenDriver|hipblaslt-bench|rocblas-bench)(?: +[\w.,:=+-]+)+(?= *$)", re.ASCII | re.M)


def run_trial(reproducer: Reproducer, runtime: Runtime, most_bytes: int = 0) -> ReproducerRun:
    with tempfile.TemporaryDirectory(prefix="reprobundle-") as folder:
        Path(folder, "reproducer.py").write_text(script_for(reproducer), "utf-8")
        # The GPU's side redirects nothing, so the script chooses its own device.
        plan = Plan("run", script="reproducer.py", side="gpu", most_bytes=most_bytes)
        with runtime.execute(Job(plan, _TIME_LIMIT, Path(folder), variables=_LOG_COMMANDS)) as outcome:
            device = re.search(r"^torch \S+ on (\w+)$", outcome.stdout, re.M)
    if reproducer.device == "gpu" and (device[1] == "cpu" if device else "needs a GPU" in outcome.last_words):
        return ReproducerRun(None, f"torch finds no GPU in {runtime.name}", lacks_gpu=True)
    if outcome.status not in (EXIT_NO_DEFECT, EXIT_DEFECT) or "\nactual:" not in outcome.stdout:
        return ReproducerRun(
            None, "it did not end in time" if outcome.timed_out else outcome.last_words or "it ended early"
        )
    # A backward call is logged after its forward one.
    logged = _LIBRARY_LINE.findall(f"{outcome.stdout}\n{outcome.stderr}")
    return ReproducerRun(outcome.status == EXIT_DEFECT, library_line=" ".join(logged[-1].split()) if logged else None)


def shows_the_fault(reproducer: CodeReproducer, runtime: Runtime) -> bool:
    """Python also exits 1 for a script that it cannot compile, so that is ruled out first."""
    text = code_reproducer.script_for(reproducer)
    try:
        ast.parse(text)
    except SyntaxError:
        return False
    with tempfile.TemporaryDirectory(prefix="reprobundle-") as folder:
        Path(folder, "reproducer.py").write_text(text, "utf-8")
        plan = Plan("run", script="reproducer.py", side=reproducer.device)
        with runtime.execute(Job(plan, _TIME_LIMIT, Path(folder))) as outcome:
            return outcome.status == EXIT_DEFECT
