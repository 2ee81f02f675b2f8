"""Start every generator from the bundle's seed, and note the seeds that the script sets itself."""

from __future__ import annotations

import hashlib
import os
import random
from typing import Any

from ..base.hooks import Function, after_import, wrap
from ..base.log import Log
from ..base.places import frames
from ..base.plan import Plan
from .children import COMMAND_KEY, SCRIPT_KEY, Process


def install(plan: Plan, process: Process, log: Log) -> None:
    noted = set()
    entropy = random.Random()

    def seed() -> int:
        """Processes that set no seed draw different numbers, as they do without us."""
        outermost, slash, rest = process.key.partition("/")
        # What a tool such as `uv run` starts in the first run is the script of later ones.
        key = SCRIPT_KEY + slash + rest if outermost == COMMAND_KEY or plan.is_batch_file else process.key
        digest = hashlib.sha256(os.fsencode(f"{plan.seed} {key}")).digest()
        return plan.seed if key == SCRIPT_KEY else int.from_bytes(digest[:4], "little")

    def note(library: str) -> Function:
        def around(original: Function, *args: Any, **kwargs: Any) -> Any:
            given = next(iter((*args, *kwargs.values())), None)
            if given is not None and library not in noted and not _is_in_a_loaders_worker():
                noted.add(library)
                log.emit("seeded", library=library, seed=str(given)[:100])
            return original(*args, **kwargs)

        return around

    def seed_python(set_seed: Function = random.seed) -> None:
        """Of all the generators, a fork gives fresh entropy to these alone."""
        set_seed(seed())
        entropy.seed(seed())

    def seed_numpy(module: Any) -> None:
        module.bit_generator.randbits = entropy.getrandbits  # for an unseeded default_rng()
        module.seed(seed())
        wrap(module, "seed", note("numpy"))

    def seed_torch(torch: Any) -> None:
        torch.manual_seed(seed())
        wrap(torch, "manual_seed", note("torch"))
        wrap(torch.random, "manual_seed", note("torch"))

    seed_python()
    process.on_fork.append(seed_python)
    wrap(random, "seed", note("python"))
    after_import("numpy.random", seed_numpy)
    after_import("torch", seed_torch)


def _is_in_a_loaders_worker() -> bool:
    """A DataLoader seeds its workers with a number that it draws, which leaves an unseeded script as random as ever."""
    return any(frame.f_globals.get("__name__") == "torch.utils.data._utils.worker" for frame in frames())
