"""Describe an operator, from its schema and its rule."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import torch

from .rules import rule_for
from .rules.rule import Kind, OperatorRule

# A backward pass reads these and may then overwrite them, although its schema does not say so.
RESERVES = ("reserve", "reserveSpace", "workspace")
SCRATCH_ARGUMENTS = ("noise", "weight_buf", *RESERVES)
MASK_ARGUMENTS = ("attn_bias", "attn_mask")


@dataclass(frozen=True)
class Operator:
    """`name` is the bare one that its rule is listed under: `add` for aten.add_.Tensor and aten._foreach_add.List."""

    overload: Any
    full_name: str
    name: str
    kind: Kind
    rule: OperatorRule
    parameters: tuple[Any, ...]
    written: tuple[str, ...]
    write_only: tuple[str, ...]
    draws: bool

    @functools.cached_property
    def _defaults(self) -> dict[str, Any]:
        """Each question to a schema is a call into C++."""
        return {p.name: p.default_value for p in self.parameters}

    @functools.cached_property
    def _names(self) -> tuple[list[str], list[str]]:
        """Of the positional parameters, and of the others."""
        return [p.name for p in self.parameters if not p.kwarg_only], [p.name for p in self.parameters if p.kwarg_only]

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        arguments = self._defaults.copy()
        arguments.update(zip(self._defaults, args))
        if kwargs:
            arguments.update({name: value for name, value in kwargs.items() if name in arguments})
        return arguments

    def invoke(self, arguments: dict[str, Any], function: Any = None) -> Any:
        """Call it, or another function with its signature."""
        positional, others = self._names
        named = {name: arguments[name] for name in others if arguments.get(name) is not None}
        return (function or self.overload)(*[arguments[name] for name in positional], **named)

    def is_random(self, arguments: dict[str, Any]) -> bool:
        """Tags say that attention and RNNs are always random. They are only with dropout on."""
        if arguments.get("train", arguments.get("training")) is False:
            return False
        return self.draws or bool(arguments.get("dropout_p") or arguments.get("dropout"))


@functools.lru_cache(maxsize=None)
def describe(overload: Any) -> Operator:
    schema = overload._schema
    namespace, _, written_name = schema.name.partition("::")
    name = written_name.strip("_") if written_name.startswith("__") else written_name.rstrip("_")
    name = name[len("_foreach_") :] if name.startswith("_foreach_") else name
    full_name = f"{namespace}.{written_name}.{schema.overload_name or 'default'}"
    rule = rule_for(name, full_name)
    parameters = tuple(schema.arguments)
    outs = [p.name for p in parameters if p.alias_info and p.alias_info.is_write and p.kwarg_only]
    written = [p.name for p in parameters if p.alias_info and p.alias_info.is_write]
    if outs and not rule.fills_out:
        rule = replace(rule, reference=None)  # written references return their results, and fill no `out`
    if rule.keeps_statistics:
        # Batch norm's schemas do not admit that it updates these.
        written += [p.name for p in parameters if p.name.startswith("running_") and p.name not in written]
    return Operator(
        overload=overload,
        full_name=full_name,
        name=name,
        kind=_classify(overload, namespace, name, rule, bool(written)),
        rule=rule,
        parameters=parameters,
        written=tuple(written),
        write_only=(*outs, *(["self"] if written and rule.overwrites_self else [])),
        draws=rule.draws or any(p.name == "generator" for p in parameters),
    )


def _classify(overload: Any, namespace: str, name: str, rule: OperatorRule, writes: bool) -> Kind:
    returns = overload._schema.returns
    if namespace not in ("aten", "prims"):
        has_tensors = any("Tensor" in str(each.type) for each in (*overload._schema.arguments, *returns))
        return Kind.CUSTOM if has_tensors and namespace not in ("prim", "profiler") else Kind.NO_COMPUTE
    is_view = any(result.alias_info and not result.alias_info.is_write for result in returns)
    if is_view or not (writes or any("Tensor" in str(result.type) for result in returns)):
        return Kind.NO_COMPUTE
    return rule.kind or (Kind.ELEMENTWISE if _is_pointwise(name) else Kind.GENERAL)


def _is_pointwise(name: str) -> bool:
    if not hasattr(torch.Tag, "pointwise"):  # torch 1.13
        return name == "logit" or (name != "norm" and hasattr(torch, f"_foreach_{name}"))
    packet = getattr(torch.ops.aten, name, None)
    return packet is not None and any(torch.Tag.pointwise in getattr(packet, each).tags for each in packet.overloads())
