"""Audit the kernels of healthy.py and faulty.py in this process, and print what each came to. It needs a GPU."""

import contextlib
import sys
import time
import types

import faulty
import healthy
import torch

from reprobundle.probe.base.plan import Plan
from reprobundle.probe.kernels.context import KernelContext
from reprobundle.probe.kernels.triton import launches
from reprobundle.probe.ops.context import Locator
from reprobundle.probe.recording.ledger import Ledger


@contextlib.contextmanager
def auditing(changes=(), instrument="audit"):
    """Gives the context of a fresh audit. Its log's `events` has what the audit notes."""
    from triton.runtime import Autotuner, JITFunction

    hooked = [(owner, name, getattr(owner, name)) for owner, name in [(JITFunction, "run"), (Autotuner, "run")]]
    hooked.append((Autotuner, "_bench", Autotuner._bench))
    log = types.SimpleNamespace(events=[], emit=lambda _, **fields: log.events.append(fields))
    plan = Plan("run", side="gpu", instrument=instrument, changes=list(changes))
    context = KernelContext(plan, log, Ledger(log), Locator(), contextlib.nullcontext)
    launches.install(context)
    try:
        yield context
    finally:
        for owner, name, original in hooked:
            setattr(owner, name, original)


def objections(context):
    return [event for event in context.log.events if event["kind"] in ("wrong", "unaudited")]


def summary(context):
    ledger = context.ledger
    worst = max((reading["times_bound"] for reading in ledger.tally("gpu", True)["readings"]), default=0)
    noted = [(event["operator"], event.get("reason") or event["detail"]) for event in objections(context)]
    return f"judged {ledger.audited} of {sum(ledger.calls.values())}, at {worst:.2g} of the bound {noted or ''}"


def main(device):
    cases = {**{name: (run, None) for name, run in healthy.CASES.items()}, **faulty.CASES}
    for name, (run, fault) in cases.items():
        torch.manual_seed(0)
        with auditing() as context:
            started = time.perf_counter()
            run(device)
        print(f"{name} ({fault or 'healthy'}): {summary(context)}, {time.perf_counter() - started:.2f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:] or ["cuda"])
