"""Carry out a plan."""

from __future__ import annotations

import atexit
import io
import json
import os
import sys
import tempfile
from typing import Any

from . import inputs, launch, places, seeds, switches
from .hooks import after_import
from .log import Log
from .plan import Plan


def main(plan_file: str) -> None:
    with open(plan_file, encoding="utf-8") as source:
        plan = Plan(**json.load(source))
    log = Log(plan.out)
    if plan.task == "facts":
        from .facts import describe

        describe(log)
    elif plan.task == "judge":
        from .audit.evidence import judge_again

        judge_again(plan.suspects, log)
    elif plan.task == "minimize":
        from .minimize.search import minimize

        minimize(plan, log)
    else:
        _run(plan, log)


def _run(plan: Plan, log: Log) -> None:
    places.set_project_folders([os.getcwd(), launch.import_folder(plan)])
    places.is_user_file(os.getcwd())  # settles the rules before any hook can re-enter them
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # a pipe would hold output back, and a crash would lose it
    for name in plan.targets("switch"):
        os.environ.update(switches.WORKAROUNDS[name].variables)

    def instrument(torch: Any) -> None:
        from .instruments import install

        install(plan, log)

    after_import("torch", instrument)
    seeds.install(plan.seed, log)
    if plan.keep_inputs:
        keeper = inputs.InputKeeper(log)
        keeper.install([*plan.include, *([os.path.abspath(plan.script)] if plan.script else [])])
        atexit.register(keeper.keep_loaded_modules)
    elif plan.read_only:
        inputs.protect(plan.read_only, scratch=tempfile.gettempdir())
    launch.run_as_main(plan, log)
