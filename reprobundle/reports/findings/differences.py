"""Sentences for the differences that are no defect."""

import math

from reprobundle.diagnosis.reasons.differences import (
    AssertionTooStrict,
    CompiledDraws,
    CompiledRounding,
    Hazard,
    Match,
    Nondeterminism,
    ProvedHazard,
    Rounding,
    SoundAlone,
    StreamRace,
    TokenDivergence,
    Unseeded,
    UnsetMemory,
)
from reprobundle.probe.base.operator_names import is_launch
from reprobundle.reports.experiments import describe_changes
from reprobundle.reports.findings.phrases import (
    Text,
    both,
    capitalised,
    describe_cure,
    describe_difference,
    describe_divergence,
    describe_gap,
    finite,
    name,
    on_each,
    text_of,
)
from reprobundle.text import count

_VARIES = "{operator} gives slightly different results each time on the GPU, all within rounding."
# The summary and the advice.
_HAZARDS = {
    Hazard.OPEN_CHOICE: (
        "The script depends on something that PyTorch does not define for {operator}: {detail}. Each device may "
        "answer in its own way.",
        "Change the script so that it does not depend on that answer.",
    ),
    Hazard.UNINITIALISED: (
        "The script reads memory from {operator} before writing it, and gets whatever was there.",
        "Use torch.zeros, or fill the tensor first.",
    ),
    Hazard.UNFINISHED_COPY: (
        "The script uses the memory of {detail} before the copy has finished.",
        "Call torch.cuda.synchronize() after the copy, or drop non_blocking=True.",
    ),
    Hazard.RANDOM_DRAWS: (
        "{operator} draws random numbers, and a GPU draws different numbers from a CPU, even from the same seed.",
        "Not a bug. To compare devices, turn sampling and dropout off, or draw on the CPU and move the values over.",
    ),
    Hazard.VARIES: (_VARIES, "Not a bug. For repeatable results, call torch.use_deterministic_algorithms(True)."),
    Hazard.VARIES_WITHOUT_REMEDY: (
        _VARIES,
        "Not a bug. That operator has no deterministic GPU kernel, so for repeatable results run it on the CPU.",
    ),
    Hazard.TF32: (
        "The GPU runs {operator} in TF32, a faster format that keeps 10 of float32's 23 mantissa bits.",
        "Not a bug. For full float32, set torch.backends.cudnn.allow_tf32 and torch.backends.cuda.matmul.allow_tf32 "
        "to False.",
    ),
    Hazard.BFLOAT16_FOR_FLOAT32: (
        "The script lets float32 operators use fewer bits, and the CPU runs {operator} in bfloat16.",
        'Not a bug. For full float32, call torch.set_float32_matmul_precision("highest").',
    ),
    Hazard.SIXTEEN_BITS: (
        "The script computes in a 16-bit type ({detail}), which keeps only 2 or 3 decimal digits. Each device rounds "
        "at different steps, so their results drift apart.",
        "Not a bug. Use float32 on both devices, or compare at the 16-bit type's tolerance.",
    ),
    Hazard.UNDERFLOW: (
        "The products in {operator} underflow: they are too small for float16, and each device loses other digits.",
        "Not a bug. Use loss scaling with torch.amp.GradScaler, or use bfloat16 or float32.",
    ),
    Hazard.ONE_PASS_VARIANCE: (
        "{operator} takes a variance as the mean square less the squared mean. That loses digits here, because the "
        "mean is far from zero.",
        "Centre its input first, or set torch.backends.cudnn.enabled to False.",
    ),
    Hazard.SHORT_ACCUMULATOR: (
        "{operator} adds its 8-bit products up in fewer bits than float32 has, as the GPU's matrix units do.",
        "Not a bug. Pass use_fast_accum=False, or compare with a tolerance.",
    ),
    Hazard.STATISTIC_OVERFLOWS: (
        "{operator} overflows on the way to a result that would fit, on one of the devices.",
        "Scale its input down first, or compute it in float64.",
    ),
}


@text_of.register
def _(reason: ProvedHazard) -> Text:
    (summary, advice), cure = _HAZARDS[reason.hazard], reason.cure
    if reason.hazard is Hazard.OPEN_CHOICE and reason.call.operator.startswith(("aten.topk.", "aten.sort.")):
        advice = "Use torch.sort(..., stable=True), which orders equal values in the same way on every device."
    if reason.hazard is Hazard.TF32 and is_launch(reason.call.operator):
        advice = 'Not a bug. For full float32, pass input_precision="ieee" to tl.dot, or set TRITON_F32_DEFAULT=ieee.'
    figures = finite(gap_without=cure.without.gap, gap_with=cure.remainder.gap)
    return Text(
        summary.format(operator=reason.operator, detail=reason.call.detail), advice, describe_cure(cure), figures
    )


@text_of.register
def _(reason: Rounding) -> Text:
    first, figures = reason.without.differences[0], finite(gap_without=reason.without.gap)
    if reason.divergence:
        divergence = describe_divergence(reason.divergence, reason.pair)
        example, figures = divergence.summary, {**figures, **divergence.figures}
    else:
        example = f"For example, {describe_difference(first, on_each(reason.pair))}."
        figures.update({"tolerance": first.tolerance} if first.tolerance and math.isfinite(first.gap) else {})
    return Text(
        f"{capitalised(both(reason.pair))} round the last bits differently, and the script magnifies that. {example}",
        "Not a bug. Compare with a tolerance, and avoid exact tests or truncation of computed floats.",
        f"With {describe_changes([reason.change])} on both, the results agree.",
        figures,
    )


