"""Run cells as Ray tasks. Ray places and retries them. This only sends them, and gives up on those that no worker
can take, for which Ray would wait for ever."""

import logging
import os
import socket
import time
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray

from reprobundle import __version__, progress
from reprobundle.errors import ReprobundleError
from reprobundle.matrix import labels, worker
from reprobundle.matrix.replaying import NotRun, Request, Result
from reprobundle.reports.text import count

_RETRIES = 3
_SECONDS_TO_CONNECT = 10
_SECONDS_TO_CLEAN_UP = 30
_SECONDS_BETWEEN_LOOKS = 1


class Cluster:
    def __init__(self, address: str, gpu_count: int | None, patience: float) -> None:
        """With no `gpu_count` a cell takes one GPU, unless its column's workers are there and have none."""
        self._address = address
        self._gpu_count = gpu_count
        self._patience = patience
        self._sent: dict[Path, Any] = {}

    def state(self, request: Request) -> object:
        return [self._address, self._gpu_count]

    def run(self, requests: Sequence[Request]) -> Generator[tuple[int, Result]]:
        if not requests:
            return
        _connect(self._address)
        pending: dict[Any, int] = {}
        try:
            gpus = {on: self._gpus_for(on) for on in dict.fromkeys(each.column.on for each in requests)}
            for number, request in enumerate(requests):
                pending[self._submit(request, gpus[request.column.on])] = number
            unserved_since: dict[str | None, float] = {}
            while pending:
                ready, _ = ray.wait(list(pending), timeout=_SECONDS_BETWEEN_LOOKS)
                if ready:
                    yield pending.pop(ready[0]), _result_of(ready[0])
                    continue
                for on in {requests[number].column.on for number in pending.values()}:
                    if reason := self._given_up(on, gpus[on], unserved_since):
                        for task in [task for task, number in pending.items() if requests[number].column.on == on]:
                            ray.cancel(task)
                            yield pending.pop(task), NotRun(reason)
        except ray.exceptions.RayError as error:
            raise ReprobundleError(
                f"lost the Ray cluster at {self._address} ({_last_line(error)}). Finished cells are kept: run again."
            ) from error
        finally:
            _stop(list(pending))

    def _gpus_for(self, on: str | None) -> int:
        if self._gpu_count is not None:
            return self._gpu_count
        if _workers(on, 0) and not _workers(on, 1):
            progress.say(f"Ray sees no GPU on any worker{f' for {on}' if on else ''}, so those cells get none.")
            return 0
        return 1

    def _submit(self, request: Request, gpus: int) -> Any:
        files = {"bundle.zip": request.bundle}
        paths = {}
        if certificates := request.options.get("--ca-bundle"):
            paths["--ca-bundle"] = "ca.pem"
            files["ca.pem"] = Path(str(certificates))
        if (folder := request.options.get("--wheels")) and (wheels := sorted(Path(str(folder)).glob("*.whl"))):
            paths["--wheels"] = "wheels"
            files.update({f"wheels/{wheel.name}": wheel for wheel in wheels})
        for path in files.values():
            if path not in self._sent:
                self._sent[path] = ray.put(path.read_bytes())
        options = {name: value for name, value in request.options.items() if name not in ("--ca-bundle", "--wheels")}
        task = ray.remote(worker.run_cell).options(
            num_gpus=gpus,
            label_selector=labels.selector(request.column.on),
            max_retries=_RETRIES,
            retry_exceptions=[worker.CellKilledError],
        )
        return task.remote(
            __version__, {name: self._sent[path] for name, path in files.items()}, "bundle.zip", paths, options
        )

    def _given_up(self, on: str | None, gpus: int, unserved_since: dict[str | None, float]) -> str | None:
        """The reason, once a column has had no worker for too long."""
        if _workers(on, gpus):
            unserved_since.pop(on, None)
            return None
        needs = [f"the label {key}={value}" for key, value in labels.selector(on).items()]
        lack = f"no live Ray worker has {' and '.join([*needs, count(gpus, 'GPU') if gpus else 'a CPU'])}"
        if on not in unserved_since:
            unserved_since[on] = time.monotonic()
            progress.say(f"{lack}. Waiting {self._patience:g} s for one.")
        if time.monotonic() - unserved_since[on] < self._patience:
            return None
        there = "; ".join(sorted({_describe(node) for node in _workers(None, 0)})) or "none"
        return f"{lack}. Workers now: {there}. Start one, or change --on, --gpu-count or --wait."


def _connect(address: str) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        if address != "auto":  # Ray itself would go on trying for minutes
            parts = urlsplit(address if "://" in address else f"//{address}")
            socket.create_connection((parts.hostname, parts.port or 0), _SECONDS_TO_CONNECT).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError, ImportError) as error:
        raise ReprobundleError(
            f"cannot join the Ray cluster at {address} ({_last_line(error)}). Check the address, and run matrix on "
            "one of the cluster's machines, with the same Ray and Python."
        ) from error


def _stop(tasks: list[Any]) -> None:
    """Ray kills a leaving driver's tasks outright, which would leave their containers running."""
    try:
        for task in tasks:
            ray.cancel(task)
        if tasks:
            ray.wait(tasks, num_returns=len(tasks), timeout=_SECONDS_TO_CLEAN_UP)
    finally:
        ray.shutdown()


def _workers(on: str | None, gpus: int) -> list[worker.Node]:
    wanted = labels.selector(on).items()
    alive = [node for node in worker.nodes() if node["Alive"] and wanted <= node["Labels"].items()]
    return [node for node in alive if node["Resources"].get("CPU", 0) >= 1 and node["Resources"].get("GPU", 0) >= gpus]


def _describe(node: worker.Node) -> str:
    own = {key: value for key, value in node["Labels"].items() if key == labels.MODEL_LABEL or "ray.io/" not in key}
    facts = [
        *(f"{key}={value}" for key, value in sorted(own.items())),
        count(int(node["Resources"].get("GPU", 0)), "GPU"),
    ]
    return f"{worker.name_of(node)} ({', '.join(facts)})"


def _result_of(task: Any) -> Result:
    try:
        result: Result = ray.get(task)
    except ray.exceptions.RayError as error:
        missing = "No module named" in str(error)
        advice = "Install reprobundle on every worker." if missing else "Run again to try this cell once more."
        return NotRun(f"Ray could not finish it: {_last_line(error)}. {advice}", log=str(error))
    return result


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2].rstrip(".")
