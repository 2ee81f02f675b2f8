"""Reproducers that hold the reporter's own code."""

import subprocess
import sys

import pytest
from bundles import RECORDED, accusations, rewrite

from reprobundle.bundle.read import open_bundle
from reprobundle.minimize.code import code_reproducers_for
from reprobundle.runtimes.local.host import HostRuntime

KERNEL = "triton.pool_kernel"
PASSES, FAILS, BROKEN = "raise SystemExit(0)\n", "raise SystemExit(1)\n", "def (:\n"


def bundle_with(folder, scripts):
    def edit(manifest, members):
        manifest["reproducers"] = []
        manifest["verdict"]["operator"] = manifest["verdict"]["findings"][0]["operator"] = KERNEL
        for call in accusations(manifest):
            call.update(operator=KERNEL, scripts=scripts, evidence=None)

    return rewrite(RECORDED / "avg_pool_channels_last_grad.zip", folder / "bundle.zip", edit)


def chosen_from(path):
    with open_bundle(path) as bundle:
        manifest = bundle.manifest
        return code_reproducers_for(
            manifest.verdict, bundle.recordings, manifest.environment, HostRuntime(sys.executable)
        )


def test_the_first_script_that_shows_the_fault_is_kept(tmp_path):
    made, notes = chosen_from(bundle_with(tmp_path, [BROKEN, PASSES, FAILS, "# longer\n" + FAILS]))
    assert [each.source for each in made] == [FAILS] and not notes


@pytest.mark.parametrize(("scripts", "why"), [([PASSES], "does not fail"), ([], "cannot be written")])
def test_a_finding_with_no_reproducer_says_why(tmp_path, scripts, why):
    made, [note] = chosen_from(bundle_with(tmp_path, scripts))
    assert not made and why in note


def test_minimize_writes_the_code_and_never_runs_it(workspace):
    mark = workspace.folder / "ran"
    bundle = bundle_with(workspace.folder, [f"open({str(mark)!r}, 'w')\n{FAILS}"])
    for _ in range(2):  # the second replaces the first
        done = workspace.run("minimize", bundle, "-o", "bug.py")
        assert done.status == 0 and "read it before you run it" in " ".join(done.stderr.split())
    assert not mark.exists()
    assert subprocess.run([sys.executable, workspace.folder / "bug.py"]).returncode == 1 and mark.exists()


def test_without_its_code_a_finding_is_the_reporters_claim(workspace):
    verdict = workspace.run("replay", "--no-exec", "--json", bundle_with(workspace.folder, [FAILS])).json
    claim = next(each for each in verdict["findings"] if each["operator"] == KERNEL)
    assert verdict["exit_code"] == 125 and not claim["confirmed"]
    assert "the reporter's claim" in claim["proof"] and "own code" in claim["proof"]
