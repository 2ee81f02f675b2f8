"""Ask an interpreter what it has."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from reprobundle.bundle.model.environment import Environment
from reprobundle.environment import packages, variables
from reprobundle.environment.rocm import rocm_version
from reprobundle.errors import ReprobundleError
from reprobundle.probe.plan import Plan
from reprobundle.runtimes import events
from reprobundle.runtimes.base import Job, Runtime

_TIME_LIMIT = 300


class NoTorchError(ReprobundleError):
    """The interpreter cannot import torch."""


@dataclass(frozen=True)
class Survey:
    machine: events.Machine
    torch: events.Torch
    distributions: list[packages.Distribution]

    def environment(
        self, imported: Collection[str] = (), set_variables: Mapping[str, str] | None = None
    ) -> Environment:
        freeze = packages.freeze(self.distributions, imported, self.machine.python)
        return Environment(
            python=self.machine.python,
            system=self.machine.system,
            torch=self.torch.build,
            rocm_version=rocm_version(self.torch.build, freeze),
            gpus=self.torch.gpus,
            packages=freeze,
            variables=variables.recorded(set_variables or {}),
        )


def survey(runtime: Runtime) -> Survey:
    with runtime.execute(Job(Plan("facts"), timeout=_TIME_LIMIT)) as outcome:
        seen = events.read(outcome)
    machine, torch, error = seen.last(events.Machine), seen.last(events.Torch), seen.last(events.Raised)
    if machine is None or torch is None:
        last_words = outcome.stderr.strip().rpartition("\n")[2] or f"exit status {outcome.status}"
        raise NoTorchError(
            f"{runtime.name} cannot import torch ({error.message if error else last_words}). "
            "Install torch there, or name another interpreter with --python."
        )
    return Survey(machine, torch, [each.distribution for each in seen.all(events.Installed)])
