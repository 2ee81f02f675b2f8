"""Judge one launch, or stand in for it."""

from __future__ import annotations

import contextlib
import functools
import time
from dataclasses import asdict
from typing import Any, Callable, Iterator

import numpy as np
import torch

from ...audit.call import BEYOND_MEASURE
from ...recording.ledger import CallSite, Ledger
from . import judging, scripts
from .arguments import bind
from .budget import Budget
from .interpreter import OutOfTimeError, position_of
from .ir import Kernel, UninterpretableError
from .judging import Finding, Outcome
from .reference import Allowance, Copy, Reference, reference_for, tuning_damage, written_by
from .request import Request
from .snapshots import bytes_of, write

_REPLACING = Allowance(seconds=30, programs=1, limit=60)
_MOST_REPLACING_SECONDS = 120
_DETAILS = {
    None: "the GPU does not compute what its source says",
    "stray_load": "it loads from outside a tensor",
    "stray_store": "it stores outside a tensor",
    "race": "its programs race",
    "tuning": "the autotuner's trials change its result",
}


@functools.lru_cache(maxsize=512)
def _kernel_of(compiled: Any) -> Kernel:
    if "ttir" not in compiled.asm:
        raise UninterpretableError("it was not compiled through Triton IR")
    return Kernel(compiled.asm["ttir"])


def _wait_for_stream() -> None:
    """Reading pinned memory, or another GPU's, would not wait for the kernels on this one."""
    if torch.cuda.is_initialized():
        torch.cuda.current_stream().synchronize()


def _judge(reference: Reference) -> Outcome:
    _wait_for_stream()
    return judging.judge(reference)


def _copy_of(request: Request) -> Copy:
    if request.function.pre_run_hooks:
        raise UninterpretableError("it has a hook that runs before each launch")
    _wait_for_stream()
    compiled = request.compile()
    kernel = _kernel_of(compiled)
    grid = request.grid(dict(request.given)) if callable(request.grid) else request.grid
    parameters, arguments = bind(kernel, compiled.src, request.given)
    return Copy(kernel, parameters, arguments, (*map(int, grid), 1, 1)[:3], 32 * compiled.metadata.num_warps)


@contextlib.contextmanager
def _interpreting() -> Iterator[None]:
    """Whatever goes wrong here must not reach the script."""
    try:
        with np.errstate(all="ignore"):
            yield
    except UninterpretableError:
        raise
    except Exception as error:
        raise UninterpretableError(f"interpreting it failed with {type(error).__name__}") from error


class LaunchAuditor:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._budget = Budget()
        self._replacing_seconds = 0.0

    def audit(self, request: Request, call_site: CallSite, launch: Callable[[], None]) -> str | None:
        """Make the launch. Gives the reason if it could not be judged."""
        why = None
        try:
            with _interpreting():
                copy = _copy_of(request)
                signature = copy.kernel, copy.grid, tuple(each.tensor.shape for each in copy.arguments)
                reference = self._reference(request, copy, signature)
                stray = judging.stray_store(reference)
                if stray:  # told first, since the launch may end the process
                    self._accuse(request, call_site, copy, reference, stray)
        except UninterpretableError as error:
            why = str(error)
        launch()
        if why:
            return why
        try:
            with _interpreting():
                outcome = Outcome(times_bound=BEYOND_MEASURE) if stray else _judge(reference)
                if outcome.finding and not outcome.finding.reason and (changed := copy.changed_input(reference.run)):
                    return f"something else wrote to {changed.name} during the launch"
                if outcome.finding:
                    self._accuse(request, call_site, copy, reference, outcome.finding)
        except UninterpretableError as error:
            return str(error)
        if copy.kernel.uses_tf32:
            self._ledger.note("low_precision", call_site, "TF32", reason="tf32")
        if any(stores.varies for stores in reference.run.memory.stores.values()):
            self._ledger.note("varies", call_site)
        account = self._budget.accounts[signature]
        # A later launch's one program may well give only values that cancel.
        if outcome.unaudited and not (outcome.is_vague and account.was_judged and not reference.run.is_whole):
            return outcome.unaudited
        account.was_judged = True
        self._ledger.count_audited(call_site, outcome.times_bound)
        return None

    def _reference(self, request: Request, copy: Copy, signature: Any) -> Reference:
        allowance, started = self._budget.allowance(request.function.fn, signature), time.thread_time()
        if isinstance(allowance, str):
            raise UninterpretableError(allowance)
        try:
            reference = reference_for(copy, allowance)
            if request.earlier and not reference.hazard and not (reference.unjudged and copy.kernel.is_ordered):
                reference.hazard = tuning_damage(copy, reference.run, request.earlier, allowance.limit)
            return reference
        except OutOfTimeError as error:
            self._budget.accounts[signature].refusal = str(error)
            raise
        finally:
            self._budget.charge(request.function.fn, signature, time.thread_time() - started)

    def _accuse(self, request: Request, call_site: CallSite, copy: Copy, reference: Reference, found: Finding) -> None:
        detail, programs = _DETAILS[found.reason], []
        if not self._ledger.has("wrong", call_site, detail):
            with contextlib.suppress(Exception):  # the finding stands without them
                start = copy.starting_from(request.earlier) if found.reason == "tuning" else copy
                programs = scripts.reproducers(request, start, found)
        facts = {"programs": copy.count, "interpreted": len(reference.run.programs), "argument": found.output.name}
        if found.access:
            access, other = found.access, found.access.other_program
            file, line = copy.kernel.source_of(access.operation) or (None, None)
            facts.update(argument=access.argument.name, file=file, line=line, offset=access.offset)
            facts.update(program=position_of(access.program, copy.grid))
            facts.update(other_program=None if other is None else position_of(other, copy.grid))
        fault = asdict(found.fault)
        self._ledger.note("wrong", call_site, detail, fault=fault, reason=found.reason, launch=facts, scripts=programs)

    def replace(self, request: Request, launch: Callable[[], None]) -> None:
        """Store the interpreter's outputs. What it cannot give in time is left to the real launch."""
        reference = self._in_full(request, from_before_tuning=True)
        if reference is None or not reference.run.is_whole:
            launch()
        with contextlib.suppress(UninterpretableError), _interpreting():
            if reference is not None:
                _store(reference)

    def round_exactly(self, request: Request, launch: Callable[[], None]) -> None:
        """As `replace`, but only where the launch is right, so that no fault passes for rounding."""
        reference = self._in_full(request, from_before_tuning=False)
        launch()
        with contextlib.suppress(UninterpretableError), _interpreting():
            if reference is not None and not ((outcome := _judge(reference)).finding or outcome.unaudited):
                _store(reference)

    def _in_full(self, request: Request, from_before_tuning: bool) -> Reference | None:
        started, reference = time.thread_time(), None
        with contextlib.suppress(UninterpretableError), _interpreting():
            copy = _copy_of(request)
            for argument in copy.arguments:
                if from_before_tuning and argument.start in request.earlier:
                    bytes_of(argument.tensor).copy_(request.earlier[argument.start])
            if self._replacing_seconds < _MOST_REPLACING_SECONDS:
                reference = reference_for(copy, _REPLACING)
        self._replacing_seconds += time.thread_time() - started
        return reference


def _store(reference: Reference) -> None:
    _wait_for_stream()
    for elements in written_by(reference.run):
        if reference.run.is_whole or elements.stores not in reference.unjudged:
            value = elements.after(reference.run)
            write(bytes_of(elements.stores.argument.tensor), elements.offsets, value.data, value.kind)
