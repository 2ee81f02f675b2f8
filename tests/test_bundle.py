import json
import subprocess
import sys

import jsonschema
import pytest
from bundles import RECORDED, REPOSITORY, accusations, rewrite

from reprobundle.bundle import schema
from reprobundle.bundle.read import open_bundle
from reprobundle.bundle.write import write_bundle
from reprobundle.errors import BadBundleError, ReprobundleError

GOOD = RECORDED / "avg_pool_channels_last_grad.zip"
SCRIPT = "files/avg_pool_channels_last_grad.py"


def first_tensor(manifest):
    return accusations(manifest)[0]["evidence"]["arguments"]["self"]["tensor"]


@pytest.mark.parametrize(("model", "name"), schema.SCHEMA_FILES.items())
def test_each_schema_is_current_closed_and_described(model, name):
    text = (REPOSITORY / "schemas" / name).read_text()
    assert text == schema.generate(model), "run `make schemas`"
    published = json.loads(text)
    jsonschema.Draft202012Validator.check_schema(published)
    for record in (published, *published["$defs"].values()):
        assert record["additionalProperties"] is False
        assert all(field.get("description") for field in record["properties"].values())


def test_a_bundle_read_and_written_again_is_the_same_file(tmp_path):
    with open_bundle(GOOD) as bundle:
        write_bundle(bundle, tmp_path / "once.zip")
    with open_bundle(tmp_path / "once.zip") as again:
        write_bundle(again, tmp_path / "twice.zip")
        assert again.manifest == bundle.manifest
    assert (tmp_path / "once.zip").read_bytes() == (tmp_path / "twice.zip").read_bytes()


def test_a_failed_write_leaves_the_older_bundle_whole(tmp_path):
    target = tmp_path / "bundle.zip"
    target.write_bytes(b"older")
    with open_bundle(GOOD) as bundle, pytest.raises(ReprobundleError, match="cannot write"):
        (bundle.files / bundle.manifest.files[0]).unlink()
        write_bundle(bundle, target)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"older"]


DAMAGE = {
    "Additional properties are not allowed": lambda manifest, members: manifest["seeds"].update(extra=1),
    "'environment' is a required property": lambda manifest, members: manifest.pop("environment"),
    "Upgrade reprobundle": lambda manifest, members: manifest.update(format_version=99),
    "'../escape.py' is not allowed": lambda manifest, members: manifest["files"].append("../escape.py"),
    "'/etc' is not allowed": lambda manifest, members: manifest["command"].update(folder="/etc"),
    "is not among its files": lambda manifest, members: manifest["command"].update(script="other.py"),
    "SHA-256": lambda manifest, members: members.update({SCRIPT: members[SCRIPT].upper()}),
    "does not have the size": lambda manifest, members: members.update({SCRIPT: b""}),
    "is missing": lambda manifest, members: members.pop(SCRIPT),
    "does not list": lambda manifest, members: members.update(stray=b""),
    "reaches beyond its storage": lambda manifest, members: first_tensor(manifest).update(offset=10**9),
    "does not have the shape": lambda manifest, members: manifest["runs"][0]["series"][0].update(shape=[1]),
}


@pytest.mark.parametrize("complaint", DAMAGE)
def test_damage_is_refused_by_name(tmp_path, complaint):
    damaged = rewrite(GOOD, tmp_path / "bundle.zip", DAMAGE[complaint], rehash=False)
    with pytest.raises(BadBundleError) as refusal, open_bundle(damaged):
        pass
    assert complaint in str(refusal.value)


@pytest.mark.parametrize("command", [["validate"], ["inspect"], ["replay", "--no-exec"]])
def test_a_truncated_download_gives_one_line_and_exit_2(workspace, command):
    (workspace.folder / "cut.zip").write_bytes(GOOD.read_bytes()[:-200])
    done = workspace.run(*command, "cut.zip")
    assert (done.status, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "not a whole zip file" in done.stderr


def test_inspect_and_validate_show_a_sound_bundle(workspace):
    assert "is valid" in workspace.run("validate", GOOD).stdout
    shown = workspace.run("inspect", GOOD).stdout
    assert all(fact in shown for fact in ("torch 2.11.0+cu130", "H200", "sets torch to 0", "kernel"))


def test_nothing_outside_the_probe_imports_torch():
    files = [path.relative_to(REPOSITORY) for path in (REPOSITORY / "reprobundle").rglob("[a-z]*.py")]
    modules = [".".join(path.with_suffix("").parts) for path in files if "probe" not in path.parts]
    code = f"import sys, {', '.join(modules)}; sys.exit('torch' in sys.modules)"
    assert len(modules) > 40
    assert subprocess.run([sys.executable, "-c", code], cwd=REPOSITORY).returncode == 0
