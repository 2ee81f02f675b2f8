"""Whether the GPU differs from itself, and why."""

import itertools
import re

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.runs import Change
from reprobundle.bundle.model.verdict import Finding
from reprobundle.diagnosis.candidates import USE_DETERMINISTIC_MODE, varying
from reprobundle.diagnosis.compare import Comparison, compare, gap_in_words
from reprobundle.diagnosis.findings import at, located
from reprobundle.diagnosis.lab import Lab

_REPEATS = 3
REFUSAL = re.compile(r"(\w+) does not have a deterministic implementation")
NO_REPEATABLE_KERNEL = "Not a bug. It has no deterministic GPU kernel: for repeatable results, run it on the CPU."


def spread_of_repeats(lab: Lab, first: Recording, audit: Recording) -> Comparison | None:
    """Two plain GPU runs that disagree, if any do."""
    if compare(first, audit).identical and not audit.observed("varies"):
        return None
    for repeat in range(1, _REPEATS + 1 if audit.observed("varies") else _REPEATS):
        lab.expect("gpu", repeat=repeat)
    runs = [first]
    for repeat in range(1, _REPEATS + 1):
        runs.append(lab.run("gpu", repeat=repeat))
        # The first run had the reporter's own folder, so a copy that differs from it alone proves nothing.
        if len(runs) > 2 and compare(runs[-2], runs[-1]).identical and not audit.observed("varies"):
            return None
        copies_vary = any(not compare(*pair).identical for pair in itertools.combinations(runs[1:], 2))
        for pair in itertools.combinations(runs, 2) if copies_vary else ():
            if not compare(*pair).agree:
                return lab.compare(*pair)
    return None


def nondeterminism(lab: Lab, audit: Recording, spread: Comparison) -> Finding | None:
    """The finding, if deterministic mode cures the spread or names the operator."""
    seen = next(iter(audit.observed("varies")), None)
    cure = [Change("deterministic")]
    # With no operator seen to vary, ask for a third run: a race can repeat itself by luck.
    others = range(1, 2 if seen else 3)
    for repeat in (0, *others):
        lab.expect("gpu", cure, repeat=repeat)
    first = lab.run("gpu", cure)
    refusal = REFUSAL.search(first.run.ending.message)
    start = f"Two GPU runs have {gap_in_words(spread)}."
    if refusal:
        stem = re.sub(r"_(out|cuda|kernel|gpu).*", "", refusal[1])
        seen = next((each for each in audit.observed("varies") if stem in each.operator), seen)
        proof = f"{start} Deterministic mode refuses {refusal[1]}, which has no repeatable kernel."
    else:
        if not all(lab.compare(first, lab.run("gpu", cure, repeat=repeat)).identical for repeat in others):
            return None
        if not seen and (audit.observed("uninitialised") or audit.observed("unsynchronised")):
            return None
        proof = f"{start} With deterministic algorithms, repeats are identical to the last bit."
    return Finding(
        cause="nondeterminism",
        confirmed=True,
        summary=varying(seen).summary if seen else "The GPU gives different results from one run to the next.",
        proof=proof,
        advice=NO_REPEATABLE_KERNEL if refusal else USE_DETERMINISTIC_MODE,
        **(located(seen) if seen else at(spread.differences[0].place)),
    )
