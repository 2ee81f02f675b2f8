"""Carry out a plan."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import importlib.util
import io
import json
import os
import sys
from typing import TYPE_CHECKING, Any

from .base import places, switches
from .base.access import Mover
from .base.hooks import after_import
from .base.log import EVENTS, Log
from .base.plan import Plan
from .files import inputs, named, pictures, programs, relocate, stdin, written
from .process import (
    children,
    commands,
    concurrency,
    endings,
    launch,
    own_settings,
    seeds,
    survey_handshake,
    waits,
    watchers,
)
from .process.stalls import Stalls
from .process.supervisor import Supervisor, Watcher
from .serving import attending, sending, taps
from .system import signals, this_process
from .warm.late import LateImports

if TYPE_CHECKING:
    from .warm.start import WarmStart

_AS_PROGRAM = "--as-program"


def main(plan_file: str, role: str = "") -> None:
    plan, warm = _read(plan_file), None
    if plan.task == "warm" and sys.platform == "linux":
        from .warm.server import serve

        plan, warm = serve(plan)
    this_process.print_as_on_a_console()
    stdin.replay_descriptors(plan)
    log = survey_handshake.AnnouncingLog(plan) if plan.overlap and plan.task == "facts" else Log(plan.out)
    # This spares the collector torch's own objects. It could leave a file unflushed at exit, so not in the first run.
    if not plan.keep_inputs:
        after_import("torch", lambda torch: gc.freeze())
    if plan.most_bytes:
        this_process.limit_memory(plan.most_bytes)
    if plan.task == "facts":
        from .hardware.facts import describe

        describe(log)
        _end_at_once()
    elif plan.task == "shapes":
        from .hardware.thorough import try_shapes

        try_shapes(plan.left_out, log)
    elif plan.task == "judge" and "torch" not in sys.modules and importlib.util.find_spec("torch") is None:
        log.emit("tried", step="import", outcome="absent", detail="")
    elif plan.task == "judge":
        from .audit.live.evidence import judge_again

        judge_again(plan.suspects, log)
        _end_at_once()
    elif plan.task == "minimize":
        from .minimize.search import minimize

        minimize(plan)
    elif role == _AS_PROGRAM:
        places.set_project_folders(plan.project)
        _be_the_program(plan, log)
    else:
        _run(plan, log, warm)


def _end_at_once() -> None:
    """For a task that has run none of the user's code. Taking torch apart takes a third as long as importing it."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def enter_child() -> None:
    """Called as any further Python process of a run starts."""
    try:
        plan = _read(os.environ[children.PLAN_VARIABLE])
        log, key = Log(plan.out, may_be_killed=True), children.claim_key(plan)
    except (KeyError, OSError):  # it runs as another user, or the run is over
        return
    script = [os.path.abspath(sys.argv[0])] if os.path.isfile(sys.argv[0]) else []
    own_folders = [os.path.dirname(each) for each in script if not places.not_the_users(each)]
    places.set_project_folders([*plan.project, *own_folders])
    words = getattr(sys, "orig_argv", [sys.executable, *sys.argv])
    if plan.is_batch_file and plan.keep_inputs and "/" not in key:
        log.emit("launched", words=words[1:], folder=os.getcwd(), variables=children.without_probe(os.environ))
    if plan.side == "cpu" and not plan.overlap:
        os.environ.update(survey_handshake.HIDDEN_GPUS)  # a shell script may have chosen a GPU
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(write_through=False)  # under `python -u`, processes would mingle parts of their lines
    if "/" not in key or "--multiprocessing-fork" in sys.argv:  # others may print to a parent that reads the code page
        this_process.print_as_on_a_console()
    if plan.keep_inputs and plan.is_command and stdin.identity() == plan.stdin_identity:
        stdin.record(log, [], descriptors=False)
    install_hooks(
        plan, log, children.Process(key, log), children.program_name(words), [*filter(places.is_user_file, script)]
    )


def _read(plan_file: str) -> Plan:
    with open(plan_file, encoding="utf-8") as source:
        return Plan(**json.load(source))


