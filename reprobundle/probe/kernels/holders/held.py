"""A running call of a module or an autograd Function, and the kernels outside ATen that it holds."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from ...base.places import script_place
from ...ops.context import Context
from ...recording.ledger import CallSite, computed_once
from .gradients import Edges
from .judging import Precision, rounding_of
from .snapshot import Snapshot, Tensors
from .structure import named_tensors


@dataclass
class Work:
    """Kernels that no CPU path has been held against yet."""

    # By the kernel's name, and by why the launch itself could not be judged, if it could not.
    launches: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    has_extension: bool = False
    # The innermost holders of it all, by name.
    holders: dict[str, Context] = field(default_factory=dict)
    extensions: Counter[str] = field(default_factory=Counter)  # calls of those holders that ran one
    obstacle: str = ""  # why the innermost was not judged
    has_left_a_module: bool = False

    def __bool__(self) -> bool:
        return bool(self.launches) or self.has_extension

    @property
    def kernels(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.launches))

    def add(self, other: Work) -> None:
        self.launches.update(other.launches)
        self.extensions.update(other.extensions)
        self.has_extension |= other.has_extension
        self.has_left_a_module |= other.has_left_a_module
        self.holders = {**other.holders, **self.holders}
        self.obstacle = self.obstacle or other.obstacle


@dataclass(eq=False)
class Pass:
    """The forward or the backward pass of one call. `started` is by the clock of `UnseenWrites`."""

    started: int
    faults_before: int
    work: Work = field(default_factory=Work)
    pointed_at: list[torch.Tensor] = field(default_factory=list)
    place: Any = None  # the script's line at its first kernel


@dataclass(eq=False)
class HeldCall:
    holder: Any  # a module, or the class of a Function
    args: Any
    kwargs: Any
    outer: HeldCall | None
    forward: Pass
    passed_up: Work = field(default_factory=Work)  # by the calls inside it
    snapshot: Snapshot | None = None
    obstacle: str = ""  # why it has no snapshot
    inputs: Tensors = field(default_factory=dict)
    edges: Edges = field(default_factory=dict)
    first_node: int = 0
    dtypes: set[torch.dtype] = field(default_factory=set)  # of what operators gave while it ran
    exact_products: int = 0  # of matrices, by operators that may not use TF32
    # For twins: what pairs it with a call of another run, the keys of the holders within it, and the script's line.
    key: str = ""
    inner: list[str] = field(default_factory=list)
    line: str = ""
    _paths: dict[int, str] | None = None

    @property
    def is_module(self) -> bool:
        return isinstance(self.holder, torch.nn.Module)

    @property
    def precision(self) -> Precision:
        return Precision(rounding_of(self.dtypes), self.exact_products)

    @property
    def parts(self) -> dict[str, Any]:
        return {"self": self.holder, "args": self.args, "kwargs": self.kwargs}

    @computed_once
    def kind(self) -> Any:
        """Calls of one kind run the same code. Libraries also patch single modules."""
        if not self.is_module:
            return self.holder
        patch = vars(self.holder).get("forward")
        patch = getattr(patch, "__func__", None) or getattr(patch, "func", patch)
        return type(self.holder), getattr(patch, "__code__", None), vars(self.holder).get("training")

    @property
    def name(self) -> str:
        prefix, kind = ("module", type(self.holder)) if self.is_module else ("function", self.holder)
        return prefix + "." + re.sub(r"\W", "_", kind.__name__, flags=re.ASCII)

    @property
    def modules(self) -> list[HeldCall]:
        """The running calls of modules, from this one outwards."""
        found, call = [], self if self.is_module else self.outer
        while call:
            found += [call] * call.is_module
            call = call.outer
        return found

    @property
    def path(self) -> str:
        """Of the nearest module, within the outermost."""
        inner, root = self.modules[0], self.modules[-1]
        if root._paths is None:
            root._paths = {id(module): name for name, module in root.holder.named_modules()}
        return root._paths.get(id(inner.holder), type(inner.holder).__name__)

    def locate(self) -> Context:
        module = None
        if self.modules:
            inner, root = type(self.modules[0].holder).__name__, type(self.modules[-1].holder).__name__
            module = f"{root}.{self.path} ({inner})" if self.path not in ("", inner) else inner
        return {"place": self.forward.place or script_place(), "module": module}

    def whole_work(self) -> Work:
        """Its own and what was passed up."""
        own, work = self.forward.work, Work()
        if own:
            own.holders = {self.name: self.locate()}
            own.extensions = Counter([self.name] * own.has_extension)
        work.add(own)
        work.add(self.passed_up)
        return work

    def tensors_after(self, result: Any) -> Tensors:
        return named_tensors({"result": result, **self.parts})


class Examiner(Protocol):
    def room_for(self, call: HeldCall) -> int | None:
        """How many bytes a snapshot may copy before this call, or None if it needs no snapshot."""

    def finish(self, call: HeldCall, result: Any) -> None: ...

    def abandon(self, call: HeldCall) -> None:
        """It raised, or its examination did."""


def name_of_culprit(work: Work, holder: str) -> str:
    """The one kernel, or else the one innermost holder, or else the holder that was judged."""
    if len(work.kernels) == 1 and not work.has_extension:
        return work.kernels[0]
    return next(iter(work.holders)) if len(work.holders) == 1 else holder


def site_named(name: str, context: Context, inputs: Tensors | None = None) -> CallSite:
    return CallSite(name, "gpu", context.copy, inputs or {})


def describe_fault(name: str, kernels: list[str], gradient_of: str | None) -> str:
    """To follow "The kernel is" or "The module is"."""
    clauses = [f"wrong in the gradient of {gradient_of}"] if gradient_of else []
    if kernels and kernels != [name]:
        clauses.append("what launches " + ", ".join(kernel.partition(".")[2] for kernel in kernels[:6]))
    return ", and is ".join(clauses)
