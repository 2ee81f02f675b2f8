"""Capture every case in a folder, and score the verdicts against its expected.json.

    python benchmarks/score.py [FOLDER] [--jobs N] [--keep DIR] [--only NAME ...]

Needs a GPU. With --peers it also counts the scripts in which the two usual per-operator rules flag something.
With --minimize it also runs the reproducer of each kernel, crash and compiler verdict, under plain python.
A case's `launch` goes in front of its script, such as `-m torch.distributed.run` with its options.
Where a case expects a workaround, it is pasted as a user would, and a second capture must then find no defect.
A case that `serves` is sent its `request` by --client.
"""

import argparse
import json
import math
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
CLIENT = """
import http.client, os, sys
connection = http.client.HTTPConnection("127.0.0.1", int(os.environ["REPROBUNDLE_PORT"]))
connection.request("POST", *sys.argv[1:], {"Content-Type": "application/json"})
print(connection.getresponse().read().decode())
"""


def run(
    command: list[str | Path], cwd: Path, threads: int, more: dict | None = None, **streams
) -> subprocess.CompletedProcess[str]:
    variables = {"OMP_NUM_THREADS": str(threads), **os.environ, **(more or {})}
    variables["PYTHONPATH"] = os.pathsep.join([str(HERE.parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    streams = streams or {"capture_output": True}
    return subprocess.run([sys.executable, *command], cwd=cwd, env=variables, text=True, **streams)


def client_for(request: dict) -> str:
    """Cases run side by side, so a server takes any free port. A GPU machine may have no curl."""
    return shlex.join([sys.executable, "-c", CLIENT, request["path"], json.dumps(request["body"])])


def verdict_for(name: str, expected: dict, keep: Path, threads: int, minimize: bool, paste: str = "") -> dict | None:
    script, bundle = expected["script"], keep / f"{name}.zip"
    options = [
        "--yes",
        "--jobs",
        "1",
        *([] if minimize else ["--minimize-time", "0"]),
        *expected.get("options", []),
        *(["--client", client_for(expected["request"])] if expected.get("serves") else []),
        "-o",
        bundle,
    ]
    # On a copy of its folder, so that what it writes reaches no other case and the bundle names no path of ours.
    with (keep / f"{name}.log").open("w") as log, tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(script.parent, Path(scratch, "project")))
        variables = {}
        if paste.startswith("import "):
            (folder / script.name).write_text(f"{paste}\n{script.read_text()}")
        else:
            variables = dict(word.split("=", 1) for word in shlex.split(paste))
        program = [*expected.get("launch", []), script.name, *expected.get("arguments", [])]
        command = ["-m", "reprobundle", "capture", *options, *program]
        if run(command, folder, threads, variables, stdout=log, stderr=log).returncode:
            return None
    return json.loads(run(["-m", "reprobundle", "inspect", "--json", bundle], keep, threads).stdout)["verdict"]


def capture(name: str, expected: dict, keep: Path, threads: int, peers: bool, minimize: bool) -> dict:
    script, bundle, started = expected["script"], keep / f"{name}.zip", time.monotonic()
    row = {"name": name, "verdict": verdict_for(name, expected, keep, threads, minimize)}
    row["seconds"] = time.monotonic() - started
    verdict = row["verdict"] or {"cause": "error", "operator": None, "side": None}
    row["right"] = is_right(verdict, expected)
    pasted = []
    if expected.get("workaround") and row["right"]:
        paste = verdict["workaround"]
        cured = paste and verdict_for(f"{name}.pasted", expected, keep, threads, False, paste)
        row["right"] = bool(cured) and (cured["exit_code"] == 0 or is_clean_without_a_gpu(cured))
        pasted = [f"| {paste} then gives {cured and cured['cause']}"]
    if peers:
        flagged = run([HERE / "peers.py", script], keep, threads).stdout.strip().rpartition("\n")[2]
        row["peers"] = json.loads(flagged)
    faulty = minimize and verdict["cause"] in ("kernel", "crash", "compiler")
    shrunk = [reproduce(bundle, keep, threads)] if faulty else []
    mark = "ok   " if row["right"] else "WRONG"
    print(
        mark,
        f"{name:36}{row['seconds']:5.0f} s",
        verdict["cause"],
        verdict["operator"],
        verdict["side"],
        *pasted,
        *shrunk,
        flush=True,
    )
    return row


def is_clean_without_a_gpu(verdict: dict) -> bool:
    return verdict["findings"][0]["reason"] == "no_reference" and not verdict["symptom"]


def reproduce(bundle: Path, keep: Path, threads: int) -> str:
    script = bundle.with_suffix(".py")
    if run(["-m", "reprobundle", "minimize", bundle, "-o", script], keep, threads).returncode:
        return "| NO REPRODUCER"
    status, lines = run([script], keep, threads).returncode, len(script.read_text().splitlines())
    calls = json.loads(run(["-m", "reprobundle", "inspect", "--json", bundle], keep, threads).stdout)["reproducers"]
    if not calls:
        return f"| its own code, {lines} lines, exits {status}"
    first = calls[0]
    tensors = [*(each.get("tensor") for each in first["arguments"].values()), first.get("gradient")]
    elements = sum(math.prod(tensor["shape"]) for tensor in tensors if tensor)
    return f"| torch.{first['function']}, {lines} lines, {elements:,} elements, exits {status}"


def is_right(verdict: dict, expected: dict) -> bool:
    return (
        verdict["cause"] in expected["causes"]
        and (expected.get("operator") is None or expected["operator"] in (verdict["operator"] or ""))
        and (expected.get("sides") is None or verdict["side"] in expected["sides"])
        and expected.get("module", "") in (verdict["findings"][0]["module"] or "")
    )


def print_rules(rows: list[dict], expected: dict) -> None:
    """Clear cases only: those with a wrong kernel, and those with no defect at all."""
    clear = [row for row in rows if not expected[row["name"]].get("arguable")]
    bugs = [row for row in clear if expected[row["name"]]["causes"] == ["kernel"]]
    healthy = [row for row in clear if not {"kernel", "crash", "compiler"} & set(expected[row["name"]]["causes"])]
    for row in rows:
        findings = row["verdict"]["findings"] if row["verdict"] else []
        row["peers"]["reprobundle"] = [each["operator"] for each in findings if each["cause"] == "kernel"]
    for rule in rows[0]["peers"]:
        named = sum(any(expected[row["name"]]["operator"] in each for each in row["peers"][rule]) for row in bugs)
        flagged = sum(bool(row["peers"][rule]) for row in healthy)
        print(f"{rule:14} names {named} of {len(bugs)} kernel bugs, flags {flagged} of {len(healthy)} bug-free scripts")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path, default=[HERE / "cases"])
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="keep the bundles and logs here")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--minimize", action="store_true")
    options = parser.parse_args()
    expected = {
        name: {**case, "script": folder.resolve() / case.get("script", f"{name}.py"), "folder": folder.name}
        for folder in options.folders
        for name, case in json.loads((folder / "expected.json").read_text()).items()
        if not options.only or name in options.only
    }
    # Models first, so that no long case starts last.
    names = sorted(expected, key=lambda name: "transformers" not in expected[name]["script"].read_text())
    threads = max(1, 2 * (os.cpu_count() or 1) // options.jobs) if options.jobs > 1 else os.cpu_count() or 1
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        keep = (options.keep or Path(scratch)).resolve()
        keep.mkdir(parents=True, exist_ok=True)
        rows = list(
            pool.map(lambda name: capture(name, expected[name], keep, threads, options.peers, options.minimize), names)
        )

    groups: dict[str, list[bool]] = {}
    for row in rows:
        case = expected[row["name"]]
        groups.setdefault(f"{case['folder']}, {'arguable' if case.get('arguable') else 'clear'}", []).append(
            row["right"]
        )
    for group, marks in sorted(groups.items()):
        print(f"{group}: {sum(marks)} of {len(marks)} right")
    if options.peers:
        print_rules(rows, expected)
    return int(any(not row["right"] and not expected[row["name"]].get("arguable") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
