"""Runs side by side, the time budget, and when the screen gives way to a full audit."""

import dataclasses
import threading
import types

import pytest
from diagnosing import changed, recorded, verdict_from
from msgspec.structs import replace

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.environment import Gpu
from reprobundle.bundle.model.runs import Ending, Experiment
from reprobundle.capture.diagnosing import advice_on_steps
from reprobundle.diagnosis.effort import Effort
from reprobundle.diagnosis.runs.store import RunStore
from reprobundle.experiments.queue import RunQueue
from reprobundle.jobs import capacity

GB = 10**9


@dataclasses.dataclass(frozen=True)
class Runner:
    run: object
    cpu_timeout: float | None = None
    variables: dict = dataclasses.field(default_factory=dict)

    def __call__(self, experiment, stop):
        return self.run(experiment, stop)

    def time_limit(self, experiment):
        return 600


def ended(recording, kind):
    return Recording(replace(recording.run, ending=Ending(kind)))


def diagnosed(manifest, runs, run, effort):
    first = runs[Experiment("gpu")]
    with RunQueue(Runner(run), effort) as runs_ahead:
        runs_ahead.set_parallelism(first.run, [], None)
        store = RunStore([first], runs_ahead, ("cpu", "gpu"))
        return verdict_from(manifest, store, "replayed"), store


def test_runs_side_by_side_give_the_verdict_and_the_record_of_runs_in_turn():
    manifest, runs = recorded("avg_pool_channels_last_grad")
    both = threading.Barrier(2, timeout=60)

    def meeting(experiment, stop):
        if experiment in (Experiment("cpu"), Experiment("gpu", instrument="audit")):
            both.wait()
        return runs[experiment]

    alone, alone_store = diagnosed(manifest, runs, lambda experiment, stop: runs[experiment], Effort(jobs=1))
    together, together_store = diagnosed(manifest, runs, meeting, Effort(jobs=4))
    assert together == alone and alone.cause == "kernel"
    assert together_store.recordings == alone_store.recordings


def test_a_cpu_that_agrees_with_a_sound_gpu_has_its_audit_stopped():
    manifest, runs = recorded("format2/eight_bit_projection")
    audit, stopped = Experiment("cpu", instrument="audit"), []

    def run(experiment, stop):
        if experiment == audit:
            stopped.append(stop.wait(60))
        return runs[experiment]

    verdict, store = diagnosed(manifest, runs, run, Effort(jobs=4))
    assert (verdict.cause, stopped) == ("match", [True])
    assert audit not in [each.run.experiment for each in store.recordings]
    assert verdict_from(manifest, store.recordings).cause == "match"


@pytest.mark.parametrize("kind", ["raised", "unaudited", "nan", "printed"])
def test_a_cpu_is_audited_if_the_gpus_runs_leave_any_question(kind):
    manifest, runs = recorded("format2/eight_bit_projection")
    del runs[Experiment("cpu", instrument="audit")]
    audit = runs[Experiment("gpu", instrument="audit")].run.audit
    if kind == "printed":
        for device, text in (("cpu", "total 1.0"), ("gpu", "total 2.0")):
            runs[Experiment(device)] = changed(runs[Experiment(device)], stdout=text)
    else:
        audit.observations.append(replace(audit.observations[0], kind=kind, reason=None))
    assert "run_missing" in [each.reason for each in verdict_from(manifest, runs.values()).findings]


def test_a_run_that_fails_beside_another_is_run_again_alone():
    _, runs = recorded("avg_pool_channels_last_grad")
    cpu, audit, busy = Experiment("cpu"), Experiment("gpu", instrument="audit"), threading.Lock()
    started = threading.Event()

    def run(experiment, stop):
        if experiment == audit:
            with busy:
                started.set()
                stop.wait(60)
        started.wait(60)
        return ended(runs[cpu], "exception") if busy.locked() else runs[experiment]

    with RunQueue(Runner(run), Effort(jobs=2)) as runs_ahead:
        runs_ahead.set_parallelism(runs[cpu].run, [], None)
        runs_ahead.expect([audit, cpu])
        assert runs_ahead(cpu) is runs[cpu]


