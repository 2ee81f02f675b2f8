"""What this machine has room for: how many runs at once, and how much memory a job from a bundle may take."""

import contextlib
from collections import Counter
from pathlib import Path

import psutil

from reprobundle.bundle.model.base import DeviceType
from reprobundle.bundle.model.environment import Gpu
from reprobundle.bundle.model.runs import Run

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_CORES_FOR_A_RUN = 2
# An audited or widened run may need this many times the first run's memory, and this much more.
_GROWTH, _SPARE_BYTES = 3, 2_000_000_000
_SHARE_FOR_RUNS, _SHARE_FOR_ONE = 0.5, 0.8
# About two billion parameters in 16 bits. A CPU needs minutes for what a GPU does with them in seconds.
_TOO_LARGE_FOR_A_CPU = 4_000_000_000
# Most of a large model's memory is its weights, which an audit holds once and a float32 run twice.
_GROWTH_OF_TWO_LARGE_RUNS = 4


def is_too_large_for_a_cpu(first: Run) -> bool:
    return first.gpu_bytes >= _TOO_LARGE_FOR_A_CPU


def parallel_runs_for(first: Run, gpus: list[Gpu]) -> dict[DeviceType, int] | None:
    """How many runs of this script fit at once on each side. None if they must take turns."""
    has_ranks = any(process.rank is not None for process in first.processes)  # they meet at a port, and fill every GPU
    if first.ending.kind != "finished" or not first.host_bytes or has_ranks:
        return None
    # A CPU run holds what the GPU did, too.
    on_host: dict[DeviceType, int] = {"gpu": _need(first.host_bytes), "cpu": _need(first.host_bytes + first.gpu_bytes)}
    on_gpu = min((_SHARE_FOR_RUNS * gpu.memory_bytes // _need(first.gpu_bytes) for gpu in gpus), default=0)
    if is_too_large_for_a_cpu(first) and all(
        _GROWTH_OF_TWO_LARGE_RUNS * first.gpu_bytes < g.memory_bytes for g in gpus
    ):
        on_gpu = max(on_gpu, 2)
    lanes: Counter[DeviceType] = Counter()
    free = _SHARE_FOR_RUNS * _memory()
    while lanes.total() < _cores() // _CORES_FOR_A_RUN:
        # A CPU run spreads over the cores, and a GPU run keeps to about one.
        wanted = on_gpu if is_too_large_for_a_cpu(first) else min(on_gpu, 3 * lanes["cpu"])
        gpu_next = first.used_gpu and lanes["gpu"] < max(wanted, min(1, lanes["cpu"]))
        side: DeviceType = "gpu" if gpu_next else "cpu"
        free -= on_host[side]
        if free < 0:
            break
        lanes[side] += 1
    return lanes if lanes.total() > 1 else None


def has_cores_for_parallel_runs() -> bool:
    return _cores() >= 2 * _CORES_FOR_A_RUN


def has_more_cores_than(busy: int) -> bool:
    return _cores() > busy


def memory_cap(wanted: float = float("inf")) -> int:
    return int(min(wanted, _SHARE_FOR_ONE * _memory()))


def _need(used: int) -> int:
    return _GROWTH * used + _SPARE_BYTES


def _cores() -> int:
    """The cores that this process may use. macOS has no affinity."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


def _memory() -> int:
    installed = psutil.virtual_memory().total
    with contextlib.suppress(OSError, ValueError):  # absent, or "max"
        return min(installed, int(_CONTAINER_LIMIT.read_text()))
    return installed
