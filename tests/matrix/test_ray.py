"""`matrix --ray` on a real head and labelled workers."""

import shutil
import socket
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from bundles import RECORDED

from .companions import with_companion
from .lab import Lab

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture(scope="module")
def lab():
    # Not tmp_path: the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder:
        lab = Lab(Path(folder))
        try:
            lab.start_worker("mi300", "gfx942", gpu="3")
            lab.start_worker("radeon", "gfx1100", gpu="5")
            yield lab
        finally:
            lab.close()


@pytest.fixture
def matrix(workspace, lab):
    """The bundles have relative paths, which mean nothing in the workers' folder."""
    shutil.copy(RECORDED / "avg_pool_channels_last_grad.zip", workspace.folder / "pooling.zip")
    with_companion(workspace.folder / "conv.zip")
    variables = {**lab.variables, "XDG_CACHE_HOME": str(workspace.folder / "cache")}
    return lambda *arguments: workspace.run("matrix", "--json", "--ray", lab.address, *arguments, variables=variables)


def interpreter(workspace, first):
    """A Python that runs these shell commands first."""
    path = workspace.write(
        "python", f'#!/bin/sh\n(cd {workspace.folder}; {first}) || exit\nexec {sys.executable} "$@"\n'
    )
    path.chmod(0o755)
    return path


def placed(done):
    return [(cell["bundle"], cell["column"]["on"], cell["machine"], cell["outcome"]) for cell in done.json["cells"]]


def test_cells_land_on_their_label_and_one_that_nobody_has_does_not_wait_for_ever(matrix):
    done = matrix("--no-exec", "conv.zip", "--on", "gfx1100", "--on", "gfx90a", "--on", "gfx=gfx942", "--wait", "0")

    assert done.status == 125, done.stderr
    assert placed(done) == [
        ("conv.zip", "gfx1100", "radeon", "no-defect"),
        ("conv.zip", "gfx90a", None, "not-run"),
        ("conv.zip", "gfx=gfx942", "mi300", "no-defect"),
    ]
    assert done.json["cells"][1]["reason"].startswith(
        "no live Ray worker has the label gfx=gfx90a. "
        "Workers now: mi300 (gfx=gfx942, 1 GPU); radeon (gfx=gfx1100, 1 GPU)."
    )


def test_an_unzipped_bundle_is_sent_whole(matrix, workspace):
    shutil.unpack_archive(RECORDED / "conv_feature_map.zip", workspace.folder / "unzipped")
    assert placed(matrix("--no-exec", "unzipped", "--on", "gfx942")) == [("unzipped", "gfx942", "mi300", "no-defect")]


def test_a_cell_gets_the_gpu_that_ray_gave_it_and_the_drivers_files(matrix, workspace):
    """The venv's interpreter stops each cell as soon as it has noted what it was given.
    Without its companion, the bundle would not get as far as a venv."""
    workspace.write("wheels/torch-2.8.0-py3-none-any.whl", "sent")
    note = 'echo "$LAB_WORKER $CUDA_VISIBLE_DEVICES $(cat "${PIP_FIND_LINKS#file://}"/*.whl)" >> seen'
    python = interpreter(workspace, f'[ "$2" = venv ] && {note}; exit 1')
    options = ("--runtime", "venv", "--python", python, "--wheels", "wheels", "--on", "gfx942", "--on", "gfx1100")
    done = matrix(*options, "conv.zip")

    assert all("cannot make a venv" in cell["reason"] for cell in done.json["cells"]), done.stdout
    assert sorted((workspace.folder / "seen").read_text().splitlines()) == ["mi300 3 sent", "radeon 5 sent"]


def test_a_killed_worker_loses_no_cell_unless_it_was_the_last_of_its_label(matrix, workspace, lab):
    lab.start_worker("first", "gfx950", gpu="0")
    lab.start_worker("only", "gfx1201", gpu="0")
    python = interpreter(workspace, 'touch "$LAB_WORKER"; [ "$LAB_WORKER" = spare ] || sleep 600')
    options = ("--no-exec", "--python", python, "--on", "gfx950", "--on", "gfx1201", "--wait", "2")

    with ThreadPoolExecutor() as pool:
        running = pool.submit(matrix, *options, "pooling.zip")
        while not (running.done() or all((workspace.folder / name).exists() for name in ("first", "only"))):
            time.sleep(0.1)
        lab.start_worker("spare", "gfx950", gpu="0")
        lab.kill_worker("first")
        lab.kill_worker("only")
    done = running.result()

    assert done.status == 1, done.stderr
    assert placed(done) == [
        ("pooling.zip", "gfx950", "spare", "recorded-defect"),
        ("pooling.zip", "gfx1201", None, "not-run"),
    ]
    assert "no live Ray worker has the label gfx=gfx1201" in done.json["cells"][1]["reason"]


def test_an_address_where_no_head_listens_is_refused_at_once(workspace):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        variables = {"XDG_CACHE_HOME": str(workspace.folder)}
        done = workspace.run("matrix", "--ray", address, RECORDED / "conv_feature_map.zip", variables=variables)
    assert done.status == 125
    assert f"cannot join the Ray cluster at {address}" in done.stderr
