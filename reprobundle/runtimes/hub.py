"""Hugging Face files: recorded by commit and hash at capture, fetched and checked before a replay."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from reprobundle import progress
from reprobundle.bundle.archive import sha256_of
from reprobundle.bundle.model.manifest import HubFile, HubModel
from reprobundle.errors import ReprobundleError
from reprobundle.reports.text import size

_CACHED_FILE = re.compile(r"(.*/models--([^/]+))/snapshots/([0-9a-f]{40})/(.+)")
_WEIGHTS = (
    r"(adapter_)?model[\w-]*\.safetensors(\.index\.json)?",
    r"(pytorch|adapter)_model[\w-]*\.bin(\.index\.json)?",
)
_BESIDE_WEIGHTS = re.compile(r"(?!.*\.index\.json)[\w.-]+\.(json|txt|model|spm|tiktoken|jinja|py)")
_SECONDS_TO_ANSWER = 20


def models_read(paths: Iterable[str]) -> list[HubModel]:
    """Group the files that a script read from a hub cache by repository and commit."""
    files = defaultdict(list)
    for path in sorted(paths):
        if found := _CACHED_FILE.fullmatch(path):
            blob = Path(path).resolve()
            # The cache names a large file after its SHA-256.
            digest = blob.name if re.fullmatch(r"[0-9a-f]{64}", blob.name) else _sha256(blob)
            files[found[1], found[2], found[3]].append(HubFile(found[4], blob.stat().st_size, digest))
    return [
        HubModel(name.replace("--", "/"), commit, _revisions(Path(folder, "refs"), commit), read)
        for (folder, name, commit), read in files.items()
    ]


def repositories(paths: Iterable[str]) -> list[str]:
    """The folders, in whichever hub caches, that these files lie in."""
    return sorted({found[1] for found in map(_CACHED_FILE.fullmatch, paths) if found})


def pin_latest(name: str, safetensors: bool) -> HubModel:
    """For a script that has not run: the newest commit's top-level files, with its weights in one format."""
    from huggingface_hub import hf_hub_download, model_info

    try:
        info = model_info(name, files_metadata=True, timeout=_SECONDS_TO_ANSWER)
        listed = {each.rfilename: each for each in info.siblings or ()}
        formats = [[path for path in listed if re.fullmatch(pattern, path)] for pattern in _WEIGHTS]
        weights = next(filter(None, formats if safetensors else reversed(formats)), [])
        files = []
        for path in sorted([*weights, *filter(_BESIDE_WEIGHTS.fullmatch, listed)]):
            if large := listed[path].lfs:  # the hub states the hash of a large file, which spares fetching it
                files.append(HubFile(path, large.size, large.sha256))
            else:
                local = Path(hf_hub_download(name, path, revision=info.sha))
                files.append(HubFile(path, local.stat().st_size, _sha256(local)))
    except Exception as error:  # as in _checked_download
        raise ReprobundleError(str(error).strip().partition("\n")[0]) from error
    return HubModel(name, str(info.sha), ["main"], files)


def fetch(models: list[HubModel], cache: Path) -> None:
    """Make `cache` a hub cache of just these files. Its snapshots are links into the user's own cache."""
    for model in models:
        repository = cache / f"models--{model.id.replace('/', '--')}"
        with progress.step(f"fetching {model.id} at {model.commit[:12]} ({size(sum(f.size for f in model.files))})"):
            for file in model.files:
                link = repository / "snapshots" / model.commit / file.path
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(_checked_download(model, file))
        for revision in model.revisions:
            (repository / "refs" / revision).parent.mkdir(parents=True, exist_ok=True)
            (repository / "refs" / revision).write_text(model.commit)


def _checked_download(model: HubModel, file: HubFile) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        path = Path(hf_hub_download(model.id, file.path, revision=model.commit)).resolve()
    except Exception as error:  # its HTTP client, and so its error types, change between releases
        reason = str(error).strip().partition("\n")[0]
        raise ReprobundleError(
            f"cannot fetch {file.path} of {model.id} ({reason}). Check the network, log in with `hf auth login` "
            "if the model is gated, or use --no-exec."
        ) from error
    if _sha256(path) != file.sha256:
        raise ReprobundleError(
            f"{file.path} of {model.id} is not the file that the reporter had: its SHA-256 differs. "
            f"Delete {path} if your copy is damaged. Otherwise the reporter's copy is, which may be the cause."
        )
    return path


def _revisions(refs: Path, commit: str) -> list[str]:
    named = (ref for ref in refs.rglob("*") if ref.is_file() and ref.read_text().strip() == commit)
    return sorted(ref.relative_to(refs).as_posix() for ref in named)


def _sha256(path: Path) -> str:
    with progress.step(f"hashing {size(path.stat().st_size)}", if_slow=True), path.open("rb") as source:
        return sha256_of(source)