def test_a_cpu_run_that_is_too_slow_neither_stops_the_gpus_audit_nor_runs_again():
    manifest, runs = recorded("avg_pool_channels_last_grad")
    auditing, timed_out, asked = threading.Event(), threading.Event(), []

    def run(experiment, stop):
        asked.append(experiment)
        if experiment.device == "cpu":
            auditing.wait(60)
            threading.Timer(0.2, timed_out.set).start()
            return ended(runs[experiment], "timeout")
        auditing.set()
        timed_out.wait(60)
        return runs[experiment]

    verdict, _ = diagnosed(manifest, runs, run, Effort(jobs=2))
    assert (verdict.cause, verdict.basis) == ("kernel", "gpu-only")
    assert asked.count(Experiment("cpu")) == 1


@pytest.mark.parametrize(
    ("name", "cause", "untried"),
    [
        ("top_rated_items", "inconclusive", "aten.topk.default replaced"),
        ("avg_pool_channels_last_grad", "kernel", "aten.avg_pool2d_backward.default replaced"),
    ],
)
def test_when_the_budget_ends_a_proved_fault_stands_and_an_unproved_cause_does_not(name, cause, untried):
    manifest, runs = recorded(name)

    def run(experiment, stop):
        return ended(runs[experiment], "timeout") if experiment.changes and stop.wait(60) else runs[experiment]

    verdict, _ = diagnosed(manifest, runs, run, Effort(budget=2, jobs=1))
    assert verdict.cause == cause
    assert any("Left untried" in limit and untried in limit for limit in verdict.limits)


@pytest.mark.parametrize(
    ("cores", "host", "gpu", "ending", "limit", "lanes"),
    [
        (16, 1, 1, "finished", "max", {"cpu": 2, "gpu": 6}),
        (16, 2, 1, "finished", str(40 * GB), {"cpu": 1, "gpu": 1}),
        (2, 2, 1, "finished", "max", None),
        (16, 8, 1, "finished", "max", {"cpu": 1, "gpu": 1}),
        (16, 1, 17, "finished", "max", {"gpu": 2}),
        (16, 2, 30, "finished", "max", None),
        (16, 2, 1, "signal", "max", None),
        (16, 0, 0, "finished", "max", None),
    ],
)
def test_runs_go_side_by_side_only_where_cores_and_memory_allow(
    monkeypatch, tmp_path, cores, host, gpu, ending, limit, lanes
):
    (tmp_path / "memory.max").write_text(f"{limit}\n")
    monkeypatch.setattr(capacity, "_CONTAINER_LIMIT", tmp_path / "memory.max")
    monkeypatch.setattr(capacity, "_cores", lambda: cores)
    monkeypatch.setattr(capacity.psutil, "virtual_memory", lambda: types.SimpleNamespace(total=128 * GB))
    first = recorded("top_rated_items")[1][Experiment("gpu")].run
    first = replace(first, host_bytes=host * GB, gpu_bytes=gpu * GB, ending=Ending(ending))
    assert capacity.parallel_runs_for(first, [Gpu("H100", "sm_90", 80 * GB)]) == lanes


@pytest.mark.parametrize(
    ("changes", "advised"),
    [
        ({}, True),
        ({"steps": 30}, False),
        ({"seconds": 3}, False),
        ({"first_bad_step": 4000}, False),
        ({"ending": Ending("finished", steps=5000)}, False),
        ({"ending": Ending("exception")}, False),
    ],
)
def test_only_a_long_training_run_that_can_be_cut_is_told_of_steps(changes, advised):
    first = recorded("top_rated_items")[1][Experiment("gpu")].run
    advice = advice_on_steps(replace(first, **{"steps": 5000, "seconds": 20, **changes}))
    assert ("5,000 optimizer steps" in advice and "--steps" in advice) if advised else advice is None


@pytest.mark.slow
@pytest.mark.parametrize("calls", [1, 25], ids=["few large calls", "a difference that nothing removes"])
def test_a_fault_that_the_gpus_float64_shares_is_found_by_a_full_audit(workspace, calls):
    workspace.write(
        "s.py",
        f"""
        import torch
        signal, weight = torch.ones(1, 1, 600_000, device="cuda"), torch.ones(1, 1, 1, device="cuda")
        print([torch.conv1d(signal, weight, stride=100_000)[0, 0, 0].item() for _ in range({calls})])
        """,
    )
    manifest = workspace.capture("--minimize-time", "0", "--jobs", "2", "s.py", faults="large")
    assert (manifest["verdict"]["cause"], manifest["verdict"]["operator"]) == ("kernel", "aten.convolution.default")
    screened = next(run["watch"] for run in manifest["runs"] if run["watch"])
    assert screened["screened"] >= calls and not [each for each in screened["observations"] if each["kind"] == "wrong"]
