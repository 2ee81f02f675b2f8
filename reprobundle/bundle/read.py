"""Read and check a bundle. Nothing in it is run or unpickled."""

import hashlib
import json
import posixpath
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import safetensors.numpy

from reprobundle.bundle import schema, values
from reprobundle.bundle.contents import FILES, Bundle, Recording, stored_tensors
from reprobundle.bundle.model.audit import Evidence
from reprobundle.bundle.model.base import FORMAT_VERSION
from reprobundle.bundle.model.manifest import Manifest
from reprobundle.bundle.model.runs import Run
from reprobundle.bundle.write import MANIFEST
from reprobundle.errors import BadBundleError


@contextmanager
def open_bundle(path: Path) -> Iterator[Bundle]:
    """Check the whole bundle, and unpack its files into a folder that lasts as long as the context."""
    with tempfile.TemporaryDirectory(prefix="reprobundle-") as folder:
        try:
            with zipfile.ZipFile(path) as archive:
                bundle = _read(archive, Path(folder))
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
            raise BadBundleError(
                f"{path} is not a whole zip file ({error}). Download it again, or ask for a new capture."
            ) from error
        except ValueError as error:
            raise BadBundleError(f"{path} is not a valid bundle: {error}. Ask for a new capture.") from error
        except OSError as error:
            raise BadBundleError(f"cannot open {path}: {error.strerror}. Check the path and the disk.") from error
        yield bundle


def _read(archive: zipfile.ZipFile, folder: Path) -> Bundle:
    manifest = _read_manifest(archive)
    _check_members(archive, manifest)
    command = manifest.command
    if (command.script is None) == (command.module is None):
        raise ValueError("its command must name either a script or a module")
    if command.script is not None and command.script not in manifest.files:
        raise ValueError(f"its script {command.script} is not among its files")

    for name in (*manifest.folders, command.folder, *map(posixpath.dirname, manifest.files)):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name in manifest.files:
        with archive.open(_listed(manifest, f"{FILES}/{name}")) as source, (folder / name).open("wb") as target:
            shutil.copyfileobj(source, target)
    return Bundle(manifest, [_read_run(archive, manifest, run) for run in manifest.runs], folder)


def _read_manifest(archive: zipfile.ZipFile) -> Manifest:
    if MANIFEST not in archive.namelist():
        raise ValueError(f"it has no {MANIFEST}")
    try:
        data = json.loads(archive.read(MANIFEST))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its {MANIFEST} is not readable JSON ({error})") from error
    version = data.get("format_version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise BadBundleError(
            f"{archive.filename} has format {version}, and this reprobundle reads up to {FORMAT_VERSION}. "
            "Upgrade reprobundle."
        )
    return schema.decode(data, Manifest)


def _check_members(archive: zipfile.ZipFile, manifest: Manifest) -> None:
    names = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
    if len(names) != len(set(names)):
        raise ValueError("two of its members have one name")
    if unlisted := set(names) - {MANIFEST, *manifest.members}:
        raise ValueError(f"it holds {min(unlisted)!r}, which its manifest does not list")
    for name, member in manifest.members.items():
        if name not in names:
            raise ValueError(f"{name} is missing")
        if archive.getinfo(name).file_size != member.size:
            raise ValueError(f"{name} does not have the size that the manifest gives")
        with archive.open(name) as source:
            if sha256_of(source) != member.sha256:
                raise ValueError(f"{name} does not have the SHA-256 that the manifest gives")


def sha256_of(source: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while block := source.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


def _listed(manifest: Manifest, name: str) -> str:
    if name not in manifest.members:
        raise ValueError(f"its manifest refers to {name}, which is not a member")
    return name


def _read_run(archive: zipfile.ZipFile, manifest: Manifest, run: Run) -> Recording:
    results = values.unpack(run.series, _tensors(run.values, archive.read(_listed(manifest, run.values))))
    kept = {}
    for seen in run.watch.observations if run.watch else ():
        if seen.evidence:
            name = seen.evidence.member
            kept[name] = archive.read(_listed(manifest, name))
            _check_views(seen.evidence, _tensors(name, kept[name]))
    return Recording(run, results, kept)


def _tensors(name: str, content: bytes) -> dict[str, values.Array]:
    try:
        return safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError) as error:
        raise ValueError(f"{name} is not a sound safetensors file ({error})") from error


def _check_views(evidence: Evidence, storages: dict[str, values.Array]) -> None:
    for tensor in stored_tensors(evidence):
        if tensor.storage not in storages or len(tensor.shape) != len(tensor.strides):
            raise ValueError(f"a tensor in {evidence.member} is malformed")
        bits = re.search(r"\d+", tensor.dtype)
        last = tensor.offset + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.strides, strict=True))
        if all(tensor.shape) and (last + 1) * (int(bits[0]) if bits else 8) > 8 * storages[tensor.storage].nbytes:
            raise ValueError(f"a tensor in {evidence.member} reaches beyond its storage")
