"""Run the script once where it is, save the bundle, then diagnose on copies."""

import dataclasses
import os
import secrets
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from reprobundle import __version__, progress
from reprobundle.bundle.contents import Bundle, Recording
from reprobundle.bundle.model.base import FORMAT_VERSION
from reprobundle.bundle.model.command import Command
from reprobundle.bundle.model.manifest import Manifest, Seeds
from reprobundle.bundle.model.runs import Experiment
from reprobundle.capture import batch_files, notebook, prompt
from reprobundle.capture.command_line import Invocation, search_path
from reprobundle.capture.diagnosing import diagnosed
from reprobundle.capture.examining import Examination
from reprobundle.capture.project import Project, gather
from reprobundle.capture.requests import FirstRequests, used_the_network
from reprobundle.capture.saving import Destination
from reprobundle.capture.serving import Attendance
from reprobundle.capture.signals import Stop
from reprobundle.capture.user_tests import Tests
from reprobundle.capture.warming import Warming
from reprobundle.diagnosis.checks.ranks import diagnosis_of_interrupted_wait
from reprobundle.diagnosis.diagnose import diagnosis_of_unserved
from reprobundle.diagnosis.effort import Effort
from reprobundle.diagnosis.environment import MachineChecks, diagnosis_from_checks, with_warnings
from reprobundle.environment.survey import TIME_LIMIT
from reprobundle.environment.variables import read_by_program
from reprobundle.errors import BadInputError
from reprobundle.experiments.script import ScriptRunner, default_cpu_timeout, default_timeout, run_variables
from reprobundle.jobs import events, tuning
from reprobundle.jobs.job import Job, Outcome
from reprobundle.jobs.large_files import Located
from reprobundle.jobs.recording import RunReader, without_paths
from reprobundle.jobs.scratch import NoRoomError, find_room, scratch_folder
from reprobundle.probe.base import log
from reprobundle.probe.base.plan import Plan
from reprobundle.probe.files import shadow
from reprobundle.probe.notebook.document import is_notebook
from reprobundle.probe.system.commands import is_batch_file
from reprobundle.reports import servers
from reprobundle.reports.findings.verdict import verdict_of
from reprobundle.runtimes import hub
from reprobundle.runtimes.local import protection
from reprobundle.runtimes.local.host import HostRuntime
from reprobundle.runtimes.local.warm import WarmProcesses
from reprobundle.text import count

_CUT_SHORT = "what the script read and computed after the temporary folder filled"


@dataclass(frozen=True, kw_only=True)
class Request:
    """With a `generation`, the invocation is empty."""

    invocation: Invocation
    generation: prompt.Generation | None
    python: str
    python_was_named: bool
    destination: Destination
    effort: Effort
    minimize_time: float
    include: list[Path]
    tests: Tests
    client: str | None
    seed: int | None
    steps: int | None
    timeout: float | None
    quick: bool


@dataclass(frozen=True)
class _FirstRun:
    bundle: Bundle
    python: str
    root: str
    private_command: Command
    hub_repositories: list[str]
    risks: list[str]
    shadow: Path | None
    started: float
    ran_out_of_room: bool
    large_files: list[Located]
    variables: dict[str, str]  # those that a batch file set


