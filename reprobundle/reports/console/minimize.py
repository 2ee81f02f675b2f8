"""What is said about a reproducer."""

from reprobundle.bundle.model.reproducer import CodeReproducer, Reproducer
from reprobundle.jobs.reproducer_run import ReproducerRun
from reprobundle.reports.code_reproducer import CAUTION


def describe_trial(reproducer: Reproducer, trial: ReproducerRun) -> str:
    """What happened when the reproducer was run on this machine."""
    if trial.fails:
        return "It was run here in a fresh process, and exits 1: the bug is present."
    theirs = f"On the reporter's machine ({reproducer.architecture}, torch {reproducer.torch}) it exited 1."
    if trial.fails is None:
        return f"It was not run here{'' if trial.lacks_gpu else ' to its end'}: {trial.why_not}. {theirs}"
    return f"It was run here, and exits 0: this machine does not have the bug. {theirs}"


def describe_unrun(reproducer: CodeReproducer, tried: bool) -> str:
    theirs = "it exited 1" if tried else "it was not tried or did not fail, so it may not show the bug"
    return f"{CAUTION} It was not run here. On the reporter's machine (torch {reproducer.torch}) {theirs}."
