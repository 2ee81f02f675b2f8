"""The backend that compiled a graph, and the ways to compile a graph again with less of it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Iterable

import torch
from torch.fx import Graph, GraphModule

from ..base.hooks import Function
from .graphs import copy_of, has_inner_graphs, input_names
from .settings import INDUCTOR_SETTINGS

# PyTorch's own backends, each with the stage that it adds to the one before.
STAGES = {"aot_eager": "aot_autograd", "aot_eager_decomp_partition": "decompositions", "inductor": "inductor"}
_GPU_GRAPHS = "triton.cudagraphs"


@dataclass(frozen=True)
class Backend:
    """`backend` is a name or a function, as torch.compile takes it."""

    backend: Any
    options: dict[str, Any] = field(default_factory=dict)
    dynamic: bool = False

    @classmethod
    def behind(cls, compiler: Any, dynamic: bool) -> Backend:
        """From the function that Dynamo calls."""
        while inner := getattr(compiler, "_torchdynamo_orig_backend", None) or getattr(
            compiler, "_torchdynamo_orig_callable", None
        ):
            compiler = inner
        if isinstance(compiler, torch._TorchCompileInductorWrapper):
            return cls("inductor", dict(compiler.config), dynamic)
        if not isinstance(compiler, torch._TorchCompileWrapper):
            return cls(compiler, {}, dynamic)
        is_named = compiler.compiler_name in torch._dynamo.list_backends(exclude_tags=())
        options = compiler.kwargs.get("options") or {}
        return cls(compiler.compiler_name if is_named else compiler.compiler_fn, options, dynamic)

    @property
    def name(self) -> str:
        if isinstance(self.backend, str):
            return self.backend
        return str(getattr(self.backend, "__name__", type(self.backend).__name__))

    def without_gpu_graphs(self) -> Backend:
        """A graph that is called once gains nothing from them, and they share their memory with the script's."""
        return replace(self, options={name: value for name, value in self.options.items() if name != _GPU_GRAPHS})

    def earlier_stages(self) -> list[Backend]:
        names = list(STAGES)
        earlier = names[: names.index(self.backend)] if self.backend in names else []
        return [Backend(name, {}, self.dynamic) for name in earlier]

    def settings_to_try(self) -> list[str]:
        """Those that this release has, and that neither have their value already nor are set in torch.compile."""
        if self.backend != "inductor":
            return []
        now = torch._inductor.config.get_config_copy()
        return [
            name for name, off in INDUCTOR_SETTINGS.items() if now.get(name, off) != off and name not in self.options
        ]

    def with_settings(self, names: Iterable[str]) -> Backend:
        return replace(self, options={**self.options, **{name: INDUCTOR_SETTINGS[name] for name in names}})

    def compile(self, graph: GraphModule) -> Function:
        """Dynamo keeps what it has compiled with a function's code, so each copy of a graph starts afresh."""
        compiled: Function = torch.compile(
            (_as_one_call(graph) if has_inner_graphs(graph) else copy_of(graph)).forward,
            backend=self.backend,
            options=dict(self.options) or None,
            dynamic=self.dynamic,
            fullgraph=True,
        )
        return compiled


def _as_one_call(module: GraphModule) -> GraphModule:
    """Dynamo cannot read its own form of a higher-order operator, but AOTAutograd can."""
    inner = copy_of(module)

    @torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
    def whole_graph(*inputs: Any) -> Any:
        return inner.forward(*inputs)

    graph = Graph()
    graph.output(graph.call_function(whole_graph, tuple(map(graph.placeholder, input_names(module)))))
    return GraphModule({}, graph)
