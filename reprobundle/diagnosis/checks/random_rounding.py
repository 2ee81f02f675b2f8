"""Whether a difference is larger than rounding each operator at random can make it."""

import math
from collections.abc import Iterator

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.runs import Change
from reprobundle.diagnosis.comparing.results import Comparison, Difference, compare
from reprobundle.diagnosis.runs.setup import Setup

# A float is wrong if it is this many times further from eager than random rounding ever takes it.
_NOISE_FACTOR = 30
_JITTERS_FOR_FLOATS = 2
# A near tie flips in about half of the jittered runs, so 8 miss one with a chance of 1 in 256.
_JITTERS_FOR_CHOICES = 8


def beyond_rounding(setup: Setup, eager: Recording, comparison: Comparison) -> Difference | None:
    def jittered(runs: int) -> Iterator[Comparison]:
        return (compare(eager, setup.run(Change("jitter", str(seed + 1)))) for seed in range(runs))

    shaken = list(jittered(_JITTERS_FOR_FLOATS))
    for difference in comparison.differences:
        if not math.isfinite(difference.gap):
            # Once rounding flips a choice, everything after it may be anything.
            flips = any(not math.isfinite(each.gap) for each in jittered(_JITTERS_FOR_CHOICES))
            return None if flips else difference
        assert difference.key is not None
        noise = max(difference.tolerance, *(each.gaps.get(difference.key, math.inf) for each in shaken))
        if difference.gap > _NOISE_FACTOR * noise:
            return difference
    return None
