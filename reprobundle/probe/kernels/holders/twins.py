"""Hold a module whose kernels have no CPU path against its twin: the module in the same place in the CPU's run.

The GPU's run keeps the module's inputs and outputs. The CPU's run is handed those, and runs the twin on them.
"""

from __future__ import annotations

import base64
import functools
import itertools
import os
from dataclasses import asdict, astuple, dataclass, field, replace
from typing import Any

import torch

from ...audit.call import Fault
from ...audit.judging.compare import errors
from ...base.hooks import instruments_off
from ...base.places import script_place
from ...ops.context import Context
from ...ops.tensors import dtype_name, is_inexact, raw_bytes
from ..context import KernelContext
from . import gradients
from .held import HeldCall, Pass, Work, describe_fault, name_of_culprit, site_named
from .judging import Given, Precision, judge, sample_of
from .schedule import Schedule
from .signs import UnseenWrites
from .snapshot import Snapshot, Tensors, is_readable, on_cpu, size_of
from .uses import Uses

# Up to the first figure every module is kept, and from there on only the first of each class. They go into the bundle.
_BYTES_FOR_ALL, _MOST_BYTES = 4_000_000, 16_000_000
_SAMPLE_OF_AN_OUTPUT, _SAMPLE_OF_A_WEIGHT, _MOST_OUTPUTS = 1 << 14, 64, 12
_ROOM = 1 << 28


@dataclass
class Kept:
    """One pass of a call, or a use of one of its outputs. `facts` are strings, numbers and lists of them."""

    facts: dict[str, Any]
    tensors: dict[str, Tensors] = field(default_factory=dict)


def _key_of(call: HeldCall) -> str:
    """What two runs of a script share: the line that calls the outermost module, and the path from there."""
    root = call.modules[-1]
    if not root.line:
        place = script_place() or {"file": "", "line": 0}
        root.line = f"{os.path.basename(place['file'])}:{place['line']}"
    return f"{root.line} {call.path} {torch.is_grad_enabled():d}"


def _summary(weight: torch.Tensor) -> Tensors:
    return {"samples": sample_of(weight, _SAMPLE_OF_A_WEIGHT), "totals": weight.to(torch.float64).abs().sum()}


