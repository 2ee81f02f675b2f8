"""Notice calls that make results differ although no kernel is wrong. This needs no reference."""

from __future__ import annotations

from typing import Any

from ..ops.calls import Arguments, filled_outputs
from ..ops.operators import Operator
from ..ops.rules.rule import Kind
from ..ops.tensors import HALF_TYPES, StorageNotes, dtype_name, fills_storage, is_plain, tensors_in
from .ledger import CallSite, Ledger


class Hazards:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._unwritten: StorageNotes[CallSite] = StorageNotes()

    def check(self, operator: Operator, call_site: CallSite, returned: Any) -> None:
        arguments = call_site.arguments
        outputs = filled_outputs(returned)
        if operator.rule.allocates:
            origin = CallSite(call_site.operator, call_site.device, call_site.context.copy, {})
            for tensor in outputs:
                self._unwritten.put(tensor, origin)
        if operator.kind is Kind.NO_COMPUTE:
            return
        if self._unwritten and self._unwritten.is_on_any(call_site.plain_tensors):
            self._check_reads(operator, arguments)
        if operator.is_random(arguments):
            self._ledger.note("random", call_site)
        for tensor in outputs:
            if tensor.dtype in HALF_TYPES:
                self._ledger.note("low_precision", call_site, dtype_name(tensor.dtype), reason="sixteen_bits")
                break
        if arguments.get("non_blocking") and call_site.device == "gpu":
            towards = "to" if outputs and not outputs[0].is_cuda else "from"
            self._ledger.note(
                "unsynchronised",
                call_site,
                f"a non-blocking copy {towards} the host",
                reason="to_host" if towards == "to" else None,
            )

    def on_written(self, tensors: list[Any]) -> None:
        """By a collective, whose schema does not say so."""
        for tensor in tensors:
            self._unwritten.drop(tensor)

    def _check_reads(self, operator: Operator, arguments: Arguments) -> None:
        for name, value in {} if operator.rule.reads_shape_only else arguments.items():
            for tensor in filter(is_plain, tensors_in(value)):
                origin = self._unwritten.get(tensor)
                if origin is None:
                    continue
                if name not in operator.write_only and not _is_ignored(name, arguments):
                    self._ledger.note("uninitialised", origin)
                    self._unwritten.drop(tensor)
                elif name in operator.write_only and fills_storage(tensor):
                    self._unwritten.drop(tensor)


def _is_ignored(name: str, arguments: Arguments) -> bool:
    return name == "self" and arguments.get("beta") == 0
