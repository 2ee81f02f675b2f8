"""Run experiments in the background: side by side where the machine has room, and only until the time budget ends."""

import os
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

from reprobundle import progress
from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.environment import Gpu
from reprobundle.bundle.model.runs import Experiment, Run
from reprobundle.diagnosis.effort import Effort
from reprobundle.diagnosis.lab import OutOfTimeError
from reprobundle.reports.experiments import describe_experiment
from reprobundle.runtimes.script import ScriptRunner

_CORES_FOR_A_RUN = 3
# An audited or widened run may need this many times the first run's memory, and this much more.
_GROWTH, _SPARE_BYTES = 3, 2_000_000_000
_SHARE_OF_MEMORY = 0.5


def room_for_runs(first: Run, gpus: list[Gpu]) -> int:
    """How many runs of this script fit on this machine at once."""
    if first.ending.kind != "finished" or not first.host_bytes:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A CPU run holds what the GPU did, too.
    needs = [(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), first.host_bytes + first.gpu_bytes)]
    needs += [(gpu.memory_bytes, first.gpu_bytes) for gpu in gpus if first.used_gpu]
    fit = (int(_SHARE_OF_MEMORY * total // (_GROWTH * used + _SPARE_BYTES)) for total, used in needs)
    return max(min(cores // _CORES_FOR_A_RUN, *fit), 1)


@dataclass(frozen=True)
class _Started:
    result: "Future[tuple[Recording, bool]]"  # and whether another run was under way as it ended
    stop: threading.Event


class RunQueue:
    """A context manager. Until `pace` is called, it runs one experiment at a time."""

    def __init__(self, runner: ScriptRunner, effort: Effort) -> None:
        self._runner = runner
        self._jobs = effort.jobs
        self._deadline = time.monotonic() + effort.budget if effort.budget else None
        self._width = 1
        self._pool = ThreadPoolExecutor(1)
        self._started: dict[Experiment, _Started] = {}
        self._active: set[Experiment] = set()

    def __enter__(self) -> "RunQueue":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_all()
        self._pool.shutdown()

    @property
    def seconds_left(self) -> float | None:
        return self._deadline and max(self._deadline - time.monotonic(), 0.0)

    def pace(self, first: Run, gpus: list[Gpu], cpu_timeout: float | None) -> None:
        self._width = self._jobs or room_for_runs(first, gpus)
        # Threads that spin while they wait would starve the other runs. This changes no result.
        shared = {"OMP_WAIT_POLICY": "PASSIVE"} if self._width > 1 else {}
        self._runner = replace(self._runner, cpu_timeout=cpu_timeout, variables={**shared, **self._runner.variables})
        self._pool.shutdown()
        self._pool = ThreadPoolExecutor(self._width)

    def expect(self, experiments: Iterable[Experiment]) -> None:
        """Start these now, if there is room. One that is never asked for leaves no trace."""
        for experiment in experiments if self._width > 1 and self.seconds_left != 0 else ():
            self._start(experiment)

    def __call__(self, experiment: Experiment) -> Recording:
        if experiment not in self._started:
            if self.seconds_left == 0:
                raise OutOfTimeError(experiment)
            for waiting in [each for each, started in self._started.items() if started.result.cancel()]:
                del self._started[waiting]
        with progress.step(describe_experiment(experiment)):
            recording, crowded = self._await(experiment)
        if recording.finished or not crowded:
            return recording
        # It may have lacked memory, time or a port that another run held.
        self._stop_all()
        with progress.step(f"{describe_experiment(experiment)} again, alone"):
            return self._await(experiment)[0]

    def _start(self, experiment: Experiment) -> _Started:
        if experiment not in self._started:
            stop = threading.Event()
            self._started[experiment] = _Started(self._pool.submit(self._run, experiment, stop), stop)
        return self._started[experiment]

    def _run(self, experiment: Experiment, stop: threading.Event) -> tuple[Recording, bool]:
        self._active.add(experiment)
        try:
            return self._runner(experiment, stop), len(self._active) > 1
        finally:
            self._active.discard(experiment)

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
        unfinished = {each: started for each, started in self._started.items() if not started.result.done()}
        for experiment, started in unfinished.items():
            started.result.cancel()
            started.stop.set()
            del self._started[experiment]
        wait([started.result for started in unfinished.values() if not started.result.cancelled()])