class TwinRecorder:
    def __init__(self, context: KernelContext, writes: UnseenWrites, uses: Uses) -> None:
        self._context = context
        self._writes = writes
        self._uses = uses
        self._schedule = Schedule()
        self._seen: set[str] = set()
        self._kinds: set[Any] = set()
        self._order = itertools.count()
        self._used_bytes = 0

    def room_for(self, call: HeldCall) -> int | None:
        if not call.is_module or (key := _key_of(call)) in self._seen:
            return None
        self._seen.add(key)
        call.key = key
        is_wanted = self._used_bytes < _BYTES_FOR_ALL or call.kind not in self._kinds
        return self._schedule.room_for(call) if is_wanted else None

    def abandon(self, call: HeldCall) -> None:
        pass

    def finish(self, call: HeldCall, result: Any) -> None:
        work = call.whole_work()
        has_kernels = bool(work)
        if call.outer:
            call.outer.inner += [*call.inner, *[call.key] * (has_kernels and call.is_module)]
            if not call.is_module:
                call.outer.passed_up.add(work)
        if not (has_kernels and call.is_module):
            return
        self._schedule.holders.add(call.kind)
        snapshot = call.snapshot
        if snapshot is None or snapshot.has_hooks:
            return
        arguments = {name: each for name, each in call.inputs.items() if not name.startswith("self.")}
        if self._used_bytes + size_of(arguments) > _MOST_BYTES:
            return
        self._kinds.add(call.kind)
        tensors, after = snapshot.tensors(), call.tensors_after(result)
        weights = {name: _summary(each) for name, each in tensors.items() if name not in arguments}
        facts = {
            "key": call.key,
            "holder": call.name,
            "inner": sorted(set(call.inner)),
            "precision": list(astuple(call.precision)),
            "autocast": dtype_name(snapshot.autocast) if snapshot.autocast else "",
            "settings": [[name, value] for name, value in snapshot.settings.items()],
        }
        kept = Kept(facts, {"inputs": {name: tensors[name] for name in arguments}})
        for part in ("samples", "totals"):
            kept.tensors[part] = {name: summary[part] for name, summary in weights.items()}
        context = call.locate()
        results = {name: each for name, each in after.items() if name.startswith("result") and is_readable(each)}
        self._keep(kept, results, work, context)
        for name in kept.tensors["outputs"] if len(results) > 1 else ():
            use = Kept({"key": call.key, "holder": call.name, "used": name})
            self._uses.when_used(results[name], functools.partial(self._note, use, context))
        if snapshot.with_grad and gradients.CAN_FOLLOW:
            self._follow(call, after, work, context, snapshot.autocast is not None)

    def _follow(self, call: HeldCall, outputs: Tensors, work: Work, context: Context, has_autocast: bool) -> None:
        facts = {"key": call.key, "holder": call.name}

        def end(running: Pass, cotangents: Tensors | None, found: Tensors) -> None:
            if cotangents and found and self._used_bytes + size_of(cotangents) <= _MOST_BYTES:
                both = Work()
                both.add(work)
                both.add(running.work)
                self._keep(Kept(dict(facts), {"cotangents": cotangents}), found, both, context)

        backward = gradients.Backward(self._writes, lambda: Pass(next(self._writes.clock), 0), end)
        backward.attach(call.edges, outputs, call.first_node, has_autocast)

    def _keep(self, kept: Kept, outputs: Tensors, work: Work, context: Context) -> None:
        # The arguments' gradients come first, and those of the last layers before those of the first.
        chosen = sorted(outputs, key=lambda name: name.startswith("self."))[:_MOST_OUTPUTS]
        kept.tensors["outputs"] = {name: on_cpu(sample_of(outputs[name], _SAMPLE_OF_AN_OUTPUT)) for name in chosen}
        kept.facts.update(
            shapes=[[name, list(outputs[name].shape)] for name in chosen],
            culprit=name_of_culprit(work, kept.facts["holder"]),
            kernels=work.kernels,
            module=context["module"] or "",
        )
        self._used_bytes += sum(map(size_of, kept.tensors.values()))
        self._note(kept, context)

    def _note(self, kept: Kept, context: Context) -> None:
        order = kept.facts["order"] = next(self._order)
        site = site_named(kept.facts["holder"], context)
        self._context.ledger.note("no_cpu_path", site, f"record {order}", stored=_stored(kept, self._context))


class TwinJudge:
    """Reports the first pass that is wrong. Those after it were given its outputs, which no kernel need cope with."""

    def __init__(self, context: KernelContext) -> None:
        self._context = context
        self._passes: dict[str, list[Kept]] = {}
        with instruments_off:
            for kept in sorted(map(_loaded, context.plan.suspects), key=lambda kept: kept.facts["order"]):
                self._passes.setdefault(kept.facts["key"], []).append(kept)
        self._cleared: set[str] = set()
        self._wrong: list[tuple[Kept, Fault, str, Context]] = []
        context.log.at_exit(self._report)

    def room_for(self, call: HeldCall) -> int | None:
        call.key = _key_of(call) if self._passes else ""
        return _ROOM if call.key in self._passes else None

    def abandon(self, call: HeldCall) -> None:
        pass

    def finish(self, call: HeldCall, result: Any) -> None:
        passes = self._passes.pop(call.key, None)
        if passes and call.snapshot:
            self._judge(call, call.snapshot, passes)
        if passes and not self._passes:  # a worker may be ended without warning
            self._report()

    def _judge(self, call: HeldCall, snapshot: Snapshot, passes: list[Kept]) -> None:
        forward = passes[0]
        inputs = _inputs_for(snapshot, forward)
        if inputs is None:
            return
        snapshot.autocast = getattr(torch, forward.facts["autocast"]) if forward.facts["autocast"] else None
        used = {kept.facts["used"] for kept in passes if "used" in kept.facts}
        for kept in (each for each in passes if "used" not in each.facts):
            if any(earlier.facts["order"] < kept.facts["order"] for earlier, *_ in self._wrong):
                return
            given = {name: Given(tuple(shape), kept.tensors["outputs"][name]) for name, shape in kept.facts["shapes"]}
            cotangents = kept.tensors.get("cotangents")
            if cotangents:
                given = {name: each for name, each in given.items() if name in snapshot.differentiable}
            elif len(given) > 1:
                given = {name: each for name, each in given.items() if name in used}
            if not given:
                continue
            outcome = judge(snapshot, given, cotangents, Precision(*forward.facts["precision"]), inputs)
            if outcome.faults and not outcome.faults[0].marginal:
                # A module inside it that was not compared may be the one at fault.
                name = kept.facts["culprit" if self._cleared.issuperset(forward.facts["inner"]) else "holder"]
                self._wrong.append((kept, outcome.faults[0], name, {**call.locate(), "module": kept.facts["module"]}))
                return
            if outcome.kind not in ("right", "wrong"):
                return
        self._cleared.add(call.key)

    def _report(self) -> None:
        for kept, fault, name, context in sorted(self._wrong, key=lambda each: each[0].facts["order"])[:1]:
            detail = describe_fault(name, kept.facts["kernels"], fault.output if "cotangents" in kept.tensors else None)
            fault = replace(fault, against="cpu_run")
            self._context.ledger.note("wrong", site_named(name, context), detail, fault=asdict(fault))
        self._wrong.clear()


