"""Write a bundle."""

import hashlib
import io
import tempfile
import zipfile
from collections.abc import Container
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from reprobundle.bundle import schema, values
from reprobundle.bundle.contents import FILES, Bundle, Recording
from reprobundle.bundle.model.audit import Watch
from reprobundle.bundle.model.manifest import Manifest, Member
from reprobundle.errors import ReprobundleError

MANIFEST = "manifest.json"
ATTACHMENT_LIMIT = 25_000_000
VALUES_BUDGET = 6_000_000
EVIDENCE_BUDGET = 10_000_000  # no call is added once this is used, and one call takes at most 4 MB


def write_bundle(bundle: Bundle, path: Path) -> Manifest:
    """Replace `path` in one step, so that a failure leaves an older bundle there whole."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".reprobundle-") as folder:
            partial = Path(folder, path.name)
            with zipfile.ZipFile(partial, "w") as archive:
                manifest = _fill(archive, bundle)
            partial.replace(path)
            return manifest
    except OSError as error:
        raise ReprobundleError(f"cannot write {path}: {error.strerror}. Choose another place with -o.") from error


def _fill(archive: zipfile.ZipFile, bundle: Bundle) -> Manifest:
    members = {}
    for name in bundle.manifest.files:
        with (bundle.files / name).open("rb") as source:
            members[f"{FILES}/{name}"] = _add(archive, f"{FILES}/{name}", source)

    runs = []
    for number, recording in enumerate(bundle.recordings):
        series, packed = values.pack(values.fit(recording.values, VALUES_BUDGET // len(bundle.recordings)))
        name = f"runs/{number}.safetensors"
        members[name] = _add(archive, name, io.BytesIO(packed))
        for member, content in recording.evidence.items():
            used = sum(archive.getinfo(each).compress_size for each in members if each.startswith("evidence/"))
            if member not in members and used < EVIDENCE_BUDGET:
                members[member] = _add(archive, member, io.BytesIO(content))
        runs.append(replace(recording.run, series=series, values=name, watch=_with_kept_evidence(recording, members)))

    manifest = replace(bundle.manifest, runs=runs, members=members)
    _add(archive, MANIFEST, io.BytesIO(schema.encode(manifest)))
    return manifest


def _with_kept_evidence(recording: Recording, members: Container[str]) -> Watch | None:
    watch = recording.run.watch
    if watch is None:
        return None
    observations = [
        replace(seen, evidence=None) if seen.evidence and seen.evidence.member not in members else seen
        for seen in watch.observations
    ]
    return replace(watch, observations=observations)


def _add(archive: zipfile.ZipFile, name: str, source: IO[bytes]) -> Member:
    entry = zipfile.ZipInfo(name)  # its fixed date keeps the reporter's clock out of the file
    entry.compress_type = zipfile.ZIP_DEFLATED
    entry.external_attr = 0o100644 << 16
    entry.file_size = source.seek(0, io.SEEK_END)
    source.seek(0)
    digest = hashlib.sha256()
    with archive.open(entry, "w") as target:
        while block := source.read(1 << 20):
            digest.update(block)
            target.write(block)
    return Member(entry.file_size, digest.hexdigest())
