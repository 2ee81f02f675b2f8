"""Turn what a probe left behind into the record of a run."""

import functools
import hashlib
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy
from msgspec.structs import replace

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.audit import AuditSummary, Evidence, Observation
from reprobundle.bundle.model.base import Place
from reprobundle.bundle.model.runs import Ending, Experiment, NonFinite, OpenCall, Run, UserTests
from reprobundle.bundle.values import Result
from reprobundle.jobs import events
from reprobundle.jobs.collectives.pairing import with_collectives
from reprobundle.jobs.job import Outcome
from reprobundle.jobs.pictures import pictures_in
from reprobundle.jobs.processes import Failure, Processes
from reprobundle.jobs.replies import Replies, Served
from reprobundle.jobs.waits import waits_in
from reprobundle.probe.base.places import PROBE_FOLDER
from reprobundle.probe.base.sampling import MOST_READINGS
from reprobundle.probe.notebook.document import file_and_cell
from reprobundle.probe.system import signals
from reprobundle.probe.system.paths import WINDOWS, is_within, name_within

_LIBRARY_PATH = re.compile(r"(?<![\w.>])/[^\s\"':]*/((?:site|dist)-packages|lib/python\d\.\d+)(?=/)")
_WINDOWS_LIBRARY_PATH = re.compile(r"(?i)\b[a-z]:[\\/][^\n\"':]*?(?=[\\/]+Lib[\\/])")


def without_paths(text: str, *roots: str) -> str:
    """Paths name the reporter, and differ from one run's scratch copy to the next."""
    if WINDOWS:
        return _without_windows_paths(text, roots)
    text = _LIBRARY_PATH.sub(r"<python>/\1", text)
    for folder, stand_in in _stand_ins(roots):
        if folder.strip("/"):
            text = re.sub(rf"(?<![\w.>]){re.escape(folder)}/", stand_in, text)
    return text


def _stand_ins(roots: tuple[str, ...]) -> list[tuple[str, str]]:
    """A worker's traceback shows the probe's frames, wherever reprobundle is installed."""
    return [(PROBE_FOLDER, "<python>/reprobundle/probe/"), *((root, "") for root in roots), (str(Path.home()), "~/")]


def _without_windows_paths(text: str, roots: tuple[str, ...]) -> str:
    """There a folder may be printed in any case, and with slashes or doubled backslashes."""
    text = _WINDOWS_LIBRARY_PATH.sub("<python>", text)
    for folder, stand_in in _stand_ins(roots):
        if len(parts := Path(folder).parts) > 1:
            spelled = r"[\\/]+".join(re.escape(part.rstrip("\\")) for part in (*parts, ""))
            text = re.sub(rf"(?i)(?<!\w){spelled}", stand_in, text)
    return text


