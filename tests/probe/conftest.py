"""These tests use the probe alone, so that they also run on old Pythons and torches with nothing else installed."""

import json
import os
import struct
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
import torch

PROBE = Path(__file__).resolve().parents[2] / "reprobundle/probe/__main__.py"
FORMATS = {"float32": "f", "float64": "d", "int64": "q", "int32": "i", "bool": "?"}


class ProbeRun:
    def __init__(self, done, out):
        self.status, self.stdout, self.stderr = done.returncode, done.stdout, done.stderr
        self._events = [json.loads(line) for line in (out / "events.jsonl").read_text().splitlines()]
        self._bytes = (out / "bytes.bin").read_bytes()

    def events(self, name, **fields):
        return [
            event
            for event in self._events
            if event["event"] == name and all(event[key] == value for key, value in fields.items())
        ]

    @property
    def results(self):
        """(line, how, values) for each value that left torch."""
        found = []
        for event in self.events("value"):
            if event["site"]["role"] == "result":
                data = self._bytes[slice(*event["span"])]
                values = [value for (value,) in struct.iter_unpack(FORMATS[event["stored"]], data)]
                found.append((event["site"]["place"]["line"], event["site"]["how"], values))
        return found

    @property
    def trail(self):
        """The site and the numbers of each operator's output."""
        return [
            (event["site"], [number for (number,) in struct.iter_unpack("d", self._bytes[slice(*event["span"])])])
            for event in self.events("value")
            if event["site"]["role"] == "operator"
        ]


@pytest.fixture(autouse=True)
def one_thread():
    """On busy cores, threads spend most of a small operator waiting for each other. Whole captures keep theirs."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def probe(tmp_path):
    """Run source under the probe, in `probe.folder`. Keywords go into the plan."""
    folder = tmp_path / "project"
    folder.mkdir()

    def run(source=None, simulated_gpu=False, **plan):
        if source is not None:
            (folder / "script.py").write_text(textwrap.dedent(source).lstrip("\n"))
            plan["script"] = "script.py"
        out = tmp_path / f"out{len(list(tmp_path.iterdir()))}"
        out.mkdir()
        (out / "plan.json").write_text(json.dumps({"task": "run", "out": str(out), **plan}))
        command = [sys.executable, str(PROBE), str(out / "plan.json")]
        # Not below tmp_path, which is too long a path for a socket.
        with tempfile.TemporaryDirectory() as temporary:
            variables = {**os.environ, "CUDA_VISIBLE_DEVICES": "-1", "TMPDIR": temporary, "OMP_NUM_THREADS": "1"}
            variables.pop("PYTHONPATH", None)
            if simulated_gpu:
                variables.update(CUDA_VISIBLE_DEVICES="", PYTHONPATH=str(PROBE.parents[2] / "tests/simulated_gpu"))
            return ProbeRun(subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True), out)

    run.folder = folder
    return run
