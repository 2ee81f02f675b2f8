"""Run experiments in the background: side by side where the machine has room, and only until the time budget ends."""

import threading
import time
from collections.abc import Container, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

from reprobundle import progress
from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.base import DeviceType
from reprobundle.bundle.model.environment import Gpu
from reprobundle.bundle.model.runs import Experiment, Run
from reprobundle.diagnosis.effort import Effort
from reprobundle.diagnosis.runs.store import OutOfTimeError
from reprobundle.experiments.script import ScriptRunner
from reprobundle.jobs.capacity import parallel_runs_for
from reprobundle.progress.rows import Row
from reprobundle.reports.experiments import describe_experiment

# Threads that spin while they wait would starve the other runs. This changes no result.
SHARING_CORES = {"OMP_WAIT_POLICY": "PASSIVE"}


@dataclass(frozen=True)
class _Started:
    result: "Future[tuple[Recording, bool]]"  # and whether another run may be why it failed
    stop: threading.Event


class RunQueue:
    """A context manager. Until `set_parallelism` is called, it runs one experiment at a time."""

    def __init__(self, runner: ScriptRunner, effort: Effort) -> None:
        self._runner = runner
        self._jobs = effort.jobs
        self._deadline = time.monotonic() + effort.budget if effort.budget else None
        self._overall = Row(
            "the diagnosis, within --budget" if effort.budget else "the diagnosis", time.monotonic(), self._deadline
        )
        self._in_turn = ThreadPoolExecutor(1)
        self._pools: dict[DeviceType, ThreadPoolExecutor] = {}
        self._started: dict[Experiment, _Started] = {}
        self._active: set[Experiment] = set()
        self._answered: dict[Experiment, Recording] = {}

    def __enter__(self) -> "RunQueue":
        progress.show(self._overall)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._stop_all()
            for pool in (self._in_turn, *self._pools.values()):
                pool.shutdown()
        finally:
            progress.hide(self._overall)

    @property
    def seconds_left(self) -> float | None:
        return self._deadline and max(self._deadline - time.monotonic(), 0.0)

    def set_parallelism(self, first: Run, gpus: list[Gpu], cpu_timeout: float | None) -> None:
        if self._pools:  # an earlier diagnosis on this queue has set them up
            return
        if self._jobs is None:
            self._pools = {
                side: ThreadPoolExecutor(width) for side, width in (parallel_runs_for(first, gpus) or {}).items()
            }
        elif self._jobs > 1:
            self._pools = dict.fromkeys(("cpu", "gpu"), ThreadPoolExecutor(self._jobs))
        shared = SHARING_CORES if self._pools else {}
        self._runner = replace(self._runner, cpu_timeout=cpu_timeout, variables={**shared, **self._runner.variables})

    def expect(self, experiments: Iterable[Experiment]) -> None:
        """Start these now, if there is room. The result of one that is never asked for is dropped."""
        for experiment in experiments if self._pools and self.seconds_left != 0 else ():
            if experiment not in self._answered:
                self._start(experiment)

    def cancel(self, experiment: Experiment) -> None:
        self._stop([experiment])

    def hand_over(self, experiment: Experiment, calls: list[dict[str, Any]]) -> None:
        self._runner = replace(self._runner, handed_over={**self._runner.handed_over, experiment: calls})

    def __call__(self, experiment: Experiment) -> Recording:
        if experiment not in self._answered:
            self._answered[experiment] = self._answer(experiment)
        return self._answered[experiment]

    def _answer(self, experiment: Experiment) -> Recording:
        if experiment not in self._started:
            if self.seconds_left == 0:
                raise OutOfTimeError(experiment)
            for waiting in [each for each, started in self._started.items() if started.result.cancel()]:
                del self._started[waiting]
        with progress.step(describe_experiment(experiment), has_row=True):
            recording, crowded = self._await(experiment)
        if recording.finished or not crowded:
            return recording
        # It may have lacked memory, time or a port that another run held.
        self._stop_all()
        with progress.step(f"{describe_experiment(experiment)} again, alone", has_row=True):
            return self._await(experiment)[0]

    def _start(self, experiment: Experiment) -> _Started:
        if experiment not in self._started:
            stop, pool = threading.Event(), self._pools.get(experiment.device, self._in_turn)
            row = Row(describe_experiment(experiment))
            result = pool.submit(self._run, experiment, stop, row)
            self._started[experiment] = _Started(result, stop)
            try:
                progress.show(row)
            finally:
                result.add_done_callback(lambda _: progress.hide(row))
        return self._started[experiment]

    def _run(self, experiment: Experiment, stop: threading.Event, row: Row) -> tuple[Recording, bool]:
        """The recording, and whether other runs were taking resources from this one as it ended."""
        limit, left = self._runner.time_limit(experiment), self.seconds_left
        row.start(limit if left is None else min(limit, left))
        self._active.add(experiment)
        try:
            recording = self._runner(experiment, stop)
        finally:
            self._active.discard(experiment)
        others = self._active.copy()
        if experiment.device == "cpu" and recording.run.ending.kind == "timeout":
            # A run on the GPU takes too few cores to be what made it slow, and its own audit at most half of them.
            others = {each for each in others if each.device == "cpu" and each.instrument != "audit"}
        return recording, bool(others)

    def _await(self, experiment: Experiment) -> tuple[Recording, bool]:
        started = self._start(experiment)
        in_time = wait([started.result], self.seconds_left).done
        if not in_time:
            self._stop_all()
            # What an audit has found so far still stands.
            if experiment.instrument != "audit" or started.result.cancelled():
                raise OutOfTimeError(experiment)
        self._started.pop(experiment, None)
        recording, crowded = started.result.result()
        return recording, crowded and bool(in_time)

    def _stop_all(self) -> None:
        self._stop(self._started)

    def _stop(self, experiments: Container[Experiment]) -> None:
        unfinished = {
            each: started
            for each, started in self._started.items()
            if each in experiments and not started.result.done()
        }
        for experiment, started in unfinished.items():
            started.result.cancel()
            started.stop.set()
            del self._started[experiment]
        wait([started.result for started in unfinished.values() if not started.result.cancelled()])