def _run(plan: Plan, log: Log, warm: WarmStart | None) -> None:
    words = commands.words_of(plan)
    plan = _anchored(plan, is_command=bool(words))
    places.set_project_folders(plan.project)
    for name in plan.targets("switch"):
        os.environ.update(switches.WORKAROUNDS[name].variables)
    if plan.stdin:
        stdin.replay(os.path.join(plan.root, plan.stdin))
    relocate.make_stand_ins(plan)
    if words and plan.root:
        commands.prepare_copy(plan)
    plan_file = children.publish(plan)

    supervisor = Supervisor(plan, log)
    options = ["-s"] * sys.flags.no_user_site
    if not supervisor.start([sys.executable, *options, sys.argv[0], plan_file, _AS_PROGRAM]):
        _supervise(supervisor)
    log.reopen(may_be_killed=False)
    _be_the_program(plan, log, warm)


def _be_the_program(plan: Plan, log: Log, warm: WarmStart | None = None) -> None:
    words = commands.words_of(plan)
    given = [*plan.include, *([os.path.abspath(plan.script)] if plan.script else [])]
    if words:
        if plan.keep_inputs:
            inputs.InputKeeper(plan, log).keep_named(given, named.named_paths(words))
        commands.become(words, log)
    if plan.overlap:
        survey_handshake.wait_if_torch_is_absent(plan, log)
    if plan.keep_inputs:
        stdin.record(log, plan.arguments)
    name = os.path.basename(plan.script or plan.module or "")
    with warm.hooks_in_cold_order(plan) if warm else contextlib.nullcontext():
        move = install_hooks(plan, log, children.Process(children.SCRIPT_KEY, log), name, given, warm)
    if plan.lists_late_imports and sys.platform == "linux":
        after_import("torch", lambda torch: LateImports(plan.overlap).install())
    if warm:
        warm.begin(plan, move)
    launch.run_as_main(plan, log)
    if warm:
        warm.end()


def _supervise(supervisor: Supervisor) -> None:
    plan, log = supervisor.plan, supervisor.log
    watching: list[Watcher] = [watchers.Unentered(), watchers.CutShort(), Stalls()]
    if plan.handshake or plan.server:
        watching.append(sending.Sender(plan.server) if plan.server else attending.Attendant(plan.handshake))
    supervisor.wait(watching)
    if plan.overlap:
        survey_handshake.say_it_ended(plan)
    if plan.root:
        written.report_written_files(plan.root, plan.started, log)
    if supervisor.is_stopping or not supervisor.was_interrupted:
        supervisor.tests.apply(log)
    supervisor.end()


def install_hooks(
    plan: Plan, log: Log, process: children.Process, name: str, given: list[str], warm: WarmStart | None = None
) -> Mover:
    """What every Python process of a run gets. `given` are files that count as read. It gives where paths now lead."""
    launch.print_by_lines()
    move: Mover = os.fspath

    def instrument(torch: Any) -> None:
        from .instruments import install

        install(survey_handshake.with_its_side(plan, log, torch) if plan.overlap else plan, log)

    signals.heed_interruption(plan.out)
    process.install(name)
    if plan.overlap and plan.is_command:
        survey_handshake.name_the_interpreter(plan)
    after_import("torch", instrument)
    seeds.install(plan, process, log)
    concurrency.install(log)
    endings.install(plan, log)
    waits.install(log)
    programs.note_failures(log)
    taps.install(plan, log)
    if plan.keep_inputs:
        inputs.InputKeeper(plan, log).install(given)
    elif plan.root:
        relocator = relocate.Relocator(plan, log)
        relocator.install()
        move = relocator.move
    pictures.install(plan, log, lambda: process.is_outermost)
    if plan.instrument == "none" and all(kind == "claim_gpu" for kind, _ in plan.changes):
        (warm.settings.connect if warm else own_settings.install)(log)
    return move


def _anchored(plan: Plan, is_command: bool) -> Plan:
    """With absolute folders, which hold after the script changes its own."""
    root = plan.root and os.path.abspath(plan.root)
    return dataclasses.replace(
        plan,
        root=root,
        project=[os.getcwd(), launch.import_folder(plan), *filter(None, [root])],
        started=os.path.getmtime(os.path.join(plan.out, EVENTS)),
        stdin_identity=stdin.identity(),
        is_command=is_command,
    )
