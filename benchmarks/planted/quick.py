"""Score the comparison of twins alone on every planted fault, in a few seconds each.

    python benchmarks/planted/quick.py [--jobs N] [NAME ...]

It makes the two runs that a diagnosis would make for twins, each in a fork that has its imports done. It needs a GPU.
`benchmarks/score.py benchmarks/planted` scores whole captures.
"""

import argparse
import base64
import io
import json
import logging
import os
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # so that no import starts the GPU before the fork
HERE = Path(__file__).resolve().parent
sys.path.insert(1, str(HERE.parents[1]))

import liger_kernel.transformers.monkey_patch  # noqa: E402, F401
import liger_step  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from faults import FAULTS, expected  # noqa: E402

from reprobundle.probe import instruments, intercept  # noqa: E402, F401
from reprobundle.probe.base import log, places  # noqa: E402
from reprobundle.probe.base.plan import Plan  # noqa: E402


def observed(side, arguments, handed):
    """The observations of one run, each with the bytes that it stored."""
    with tempfile.TemporaryDirectory() as folder:
        if not (child := os.fork()):
            try:
                sys.stdout = io.StringIO()
                logging.disable(logging.WARNING)  # Liger lists the backends that it lacks
                torch.set_num_threads(1)
                places.set_project_folders([str(HERE)])
                events = log.Log(folder)
                instruments.install(Plan("run", side=side, instrument="twins", suspects=handed), events)
                liger_step.step(*arguments)
                events.finish()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        if os.waitpid(child, 0)[1]:
            raise RuntimeError(f"the run on the {side} failed")
        data = Path(folder, log.BYTES).read_bytes()
        seen = [
            each
            for each in map(json.loads, Path(folder, log.EVENTS).read_text().splitlines())
            if each["event"] == "observed"
        ]
    for stored in filter(None, (each.get("stored") for each in seen)):
        stored["storages"] = {
            str(n): base64.b64encode(data[slice(*span)]).decode() for n, span in enumerate(stored["storages"])
        }
    return seen


def score(name):
    arguments, fault = expected()[name]["arguments"], FAULTS.get(name)
    try:
        kept = [each["stored"] for each in observed("gpu", arguments, []) if each.get("stored")]
        seen = observed("cpu", arguments, [{"evidence": each, "storages": each["storages"]} for each in kept])
    except RuntimeError as error:
        print("WRONG", f"{name:40}", error, flush=True)
        return False
    wrong = next((each for each in seen if each["kind"] == "wrong"), None)
    if fault and wrong:
        names = f"triton.{fault.kernel}", f"function.{fault.function}"
        right = fault.module in wrong["module"] and (
            wrong["operator"] in names or wrong["operator"].startswith("module.")
        )
    else:
        right = bool(kept) and not fault and not wrong
    found = (wrong["operator"], wrong["module"], wrong["fault"]["times_bound"]) if wrong else ("no accusation",)
    print("ok   " if right else "WRONG", f"{name:40}{len(kept):3} passes", *found, flush=True)
    return right


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(expected()))
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    for name, _ in liger_step.MODELS.values():
        getattr(transformers, f"{name}ForCausalLM")
    with ProcessPoolExecutor(options.jobs, get_context("fork")) as pool:
        marks = dict(zip(options.names, pool.map(score, options.names), strict=True))
    for label, is_planted in (("faults named", True), ("healthy models unaccused", False)):
        group = [right for name, right in marks.items() if (name in FAULTS) == is_planted]
        print(f"{label}: {sum(group)} of {len(group)}")
    return int(not all(marks.values()))


if __name__ == "__main__":
    sys.exit(main())
