"""Make the runtime that the user named ready for a bundle."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from reprobundle import progress
from reprobundle.bundle.model.manifest import Manifest
from reprobundle.environment.host_devices import amd_chips, find_devices, is_wsl
from reprobundle.environment.variables import override_for
from reprobundle.jobs.job import Runtime
from reprobundle.runtimes import hub
from reprobundle.runtimes.containers.engine import connect
from reprobundle.runtimes.containers.image import ensure_image
from reprobundle.runtimes.containers.runtime import ContainerRuntime
from reprobundle.runtimes.local import protection
from reprobundle.runtimes.local.host import HostRuntime
from reprobundle.runtimes.local.interpreter import find_python
from reprobundle.runtimes.local.venv import ensure_venv, find_base_python
from reprobundle.runtimes.local.warm import WarmProcesses
from reprobundle.runtimes.options import BuildOptions, Limits, RuntimeName
from reprobundle.runtimes.recipes.recipe import recipes
from reprobundle.runtimes.settings import with_machine_settings

_WSL_ADVICE = {
    "cpu": "a torch for the CPU is used. WSL does not say whose GPU it has, so give --gpu gfxNNN to use an AMD GPU.",
    "rocm": "on WSL, a torch that brings an older HSA runtime finds no GPU. If so, use --runtime host.",
}


@contextmanager
def open_runtime(
    kind: RuntimeName,
    manifest: Manifest,
    choices: BuildOptions,
    python: str | None,
    limits: Limits,
    large_files: Sequence[str] = (),
) -> Iterator[Runtime]:
    """Raises NoEngineError before anything is fetched or built."""
    choices, limits = with_machine_settings(choices), with_machine_settings(limits)
    api = connect() if kind == "docker" else None
    devices = find_devices(choices.gpu)
    # Through our own environment, where every runtime finds it, and where the user's own setting wins.
    for name, value in {**devices.variables, **override_for(manifest.environment, amd_chips())}.items():
        os.environ.setdefault(name, value)
    chose_the_cpu = choices.gpu and choices.gpu.backend == "cpu"
    if kind != "host" and not chose_the_cpu and is_wsl() and (advice := _WSL_ADVICE.get(devices.target.backend)):
        progress.say(advice)
    with tempfile.TemporaryDirectory(prefix="reprobundle-") as folder, WarmProcesses() as warm:
        first = next(iter(manifest.runs), None)
        hub_cache, caches = Path(folder, "hub"), Path(folder, "caches")
        hub_cache.mkdir()
        hub.fetch(manifest.models, hub_cache, manifest.format_version)
        if not api and (unprotected := protection.absence()):
            progress.say(f"warning: the bundle's script runs here, and {unprotected}.")
        if api:
            if python:
                progress.say("a container has its own Python, so --python is not used. --python-version chooses it.")
            image = ensure_image(api, recipes(manifest, devices.target, choices), choices.build_network)
            container = ContainerRuntime(api, image, devices, limits)
            with container.holding(hub_cache), container.showing(large_files), container.caching():
                yield container
        elif kind == "venv":
            found = recipes(manifest, devices.target, choices)
            base = find_python(python) if python else find_base_python(found[0].python)
            venv = HostRuntime(ensure_venv(found, base), hub_cache, caches, warm, first)
            venv.name = "the venv"
            yield venv
        else:
            yield HostRuntime(find_python(python), hub_cache, caches, warm, first)
