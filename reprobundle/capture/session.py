"""Run the script once where it is, save the bundle, then diagnose on copies."""

import os
import secrets
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from reprobundle import __version__, progress
from reprobundle.bundle.contents import Bundle, Recording
from reprobundle.bundle.model.manifest import Manifest, Seeds
from reprobundle.bundle.model.runs import Experiment
from reprobundle.capture.diagnosing import diagnosed
from reprobundle.capture.project import Project, gather
from reprobundle.capture.saving import Destination
from reprobundle.diagnosis.effort import Effort
from reprobundle.diagnosis.environment import Checked, verdict_at_once, with_warnings
from reprobundle.environment.survey import TIME_LIMIT, Survey, survey
from reprobundle.errors import BadInputError
from reprobundle.probe.plan import Plan
from reprobundle.runtimes import events, hub
from reprobundle.runtimes.base import Job
from reprobundle.runtimes.host import HostRuntime
from reprobundle.runtimes.recording import RunReader, without_paths
from reprobundle.runtimes.script import ScriptRunner, default_timeout, run_variables


@dataclass(frozen=True, kw_only=True)
class Request:
    script: str | None
    module: str | None
    arguments: list[str]
    python: str
    destination: Destination
    effort: Effort
    include: list[Path]
    seed: int | None
    timeout: float | None
    quick: bool


def capture(request: Request, may_repeat: Callable[[list[str]], bool]) -> Manifest:
    """`may_repeat` is asked, with the reasons, before a script whose effects a scratch copy cannot hold runs again."""
    if request.script:
        request.destination.check_script(Path(request.script))
    runtime = HostRuntime(request.python)
    machine = survey(runtime)
    with tempfile.TemporaryDirectory(prefix="reprobundle-") as folder:
        bundle, project, risks = _first_run(request, runtime, machine, Path(folder))
        first, checked = bundle.recordings[0], Checked(bundle.manifest.environment)
        if verdict := verdict_at_once(checked, first.run, "replayed"):
            manifest = replace(bundle.manifest, verdict=with_warnings(verdict, checked, first.run))
            return request.destination.save(Bundle(manifest, [first], bundle.files))
        written = request.destination.save(bundle)
        if request.quick or first.run.ending.kind == "interrupted" or (risks and not may_repeat(risks)):
            return written
        progress.say(f"saved {request.destination.path}. Diagnosing on copies; Ctrl-C stops and keeps the bundle.")

        manifest = bundle.manifest
        runner = ScriptRunner(
            runtime,
            manifest.command,
            bundle.files,
            manifest.seeds.start,
            request.timeout or default_timeout(first.run.seconds),
            variables=_hash_seed(),
            read_only=[str(project.root), os.getcwd()],
        )
        return request.destination.save(diagnosed(bundle, runner, request.effort))


def _hash_seed() -> dict[str, str]:
    return {name: os.environ[name] for name in ("PYTHONHASHSEED",) if name in os.environ}


def _first_run(
    request: Request, runtime: HostRuntime, machine: Survey, files: Path
) -> tuple[Bundle, Project, list[str]]:
    seeds = Seeds(secrets.randbelow(2**31), "reprobundle") if request.seed is None else Seeds(request.seed, "user")
    experiment = Experiment("gpu" if machine.torch.gpus else "cpu")
    plan = Plan(
        "run",
        script=request.script,
        module=request.module,
        arguments=request.arguments,
        side=experiment.side,
        seed=seeds.start,
        keep_inputs=True,
        include=[str(path) for path in request.include],
    )
    # What hung the checks is likely to hang the script too.
    timeout = request.timeout or (TIME_LIMIT if machine.hung else None)
    job = Job(plan, timeout, variables=run_variables(seeds.start, experiment.side, _hash_seed()))
    with runtime.execute_in_place(job) as outcome:
        seen = events.read(outcome)
        if request.module and f": No module named {request.module}" in outcome.stderr and not seen.last(events.Raised):
            raise BadInputError(f"{request.python} has no module named {request.module}. Check the name, or --python.")
        project = gather(seen, request.script, request.module, request.arguments, files)
        first = RunReader(outcome, seen, str(project.root)).recording(experiment)
    if project.command.script and project.command.script not in project.files:
        raise BadInputError(f"{request.script!r} cannot be packed under that name. Rename it.")

    lacks = [*project.lacks, *(f"{name}, from torch's download cache" for name in seen.noted("cached_download"))]
    if seen.noted("connected"):
        lacks.append("whatever the script fetched from the network")
    variables = {name: without_paths(value, str(project.root)) for name, value in os.environ.items()}
    manifest = Manifest(
        format_version=1,
        written_by=__version__,
        environment=machine.environment(seen.noted("imported"), variables),
        command=project.command,
        files=project.files,
        folders=project.folders,
        models=hub.models_read(seen.noted("hub_file")),
        seeds=seeds,
        lacks=lacks,
        runs=[],
        verdict=None,
        members={},
    )
    return Bundle(manifest, [first], files), project, _risks(seen, project, first)


def _risks(seen: events.Events, project: Project, first: Recording) -> list[str]:
    risks = [f"it wrote to {', '.join(project.written_elsewhere[:3])}"] if project.written_elsewhere else []
    if seen.noted("connected"):
        risks.append("it used the network")
    if first.run.ending.kind == "timeout" and first.run.used_gpu:
        risks.append("it did not end, and may have hung the GPU")
    return risks