@text_of.register
def _(reason: AssertionTooStrict) -> Text:
    return Text(
        f"The script's assertion fails on the {name(reason.setup)} alone, although the two devices' values there "
        f"differ only in their last bits, by a relative {reason.gap:.2g}.",
        "Not a bug. The expected values have rounding errors of their own, so widen the tolerance.",
        "With every operator correctly rounded, the devices give the same values, and both fail the assertion.",
        {"gap_without": reason.gap, "gap_with": 0.0},
    )


@text_of.register
def _(reason: Nondeterminism) -> Text:
    summary, advice = _HAZARDS[Hazard.VARIES_WITHOUT_REMEDY if reason.refused else Hazard.VARIES]
    outcome = "With deterministic algorithms, repeats are identical to the last bit."
    if reason.refused:
        outcome = f"Deterministic mode refuses {reason.refused}, which has no repeatable kernel."
    unplaced = f"The {name(reason.setup)} gives different results from one run to the next."
    return Text(
        summary.format(operator=reason.operator) if reason.call else unplaced,
        advice,
        f"Two runs on the {name(reason.setup)} have {describe_gap(reason.spread)}. {outcome}",
    )


@text_of.register
def _(reason: CompiledDraws) -> Text:
    if reason.in_attention:
        return Text(
            "Compiled code draws different random numbers from eager code, in attention's dropout too.",
            "Not a bug. To compare the two, turn dropout off.",
            "With no dropout in attention, and with eager mode's generator, they differ by no more than rounding.",
        )
    return Text(
        "Compiled code draws different random numbers from eager code.",
        "Not a bug. To compare the two, set torch._inductor.config.fallback_random = True.",
        "When the compiled code draws as eager code does, the results agree.",
    )


@text_of.register
def _(reason: CompiledRounding) -> Text:
    return Text(
        "Compiled code rounds differently from eager code, and the script magnifies that.",
        "Not a bug. Compare with a tolerance.",
        "Rounding the operators at random in eager mode moves the results about as far.",
    )


@text_of.register
def _(reason: Unseeded) -> Text:
    example = describe_difference(reason.difference, ("from the first seed", "from the second"))
    return Text(
        "The script draws random numbers and sets no seed for them, so its results change from run to run.",
        "Set a seed with torch.manual_seed. A CPU and a GPU still draw differently from one seed, so turn sampling "
        "and dropout off to compare them.",
        f"One seed gives the same results twice, and another seed changes them. For example, {example}.",
    )


@text_of.register
def _(reason: Match) -> Text:
    compared, gap = reason.comparison.compared, reason.comparison.gap
    return Text(
        f"{capitalised(both(reason.pair))} agree in every result that was compared.",
        "Nothing to fix. If you saw a difference, make the script print the tensor that differs.",
        f"The largest relative gap in {count(compared, 'result')} is {gap:.2g}.",
        {"compared": compared, "gap": gap},
    )


@text_of.register
def _(reason: SoundAlone) -> Text:
    summary = f"Nothing is wrong with the {name(reason.setup)}'s operators, and its results repeat."
    proof, wider = "Every operator call is right for its inputs, and two runs agree.", reason.against_float32
    if wider is None or wider.agree:
        advice = "Nothing to fix in PyTorch or the GPU. If the output is bad, say how with --expect or --check."
        return Text(summary, advice, proof + " So does a run in float32." * bool(wider))
    difference = describe_difference(wider.differences[0], ("in float32", "as written"))
    return Text(
        f"{summary} They depend on the script's 16-bit type, so another device may give other results.",
        "Not a bug. Use float32 to compare devices. If the output is bad, say how with --expect or --check.",
        f"{proof} On the same {name(reason.setup)}, {difference}.",
        finite(gap_without=wider.gap),
    )


@text_of.register
def _(reason: UnsetMemory) -> Text:
    summary, advice = _HAZARDS[Hazard.UNINITIALISED]
    return Text(summary.format(operator=reason.operator), advice, "With empty tensors zeroed, the results change.")


@text_of.register
def _(reason: StreamRace) -> Text:
    if reason.call.reason == "freed_early":
        race = f"a tensor that {reason.operator} uses on another stream is freed, and its memory is reused too early"
        advice = "Call tensor.record_stream(stream) after that use, or keep the tensor until the stream is done."
    else:
        race = f"{reason.operator} does not wait for another stream that uses the same tensor"
        advice = "Before that line, call torch.cuda.current_stream().wait_stream(other) with the other stream."
    difference = describe_difference(reason.difference, ("with blocking launches", "as written"))
    return Text(
        f"The script has a race between GPU streams: {race}.",
        advice,
        f"With {describe_changes([reason.cure])} each kernel waits for the one before, and two runs agree. "
        f"{capitalised(difference)}.",
    )


@text_of.register
def _(detail: TokenDivergence) -> Text:
    return describe_divergence(detail.divergence, detail.pair)
