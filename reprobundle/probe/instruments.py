"""Set torch up for one experiment, as soon as the script imports it."""

from __future__ import annotations

from typing import Any

import torch

from .altering import changes, redirect
from .base import switches
from .base.hooks import Function, instruments_off, wrap
from .base.log import Log
from .base.plan import ChangeKind, Plan
from .compiling import following, own_traces
from .kernels import own_compiles
from .ranks import rendezvous, whereabouts
from .recording.modules import ModuleRecorder
from .recording.results import ResultRecorder
from .recording.steps import Steps, end_after
from .recording.watch import Watch, observe_one_step
from .system.this_process import peak_memory

# Changes that act on single operators, and so need a dispatch mode.
_OPERATOR_CHANGES: tuple[ChangeKind, ...] = (
    "same_draws",
    "exact_rounding",
    "jitter",
    "zero_empty",
    "on_cpu",
    "replace",
    "no_graphs",
)


def install(plan: Plan, log: Log) -> None:
    recorder = ResultRecorder(log)
    recorder.install()
    if plan.side == "cpu":
        redirect.install(claim_gpu=plan.has("claim_gpu"), ranks=plan.ranks)
    else:
        torch.cuda._lazy_call(lambda: log.emit("gpu_started"))
    _spare_data_loaders(plan)
    whereabouts.install(log)
    if not plan.keep_inputs:
        rendezvous.install(log.folder)
    steps = Steps(log)
    steps.install()
    intercepts = plan.observes_operators or any(plan.has(kind) for kind in _OPERATOR_CHANGES)
    eager = intercepts or plan.instrument not in ("none", "compiled") or plan.has("eager")
    following.install(plan, log, eager)
    own_compiles.install()
    if eager:
        own_traces.install()
    changes.apply(plan)

    def start_intercepting() -> None:
        from . import intercept

        intercept.install(plan, log, recorder)

    if plan.instrument == "watch":
        Watch(steps).install()
    elif plan.instrument == "modules":
        ModuleRecorder(recorder).install()
    elif plan.has("only_step"):
        observe_one_step(int(min(plan.targets("only_step"))), steps, recorder, start_intercepting)
    elif intercepts:
        start_intercepting()
    if plan.steps:
        end_after(plan.steps, steps, recorder)
    log.add_total("state", _state)
    log.at_exit(recorder.flush)


def _spare_data_loaders(plan: Plan) -> None:
    """Their workers read ahead, and do the same on every device. One is watched only once it starts a GPU."""

    def work(original: Function, *args: Any, **kwargs: Any) -> Any:
        instruments_off.__enter__()
        if plan.side == "gpu":
            torch.cuda._lazy_call(instruments_off.__exit__)
        return original(*args, **kwargs)

    wrap(torch.utils.data._utils.worker, "_worker_loop", work)


def _state(final: bool) -> dict[str, Any]:
    started = torch.cuda.is_initialized()
    gpus = range(torch.cuda.device_count() if started else 0)
    memory = {
        "host_bytes": peak_memory(),
        "gpu_bytes": max(map(torch.cuda.max_memory_allocated, gpus), default=0),
    }
    paths = switches.RECORDED + (switches.RECORDED_ON_GPU if started else ())
    # Reading them silences warnings for a moment, which only the script's own thread can safely do.
    read = switches.read(torch, paths) if final else {}
    return {**memory, "switches": {**read, **switches.of_allocator()}, "final": final}
