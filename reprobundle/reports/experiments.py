"""Experiments and endings, in words."""

from collections.abc import Iterable

from msgspec.structs import replace

from reprobundle.bundle.model.runs import Change, Ending, Experiment, Instrument
from reprobundle.probe.base.plan import ChangeKind
from reprobundle.probe.base.switches import WORKAROUNDS
from reprobundle.probe.compiling.settings import LINES
from reprobundle.text import count

_CHANGES: dict[ChangeKind, str] = {
    "same_draws": "the same random draws",
    "eager_draws": "eager random draws",
    "deterministic": "deterministic algorithms",
    "no_tf32": "TF32 off",
    "float32": "float32 for 16-bit types",
    "float64": "float64 throughout",
    "exact_rounding": "every operator correctly rounded",
    "jitter": "random rounding {}",
    "eager": "torch.compile off",
    "zero_empty": "empty tensors zeroed",
    "synchronise": "blocking copies",
    "on_cpu": "{} on the CPU",
    "replace": "{} replaced by its reference",
    "switch": "{}",
    "claim_gpu": "torch.cuda.is_available() returning True",
    "no_dropout": "no fused dropout",
    "unscreened": "every call judged on the CPU",
    "variable": "{}",
    "argument": "{}",
    "drop_argument": "{} left out",
    "only_step": "step {} alone",
    "compiler_setting": "{}",
    "no_graphs": "graphed calls made one by one",
}
_LISTED_CHANGES = 5
_INSTRUMENTS: dict[Instrument, str] = {
    "none": "run",
    "trace": "trace",
    "audit": "audit",
    "nonfinite": "search for NaN",
    "watch": "watch for NaN",
    "modules": "record of modules",
    "twins": "comparison of modules that hold kernels",
    "compiled": "audit of compiled graphs",
}


def describe_changes(changes: Iterable[Change]) -> str:
    def words(change: Change) -> str:
        if change.kind == "compiler_setting" and change.target in LINES:
            return _without_imports(LINES[change.target])
        workaround = WORKAROUNDS.get(change.target) if change.kind == "switch" else None
        if change == Change("no_graphs", "python"):
            return "graphed code run afresh"
        return _CHANGES[change.kind].format(_without_imports(workaround.paste) if workaround else change.target)

    *others, last = [words(change) for change in changes] or [""]
    return f"{', '.join(others)} and {last}" if others else last


def _without_imports(line: str) -> str:
    return " and ".join(statement for statement in line.split("; ") if not statement.startswith("import "))


def describe_experiment(experiment: Experiment) -> str:
    words = f"{experiment.device.upper()} {_INSTRUMENTS[experiment.instrument]}"
    if experiment.repeat:
        words += f" {experiment.repeat + 1}"
    if experiment.seed_offset:
        words += f" from seed + {experiment.seed_offset}"
    if len(experiment.changes) > _LISTED_CHANGES:
        return f"{words} with {describe_changes(experiment.changes[:1])} and {len(experiment.changes) - 1} more changes"
    return f"{words} with {describe_changes(experiment.changes)}" if experiment.changes else words


def describe_ending(ending: Ending) -> str:
    """A verb phrase: "the GPU run ..."."""
    if ending.request is not None:
        when = f"in request {ending.request}" if ending.request else "before it is ready for requests"
        return f"{describe_ending(replace(ending, request=None))} {when}"
    first_line = ending.message.strip().partition("\n")[0]
    headline = first_line if len(first_line) <= 200 else f"{first_line[:200]}…"
    where = "" if ending.rank is None else f" on rank {ending.rank}"
    return {
        "finished": f"finishes its {count(ending.steps, 'optimizer step')}" if ending.steps else "finishes",
        "exit": f"exits with status {ending.error}{where}",
        "exception": f"raises {ending.error}{where}" + (f" ({headline})" if headline else ""),
        "signal": f"is killed by {ending.error}{where}",
        "timeout": "does not end within the time limit",
        "interrupted": "is interrupted",
        "deadlock": "comes to a standstill",
    }[ending.kind]