class RunReader:
    """`root` is the folder that the script's paths are made relative to, by `stored` if that is given.

    `originals` is the folder that `root` is a copy of, which a path written in the script still names.
    """

    def __init__(
        self,
        outcome: Outcome,
        seen: events.Events,
        root: str,
        stored: Callable[[str], str] | None = None,
        originals: str = "",
        served: Served | None = None,
    ) -> None:
        self._stored = functools.cache(stored or (lambda path: name_within(path, root)))
        self._outcome = outcome
        self._seen = seen
        self._processes = Processes(seen)
        self._root = root
        self._roots = root, originals
        self._evidence: dict[str, bytes] = {}
        self._is_attended = bool(served and served.is_first)
        self._replies = Replies(served, seen, lambda text: without_paths(text, *self._roots))

    def recording(self, experiment: Experiment) -> Recording:
        outcome, seen, processes = self._outcome, self._seen, self._processes
        by_use = sorted(processes.states, key=lambda pid: (pid not in processes.working, processes.order_of(pid)))
        states = [processes.states[pid] for pid in by_use]
        stepped = seen.last_of_each(events.Stepped).values()
        waits: dict[int, float] = defaultdict(float)
        for wait in seen.all(events.Waited):
            waits[wait.pid] += wait.seconds
        run = Run(
            experiment=experiment,
            ending=replace(
                self._with_its_request(self._with_waits(self._ending())),
                refused_write=without_paths(next(iter(seen.noted("refused_write")), ""), *self._roots),
                unpacked_file=next(iter(seen.noted("unpacked_file")), ""),
                failed_programs=tuple(seen.noted("program_failed")),
            ),
            seconds=round(outcome.seconds - max(waits.values(), default=0), 2),
            stdout=without_paths(outcome.stdout, *self._roots),
            stderr=without_paths(outcome.stderr, *self._roots),
            used_gpu=bool(processes.on_gpu),
            compiled=seen.last(events.Compiled) is not None,
            seeded=self._first_seeds(),
            switches=states[0].switches if states else {},
            series=[],
            values="",
            values_skipped=0,
            audit=None
            if experiment.instrument == "none"
            else with_collectives(self._watch(), seen, processes.rank_of, self._place),
            host_bytes=sum(state.host_bytes for state in states[: max(len(processes.working), 1)]),
            gpu_bytes=max((state.gpu_bytes for state in states), default=0),
            python_programs=processes.unentered(),
            threads=bool(seen.noted("thread")) or processes.share_their_work,
            written=[event.file for event in seen.all(events.Written)],
            nonfinite=[self._nonfinite(event.found, event.pid) for event in seen.all(events.NonFiniteFound)],
            steps=max((each.steps for each in stepped), default=0),
            first_bad_step=min((each.first_bad_step for each in stepped if each.first_bad_step), default=0),
            pictures=pictures_in(outcome, seen, self._name_of, self._replies),
            settings=list({(e.setting.kind, e.setting.name): e.setting for e in seen.all(events.SettingSeen)}.values()),
            user_tests=self._user_tests(),
            processes=processes.listed(),
            replies=self._replies.records(),
            attended=self._is_attended,
        )
        results = [self._result(*each) for each in enumerate(processes.ordered(events.ValueRecorded))]
        return Recording(run, [*results, *self._replies.results(len(results))], self._evidence)

    def _first_seeds(self) -> dict[str, str]:
        """Ranks often have a seed each, and set them in any order."""
        seeds: dict[str, str] = {}
        for event in self._processes.ordered(events.Seeded):
            seeds.setdefault(event.library, event.seed)
        return seeds

    def _name_of(self, path: str) -> str:
        file = os.path.normpath(path)
        return self._stored(file) if is_within(file, self._root) else os.path.basename(file)

    def _place(self, place: Place | None) -> Place | None:
        if place is None:
            return None
        file, cell = file_and_cell(place.file)
        return Place(self._name_of(file), place.line, cell)

    def _call(self, call: OpenCall, pid: int) -> OpenCall:
        """A NaN's origin already has a rank if it came through a collective."""
        rank = self._processes.rank_of(pid)
        return replace(call, place=self._place(call.place), rank=rank if None in (rank, call.rank) else call.rank)

    def _user_tests(self) -> UserTests | None:
        tested = self._seen.last(events.Tested)
        return replace(tested.tests, output=without_paths(tested.tests.output, *self._roots)) if tested else None

    def _nonfinite(self, found: NonFinite, pid: int) -> NonFinite:
        call, nan_call = (each and self._call(each, pid) for each in (found.call, found.nan_call))
        return replace(found, place=self._place(found.place), call=call, nan_call=nan_call)

    def _result(self, order: int, event: events.ValueRecorded) -> Result:
        columns = 2 if event.dtype.startswith("complex") else 1
        values = np.frombuffer(self._seen.bytes_in(event.span), event.stored).reshape(-1, columns)
        site = replace(event.site, place=self._place(event.site.place), rank=self._processes.rank_of(event.pid))
        return Result(site, order, event.dtype, event.shape, values, event.digest)

    def _ending(self) -> Ending:
        outcome, cut = self._outcome, self._seen.last(events.Cut)
        if outcome.interrupted:
            return Ending("interrupted")
        status = 0 if cut else outcome.status  # what waited for a process that was cut may fail
        stalled = self._seen.last(events.Stalled) is not None
        failure = self._processes.first_failure(program_failed=bool(status) or outcome.timed_out or stalled)
        if outcome.timed_out and not (failure and self._is_of_a_worker(failure)):
            return self._ending_by("timeout", "", next(iter(self._seen.running), None))
        if isinstance(failure, events.Died):
            running = next((each for each in self._seen.running if each.pid == failure.child), None)
            ending = self._ending_by("signal", signals.name_of(failure.signal), running)
            return replace(ending, rank=self._processes.rank_of(failure.child))
        if raised := failure or (next(self._seen.all(events.FailedTest), None) if status > 0 else None):
            message, rank = without_paths(raised.message, *self._roots), self._processes.rank_of(raised.pid)
            place, call = self._place(raised.place), self._failed_call(raised)
            return Ending("exception", raised.error, message, place, call, rank=rank)
        # A shell reports its command's signal as a status.
        if status < 0 or (status - 128 in signals.FAULTS and not self._processes.has_script):
            name = signals.name_of(-status if status < 0 else status - 128)
            return self._ending_by("signal", name, next(iter(self._seen.running), None))
        return Ending("exit", str(status)) if status else Ending("finished", steps=cut.steps if cut else 0)

    def _with_its_request(self, ending: Ending) -> Ending:
        """A server outlives most of its errors. A process's death says more than the reply that it leads to."""
        failure, unanswered = self._replies.failure(), self._replies.open_request()
        if failure and ending.kind not in ("signal", "exception"):
            number, raised = failure
            message, place = without_paths(raised.message, *self._roots), self._place(raised.place)
            return Ending("exception", raised.error, message, place, self._failed_call(raised), request=number)
        if ending.kind != "finished":
            return replace(ending, request=failure[0] if failure else unanswered)
        was_the_users_choice = self._is_attended and self._seen.last(events.Stopping)
        if unanswered is None or was_the_users_choice or ending.steps or self._seen.last(events.Cut):
            return ending
        return Ending("exit", "0", request=unanswered)

    def _with_waits(self, ending: Ending) -> Ending:
        stalled = self._seen.last(events.Stalled)
        if stalled and ending.kind == "finished":
            exits = (Ending("exit", str(status), rank=self._processes.rank_of(pid)) for pid, status in stalled.exits)
            ending = next(exits, Ending("deadlock"))
        waits = waits_in(self._seen, self._place) if ending.kind in ("timeout", "interrupted", "deadlock") else ()
        return replace(ending, waits=waits)

    def _is_of_a_worker(self, failure: Failure) -> bool:
        """The rest of the program may wait for it for ever."""
        pid = failure.child if isinstance(failure, events.Died) else failure.pid
        return not self._processes.is_script(pid)

    def _ending_by(self, kind: Literal["timeout", "signal"], error: str, running: events.Running | None) -> Ending:
        if running is None:
            return Ending(kind, error)
        seconds = round(self._outcome.ended_at - running.started, 2)
        call = replace(self._call(running.call, running.pid), seconds=seconds)
        return Ending(kind, error, call=call, rank=call.rank)

    def _failed_call(self, raised: events.Raised | events.FailedTest) -> OpenCall | None:
        """The first call that failed with the script's last error. After a GPU fault, every later call fails too."""
        for failure in self._seen.all(events.Failed):
            headline = failure.message.partition("\n")[0]
            if headline and headline in raised.message:
                return self._call(failure.call, failure.pid)
        return None

    def _watch(self) -> AuditSummary:
        by_process = self._seen.last_of_each(events.Tally)
        tallies = [by_process[pid] for pid in sorted(by_process, key=self._processes.order_of)]
        starts = itertools.accumulate((tally.audited for tally in tallies), initial=0)
        readings = [
            replace(reading, call=start + reading.call)
            for start, tally in zip(starts, tallies, strict=False)
            for reading in tally.readings
        ]
        group = -(-len(readings) // MOST_READINGS) or 1
        worst = (readings[start : start + group] for start in range(0, len(readings), group))
        foreign = self._seen.last_of_each(events.Foreign)
        is_known = foreign and self._processes.on_gpu <= foreign.keys()
        return AuditSummary(
            calls=sum(tally.calls for tally in tallies),
            audited=sum(tally.audited for tally in tallies),
            observations=self._observations(by_process),
            readings=[max(each, key=lambda reading: reading.times_bound) for each in worst],
            screened=sum(tally.screened for tally in tallies),
            foreign=sorted({name for each in foreign.values() for name in each.names}) if is_known else None,
        )

    def _observations(self, tallies: dict[int, events.Tally]) -> list[Observation]:
        """What several workers of one rank saw is told once."""
        counts = {pid: iter(tally.counts) for pid, tally in tallies.items()}
        merged: dict[object, Observation] = {}
        for event in self._processes.ordered(events.Observed):
            hits, calls = next(counts.get(event.pid, iter(())), (1, 1))
            rank, marginal = self._processes.rank_of(event.pid), bool(event.fault and event.fault.marginal)
            key = event.kind, event.operator, event.device, event.detail, marginal, rank
            known = merged.get(key) or event.observation(
                place=self._place(event.place),
                detail=without_paths(event.detail, *self._roots),
                hits=0,
                calls=0,
                evidence=self._keep(event.stored) if event.stored else None,
                rank=rank,
            )
            merged[key] = replace(known, hits=known.hits + hits, calls=known.calls + max(calls, hits))
        return [each for each in merged.values() if each.hits]

    def _keep(self, call: events.StoredCall) -> Evidence:
        storages = {
            str(key): np.frombuffer(self._seen.bytes_in(span), np.uint8) for key, span in enumerate(call.storages)
        }
        content = safetensors.numpy.save(storages)
        member = f"evidence/{hashlib.sha256(content).hexdigest()[:16]}.safetensors"
        self._evidence[member] = content
        return Evidence(member, call.arguments, call.outputs, call.sliced, call.relaxed, call.architecture)
