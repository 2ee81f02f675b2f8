"""Save a replay's runs as a bundle of their own."""

import os
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from reprobundle import __version__, progress
from reprobundle.bundle.contents import Bundle, Recording
from reprobundle.bundle.model.base import FORMAT_VERSION
from reprobundle.bundle.model.environment import Environment
from reprobundle.bundle.model.manifest import Manifest
from reprobundle.bundle.model.verdict import Verdict
from reprobundle.bundle.read import open_bundle
from reprobundle.bundle.write import write_bundle
from reprobundle.errors import ReprobundleError
from reprobundle.privacy.guard import Guard
from reprobundle.privacy.identity import Identity


@dataclass(frozen=True)
class RunsHere:
    """`verdict` rests on these runs alone. There are none if the script as written never ran."""

    machine: Environment
    recordings: list[Recording]
    verdict: Verdict


def save_runs(runs: RunsHere, source: Path, companion: Path | None, target: Path) -> Manifest:
    """The files are unpacked from `source` again, since --supply has put private values into the replay's copy."""
    if not runs.recordings:
        raise ReprobundleError(f"the script did not run here, so {target} was not written. The verdict says why.")
    # The files are public already, and `compare` needs them unchanged.
    guard = Guard("keep", os.environ, Identity.here(os.environ))
    guard.learn_env_files(Path.cwd())
    with progress.step(f"writing {target}", if_slow=True), open_bundle(source, companion) as original:
        manifest = replace(
            original.manifest,
            format_version=FORMAT_VERSION,
            written_by=__version__,
            environment=_with_needed_packages(runs.machine, original.manifest.environment),
            verdict=replace(runs.verdict, reproduced=None, recorded_cause=None, substitutions=[]),
            reproducers=[],
            code_reproducers=[],
            companion=None,
        )
        with guard.cleaned(Bundle(manifest, runs.recordings, original.files)) as public:
            # The guard lists only what it removed itself.
            removed = {(each.kind, each.name): each for each in (*public.manifest.removed, *manifest.removed)}
            listed = replace(public.manifest, removed=list(removed.values()))
            return write_bundle(Bundle(listed, public.recordings, public.files), target)


def _with_needed_packages(here: Environment, reporters: Environment) -> Environment:
    """Only a capture watches what the script imports."""
    needed = {canonicalize_name(each.name) for each in reporters.packages if each.needed}
    packages = [replace(each, needed=each.needed or canonicalize_name(each.name) in needed) for each in here.packages]
    return replace(here, packages=packages)