def capture(request: Request, may_repeat: Callable[[list[str]], bool]) -> Manifest:
    """`may_repeat` is asked, with the reasons, before a script whose effects a scratch copy cannot hold runs again."""
    find_room()
    stop, unprotected = Stop(), protection.absence()
    with stop.held(), ExitStack() as folders:
        folder = folders.enter_context(scratch_folder())
        warming = Warming(
            folders.enter_context(WarmProcesses()), folder / "caches", request.effort.jobs, not request.quick
        )
        with stop.allowed():
            invocation = _invocation(request, folder / "generated")
            if invocation.script and is_notebook(invocation.script):
                notebook.check(Path(invocation.script))
            if invocation.script:
                request.destination.check_script(Path(os.path.relpath(invocation.folder / invocation.script)))
        first = _first_run(request, invocation, folder, folders, stop, warming)
        bundle, run = first.bundle, first.bundle.recordings[0].run
        checks = MachineChecks(bundle.manifest.environment)
        if diagnosis := (
            diagnosis_from_checks(checks, run, "replayed")
            or diagnosis_of_unserved(bundle.manifest, "gpu-only")
            or diagnosis_of_interrupted_wait(run)
        ):
            manifest = replace(bundle.manifest, verdict=verdict_of(with_warnings(diagnosis, checks, run)))
            return request.destination.save(Bundle(manifest, bundle.recordings, bundle.files))
        written = request.destination.save(bundle)
        if run.ending.kind == "interrupted" and (why := servers.why_no_diagnosis(run)):
            progress.say(why)
        if request.quick or stop.requested or run.ending.kind == "interrupted":
            return written
        if first.ran_out_of_room:
            progress.say(f"{NoRoomError(folder.parent)} The record of the run is cut short, so it was not diagnosed.")
            return written
        if not os.path.exists(first.python):
            progress.say(f"{first.python} has gone, so there is no diagnosis. Use an environment that lasts.")
            return written

        runner = ScriptRunner(
            HostRuntime(first.python, caches=warming.caches, warm=warming.processes, first=run),
            first.private_command,
            bundle.files,
            bundle.manifest.seeds.start,
            request.timeout or default_timeout(run.seconds),
            variables={**first.variables, **_hash_seed()},
            settings=run.settings,
            ranks=run.gpu_ranks,
            originals=first.root,
            hub_repositories=first.hub_repositories,
            shadow=first.shadow,
            originals_until=first.started,
            large_files=first.large_files,
        )
        risks = [*first.risks, *([unprotected] if unprotected else [])]
        with stop.allowed():
            if risks and not may_repeat(risks):
                return written
            progress.say(f"saved {request.destination.path}. Diagnosing on copies; Ctrl-C stops and keeps the bundle.")
            # Two runs that reach outside their copies could get in each other's way.
            effort = (
                dataclasses.replace(request.effort, jobs=request.effort.jobs or 1) if first.risks else request.effort
            )
            cpu_timeout = None if request.timeout or not run.used_gpu else default_cpu_timeout(run.seconds)
            bundle = diagnosed(bundle, runner, effort, cpu_timeout, request.minimize_time)
        return request.destination.save(bundle)


def _invocation(request: Request, spare: Path) -> Invocation:
    if request.generation is None:
        return request.invocation
    spare.mkdir()
    request.generation.write_into(spare)
    return Invocation(script=prompt.SCRIPT, folder=spare)


def _hash_seed() -> dict[str, str]:
    return {name: os.environ[name] for name in ("PYTHONHASHSEED",) if name in os.environ}


