"""Cut bundles down to what a diagnosis reads, so that a whole set can be kept in tests/recorded.

    python benchmarks/slim.py FOLDER BUNDLE ...

Out go the trail, the charts' readings, the tensors that twins were given, the settings that libraries read, the list of
packages, and the reproducers, which may hold another project's code.
"""

import sys
from pathlib import Path

from msgspec.structs import replace

REPOSITORY = str(Path(__file__).resolve().parent.parent)
sys.path.insert(0, REPOSITORY)

from reprobundle.bundle.contents import Bundle, Recording  # noqa: E402
from reprobundle.bundle.read import open_bundle  # noqa: E402
from reprobundle.bundle.write import write_bundle  # noqa: E402


def slimmed(recording: Recording) -> Recording:
    stderr = recording.run.stderr.replace(REPOSITORY, "")  # a traceback may pass through the probe
    run, observations = replace(recording.run, settings=[], stderr=stderr), []
    if run.audit:
        for seen in run.audit.observations:
            observations.append(replace(seen, scripts=[], evidence=seen.evidence if seen.kind == "wrong" else None))
        run = replace(run, audit=replace(run.audit, observations=observations, readings=[]))
    members = [seen.evidence.member for seen in observations if seen.evidence]
    evidence = {member: recording.evidence[member] for member in members}
    return Recording(run, [value for value in recording.values if value.site.role != "operator"], evidence)


def main() -> None:
    folder, *paths = map(Path, sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        with open_bundle(path) as bundle:
            environment = replace(bundle.manifest.environment, packages=[])
            manifest = replace(bundle.manifest, environment=environment, code_reproducers=[])
            write_bundle(Bundle(manifest, list(map(slimmed, bundle.recordings)), bundle.files), folder / path.name)


if __name__ == "__main__":
    main()
