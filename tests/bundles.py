"""Edit bundles, as a damaged download or a dishonest reporter would."""

import hashlib
import json
import zipfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
RECORDED = REPOSITORY / "tests/recorded"


def rewrite(source, target, edit, rehash=True):
    """`edit` gets the manifest and a dict of the other members, and changes them in place."""
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members.pop("manifest.json"))
    edit(manifest, members)
    if rehash:
        manifest["members"] = {
            name: {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()} for name, data in members.items()
        }
    with zipfile.ZipFile(target, "w") as archive:
        for name, data in {**members, "manifest.json": json.dumps(manifest)}.items():
            archive.writestr(name, data)
    return target


def accusations(manifest):
    watches = [run["watch"] for run in manifest["runs"] if run["watch"]]
    return [seen for watch in watches for seen in watch["observations"] if seen["kind"] == "wrong"]