def _first_run(
    request: Request, invocation: Invocation, scratch: Path, folders: ExitStack, stop: Stop, warming: Warming
) -> _FirstRun:
    seeds = Seeds(secrets.randbelow(2**31), "reprobundle") if request.seed is None else Seeds(request.seed, "user")
    examination = Examination(request.python, scratch / "shared")
    attendance = Attendance(scratch / "serving", request.client, request.python)
    plan = Plan(
        "run",
        script=invocation.script,
        module=invocation.module,
        program=invocation.typed[0] if invocation.typed else invocation.program,
        arguments=invocation.typed[1:] if invocation.typed else invocation.arguments,
        overlap=str(examination.shared),
        seed=seeds.start,
        keep_inputs=True,
        lists_late_imports=not request.quick,
        is_batch_file=is_batch_file(invocation.script or ""),
        include=[str(path) for path in (*request.include, *request.tests.files_of_check())],
        expect=request.tests.expect,
        check=request.tests.check,
        handshake=attendance.folder,
        steps=request.steps or 0,
        quiet_until=prompt.LAST_LOADING_LINE if request.generation else 0,
    )

    def examine() -> float | None:
        in_time = not invocation.is_command or examination.wait_for_interpreter(request.timeout)
        with stop.postponed():
            hung = examination.carry_out().hung
        if not in_time:
            return 0.0
        # What hung the checks is likely to hang the script too.
        return request.timeout or (TIME_LIMIT if hung else None)

    path = {"PATH": search_path(request.python, request.python_was_named)} if invocation.is_command else {}
    # The probe hides GPUs that are no use.
    job = Job(plan, variables=run_variables(seeds.start, "gpu", {**_hash_seed(), **path}))
    runtime = HostRuntime(request.python)
    started = time.time()
    with ExitStack() as running:
        loading = warming.beside(request.python, plan, invocation.folder, _hash_seed())
        with loading, attendance.during_the_run(stop), stop.allowed():
            outcome = running.enter_context(runtime.execute_in_place(job, invocation.folder, examine))
        machine = examination.machine
        if machine is None:
            raise KeyboardInterrupt
        experiment = Experiment("gpu" if machine.torch.gpus else "cpu")
        seen = events.read(outcome)
        _check_that_it_started(request, outcome, seen)
        invocation, set_for_it = (
            batch_files.python_command_of(invocation, seen) if plan.is_batch_file else (invocation, {})
        )
        for each in seen.all(events.Answered):
            request.destination.guard.learn_answer(each.prompt, each.code, each.answer)
        ran_out_of_room = (outcome.out / log.FULL).exists()
        if find_room():
            scratch = folders.enter_context(scratch_folder())
        files, kept = scratch / "files", outcome.out / shadow.FOLDER
        found_elsewhere = Path(shutil.move(kept, scratch)) if kept.is_dir() else None
        files.mkdir()
        project = gather(seen, outcome.out / log.STDIN, invocation, files)
        root = str(project.tree.root)
        requests = FirstRequests(outcome, seen, attendance)
        project, served = requests.packed(project, invocation.arguments, files)
        first = RunReader(requests.outcome, seen, root, project.tree.stored, served=served).recording(experiment)
    if request.client and (news := servers.how_the_client_did(attendance.client_status, first.run)):
        progress.say(news)
    if project.command.script and project.command.script not in project.files:
        if outcome.interrupted:  # before its first line
            raise KeyboardInterrupt
        raise BadInputError(f"{invocation.script!r} cannot be packed under that name. Rename it.")
    if request.steps and first.finished and not first.run.ending.steps:
        progress.say(f"the script finished in fewer than {count(request.steps, 'optimizer step')}, so it was not cut.")

    in_force = {name: value for name, value in examination.interpreter.variables.items() if name != "PYTHONHASHSEED"}
    variables = {name: without_paths(value, root) for name, value in {**in_force, **_hash_seed()}.items()}
    environment = machine.environment(seen.noted("imported"), variables)
    tuned = tuning.pack(first.run, in_force, invocation.folder, files / project.command.folder)
    own_environment = _environment_in(project, invocation.folder, examination.interpreter.prefix)
    own_switches = read_by_program(variables, first.run.settings)
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        written_by=__version__,
        environment=replace(environment, variables={**environment.variables, **own_switches}),
        command=request.tests.added_to(replace(project.command, steps=request.steps, environment=own_environment)),
        files=sorted({*project.files, *(each.relative_to(files).as_posix() for each in tuned)}),
        folders=project.folders,
        large_files=[each.file for each in project.large_files],
        models=hub.models_read(seen.noted("hub_file")),
        seeds=seeds,
        lacks=[*project.lacks, *_lacks(seen), *([_CUT_SHORT] if ran_out_of_room else [])],
        runs=[],
        verdict=None,
        members={},
    )
    return _FirstRun(
        Bundle(manifest, [first], files),
        examination.name,
        root,
        request.tests.added_to(replace(project.private_command, steps=request.steps, environment=own_environment)),
        hub.repositories(seen.noted("hub_file")),
        _risks(seen, first),
        found_elsewhere,
        started,
        ran_out_of_room,
        project.large_files,
        set_for_it,
    )


def _environment_in(project: Project, folder: Path, prefix: str) -> str | None:
    """A shell script may activate the environment in its folder, or name the Python there."""
    return project.tree.stored(prefix) if prefix and folder in Path(prefix).parents else None


def _check_that_it_started(request: Request, outcome: Outcome, seen: events.Events) -> None:
    notebook.require_ipython(seen, request.python)
    raised = seen.last(events.Raised)
    module = request.invocation.module
    if module and f": No module named {module}" in outcome.stderr and not raised:
        raise BadInputError(f"{request.python} has no module named {module}. Check the name, or --python.")
    loading = raised and raised.place and raised.place.line <= prompt.LAST_LOADING_LINE
    if request.generation and raised and loading and not outcome.interrupted:
        raise request.generation.refusal(raised.error, raised.message)


def _lacks(seen: events.Events) -> list[str]:
    lacks = seen.noted("left_out")
    if used_the_network(seen):
        lacks.append("whatever the script fetched from the network")
    if programs := seen.noted("program"):
        lacks.append(
            f"the programs that the script started ({', '.join(programs[:5])}) and any file not on their command lines"
        )
    return lacks


def _risks(seen: events.Events, first: Recording) -> list[str]:
    risks = ["it used the network"] if used_the_network(seen) else []
    if first.run.ending.kind == "timeout" and first.run.used_gpu:
        risks.append("it did not end, and may have hung the GPU")
    return risks
