"""The Python processes of a run: their ranks, their order, and which of them failed first."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator

from reprobundle.bundle.model.runs import Process
from reprobundle.jobs import events
from reprobundle.probe.process.children import SCRIPT_KEY
from reprobundle.probe.system import signals

# What a worker raises when the process that it serves has gone.
_PARTNER_GONE = ("EOFError", "BrokenPipeError", "ConnectionResetError")
_MOST_LISTED = 200

Failure = events.Died | events.Raised


class Processes:
    def __init__(self, seen: events.Events) -> None:
        self._seen = seen
        self._entered = seen.last_of_each(events.Entered)
        self._orders = {pid: _in_order(each.key) for pid, each in self._entered.items()}
        self._ranks = self._find_ranks()
        self._results = Counter(each.pid for each in seen.all(events.ValueRecorded) if each.site.role == "result")
        self._tallies = seen.last_of_each(events.Tally)
        self.states = seen.last_of_each(events.State)
        # A process that was killed may have put something there since its last report.
        unused = {pid for pid, state in self.states.items() if state.final and not state.gpu_bytes}
        self.on_gpu = {each.pid for each in seen.all(events.GpuStarted)} - unused
        self.on_gpu |= {pid for pid, state in self.states.items() if state.gpu_bytes}
        self.working = {*self._results, *self.on_gpu, *(pid for pid, each in self._tallies.items() if each.calls)}

    def rank_of(self, pid: int) -> int | None:
        return self._ranks.get(pid)

    def order_of(self, pid: int) -> tuple[int, list[tuple[str, int]]]:
        """It sorts processes alike in every run."""
        return self._ranks.get(pid, -1), self._orders.get(pid, [])

    def ordered(self, kind: type[events.Wanted]) -> list[events.Wanted]:
        """Process by process, and as each process wrote them."""
        return sorted(self._seen.all(kind), key=lambda each: self.order_of(each.pid))

    def is_script(self, pid: int) -> bool:
        return pid in self._entered and self._entered[pid].key == SCRIPT_KEY

    @property
    def has_script(self) -> bool:
        return any(map(self.is_script, self._entered))

    @property
    def share_their_work(self) -> bool:
        """Whether one line gives results in several processes of one rank. Any worker of a pool may take any task."""
        givers = {(each.site, self.rank_of(each.pid), each.pid) for each in self._seen.all(events.ValueRecorded)}
        return len(givers) > len({(site, rank) for site, rank, _ in givers})

    def unentered(self) -> list[str]:
        found = [each.name for each in self._seen.all(events.Unentered) if each.child not in self._entered]
        return list(dict.fromkeys([*self._seen.noted("python_program"), *found]))

    def listed(self) -> list[Process]:
        if all(map(self.is_script, self.working)):
            return []
        pids = sorted(self.working & self._entered.keys(), key=self.order_of)[:_MOST_LISTED]
        return [
            Process(
                key=self._entered[pid].key,
                name=self._entered[pid].name,
                used_gpu=pid in self.on_gpu,
                results=self._results[pid],
                calls=self._tallies[pid].calls if pid in self._tallies else 0,
                rank=self.rank_of(pid),
            )
            for pid in pids
        ]

    def first_failure(self, program_failed: bool) -> Failure | None:
        """Once one process dies, those that talk to it raise errors, often before its death is noticed."""
        failures = [each for each in self._failures() if program_failed or self._counts_by_itself(each)]
        raised = [each for each in failures if isinstance(each, events.Raised)]
        # A GPU error can also abort the interpreter as it shuts down.
        deaths = [
            each for each in failures if isinstance(each, events.Died) and each.child not in {e.pid for e in raised}
        ]
        # The partners of a rank that raised may abort in their turn.
        is_own = raised and raised[0].place and raised[0].pid in self.working and not _is_about_a_partner(raised[0])
        return raised[0] if raised and (is_own or not deaths) else next(iter(deaths), None)

    def _failures(self) -> Iterator[Failure]:
        killed = {each.child for each in self._seen.all(events.Killing)}
        ours = (events.Stopping, events.Cut)
        for event in itertools.takewhile(lambda each: not isinstance(each, ours), self._seen.events):
            if isinstance(event, events.Raised) and self._is_of_the_program(event.pid):
                yield event
            elif isinstance(event, events.Died) and event.child in self._entered:
                is_out_of_memory = event.signal == signals.KILL and event.child not in killed
                if event.signal in signals.FAULTS or is_out_of_memory:
                    yield event

    def _is_of_the_program(self, pid: int) -> bool:
        """Programs try things out in a child, such as an import, and go on without them."""
        goes_on = pid not in self.working and pid not in self._ranks and not self.is_script(pid)
        return not goes_on or not self._anything_worked_after(pid)

    def _anything_worked_after(self, pid: int) -> bool:
        later = itertools.dropwhile(lambda e: not (isinstance(e, events.Raised) and e.pid == pid), self._seen.events)
        return any(isinstance(each, events.ValueRecorded | events.GpuStarted) for each in later)

    def _counts_by_itself(self, failure: Failure) -> bool:
        """For a program that took no notice of it."""
        if isinstance(failure, events.Died):
            return failure.child in self.working
        return failure.pid in self.working and failure.error not in _PARTNER_GONE

    def _find_ranks(self) -> dict[int, int]:
        """A process with no rank of its own has that of the nearest one above it."""
        given = {pid: each.rank for pid, each in self._entered.items() if each.rank is not None}
        given.update({pid: each.rank for pid, each in self._seen.last_of_each(events.Ranked).items()})
        if len(set(given.values())) < 2:
            return {}
        by_key = {each.key: given[pid] for pid, each in self._entered.items() if pid in given}
        ranks = {}
        for pid, entered in self._entered.items():
            key = entered.key
            while key and key not in by_key:
                key = key.rpartition("/")[0]
            if key:
                ranks[pid] = by_key[key]
        return ranks


def _in_order(key: str) -> list[tuple[str, int]]:
    return [(name, int(number or 0)) for name, number in re.findall(r"(\D*)(\d{0,9})", key)]


def _is_about_a_partner(raised: events.Raised) -> bool:
    """By the errors of Python, torch.distributed and gloo."""
    pattern = r"Dist\w*Error|Connection (closed|reset) by peer|remote process exited|gloo/transport|worker .*killed"
    return raised.error in _PARTNER_GONE or bool(re.search(pattern, f"{raised.error}: {raised.message}"))
