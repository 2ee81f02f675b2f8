"""Whether torch.compile changes a script's results by more than rounding can."""

import math
from collections.abc import Iterator

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.base import Side
from reprobundle.bundle.model.runs import Change
from reprobundle.bundle.model.verdict import Finding
from reprobundle.diagnosis.compare import Comparison, Difference, compare, in_words
from reprobundle.diagnosis.failures import is_excused
from reprobundle.diagnosis.findings import at
from reprobundle.diagnosis.lab import Lab

EAGER = Change("eager")
# A compiled float is wrong if it is this many times further from eager than random rounding ever takes it.
_NOISE_FACTOR = 30
_JITTERS_FOR_FLOATS = 2
# A near tie flips in about half of the jittered runs, so 8 miss one with a chance of 1 in 256.
_JITTERS_FOR_CHOICES = 8


def examine_compiler(lab: Lab, side: Side, audit: Recording) -> Finding | None:
    """A `compiler` finding, an innocent cause of the gap between compiled and eager, or None if there is no gap."""
    compiled, eager = lab.run(side), lab.run(side, [EAGER])
    comparison = lab.compare(eager, compiled)
    if comparison.agree or not eager.finished or is_excused(compiled) or compiled.run.ending.kind == "timeout":
        return None
    place = at(comparison.differences[0].place)
    if compiled.finished and any(seen.device == side for seen in audit.observed("random")):
        comparison = lab.compare(eager, lab.run(side, [Change("eager_draws")]))
        if comparison.agree:
            return Finding(
                cause="rng",
                confirmed=True,
                summary="Compiled code takes other random draws than eager code does.",
                proof="With eager's draws inside the compiled code, the results agree.",
                advice="Not a bug. To compare the two, set torch._inductor.config.fallback_random = True.",
                **place,
            )
    wrong = _beyond_rounding(lab, side, eager, comparison)
    if wrong is None:
        return Finding(
            cause="rounding",
            confirmed=True,
            summary="Compiled code rounds differently from eager code, and the script magnifies that.",
            proof="Rounding eager's operators at random moves the results about as far.",
            advice="Not a bug. Compare with a tolerance.",
            **place,
        )
    return Finding(
        cause="compiler",
        confirmed=True,
        side=side,
        summary=f"torch.compile is wrong on the {side.upper()}. {in_words(wrong, ('in eager mode', 'when compiled'))}.",
        proof="With torch.compile off it is gone, and rounding eager's operators at random does not bring it about.",
        advice="Report it to PyTorch with this bundle. Until it is fixed, run without torch.compile.",
        figures={"gap": wrong.gap} if math.isfinite(wrong.gap) else {},
        **at(wrong.place),
    )


def _beyond_rounding(lab: Lab, side: Side, eager: Recording, comparison: Comparison) -> Difference | None:
    def jittered(runs: int) -> Iterator[Comparison]:
        return (compare(eager, lab.run(side, [Change("jitter", str(seed + 1))])) for seed in range(runs))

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