def _inputs_for(snapshot: Snapshot, kept: Kept) -> Tensors | None:
    """The GPU's arguments and the twin's own weights, if the two calls are alike in all else."""
    own, arguments = snapshot.tensors(), kept.tensors.get("inputs", {})
    if any(snapshot.settings.get(name, value) != value for name, value in kept.facts["settings"]):
        return None
    shapes = {name: each.shape for name, each in own.items() if not name.startswith("self.")}
    if shapes != {name: each.shape for name, each in arguments.items()}:
        return None
    inputs = dict(arguments)
    for name in own.keys() - shapes.keys():
        if name not in kept.tensors.get("samples", {}):
            return None
        theirs = {part: kept.tensors[part][name] for part in ("samples", "totals")}
        dtype = theirs["samples"].dtype
        inputs[name] = own[name].to(dtype)
        tolerance = 2 * torch.finfo(dtype).eps if is_inexact(dtype) else 0
        for part, ours in _summary(inputs[name]).items():
            allowed = (tolerance + 1e-12) * theirs[part].to(torch.float64).abs().nan_to_num()
            if ours.shape != theirs[part].shape or bool((errors(ours, theirs[part].to(torch.float64)) > allowed).any()):
                return None
    return inputs


def _stored(kept: Kept, context: KernelContext) -> dict[str, Any]:
    """In the form of a call's evidence, with the facts as its arguments and the tensors as its outputs."""
    spans: list[tuple[int, int]] = []

    def encode(value: Any) -> dict[str, Any]:
        if isinstance(value, torch.Tensor):
            dense = value.contiguous()
            spans.append(context.log.store(raw_bytes(dense)))
            layout = {"shape": dense.shape, "strides": dense.stride(), "offset": 0}
            return {"tensor": {"storage": str(len(spans) - 1), "dtype": dtype_name(dense.dtype), **layout}}
        if isinstance(value, list):
            return {"items": [encode(item) for item in value]}
        return {"number": repr(value)} if isinstance(value, float) else {"plain": value}

    tensors = {f"{group} {name}": each for group, named in kept.tensors.items() for name, each in named.items()}
    return {
        "arguments": {name: encode(value) for name, value in kept.facts.items()},
        "outputs": {name: encode(value) for name, value in tensors.items()},
        "sliced": False,
        "relaxed": False,
        "architecture": "gpu",
        "storages": spans,
    }


def _loaded(handed: dict[str, Any]) -> Kept:
    def decode(value: dict[str, Any]) -> Any:
        if "tensor" in value:
            view = value["tensor"]
            data = bytearray(base64.b64decode(handed["storages"][view["storage"]]))
            dtype = getattr(torch, view["dtype"])
            return (torch.frombuffer(data, dtype=dtype).clone() if data else torch.empty(0, dtype=dtype)).view(
                view["shape"]
            )
        if "items" in value:
            return [decode(item) for item in value["items"]]
        return float(value["number"]) if "number" in value else value.get("plain")

    kept = Kept({name: decode(value) for name, value in handed["evidence"]["arguments"].items()})
    for label, value in handed["evidence"]["outputs"].items():
        group, _, name = label.partition(" ")
        kept.tensors.setdefault(group, {})[name] = decode(value)
    return kept
