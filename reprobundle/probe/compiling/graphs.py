"""Copy, widen and cut the FX graphs that Dynamo hands to a backend."""

from __future__ import annotations

import operator
from typing import Any, Callable, Collection, Mapping

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_aggregate

_CASTS = ("float", "half", "bfloat16")
_KEPT_META = ("stack_trace", "nn_module_stack")
_COLLECTIVES = ("c10d", "_c10d_functional", "c10d_functional", "_c10d_functional_autograd", "_dtensor", "symm_mem")


def copy_of(module: GraphModule, change: Callable[[Node], None] | None = None) -> GraphModule:
    """With the graphs inside it. A backend may rewrite the graph that it is given."""
    graph = Graph()
    copies: dict[Node, Node] = {}
    for node in module.graph.nodes:
        copies[node] = _copy_node(graph, node, copies.__getitem__)
        if change:
            change(copies[node])
    return _module_for(graph, module, change)


def widened(module: GraphModule, on_cpu: bool) -> GraphModule:
    """For float64 inputs: every float that it names becomes float64."""

    def widen(value: Any) -> Any:
        if isinstance(value, torch.dtype) and value.is_floating_point and value.itemsize > 1:
            return torch.float64
        is_device = isinstance(value, torch.device) or (isinstance(value, str) and value.startswith("cuda"))
        return "cpu" if on_cpu and is_device else value

    def change(node: Node) -> None:
        if getattr(node.target, "__name__", "") != "_enter_autocast":  # which leaves float64 alone
            node.args, node.kwargs = map_aggregate(node.args, widen), map_aggregate(node.kwargs, widen)
        if node.op == "call_method" and node.target in _CASTS:
            node.target = "double"
        elif node.op == "call_method" and node.target == "cuda" and on_cpu:
            node.target, node.args, node.kwargs = "cpu", node.args[:1], {}

    return copy_of(module, change)


def why_not_repeatable(module: GraphModule) -> str | None:
    """What keeps the audit from running it again, on copies of its inputs."""
    for node in all_nodes(module):
        if node.op == "call_module" or (node.op == "get_attr" and isinstance(_held(node), torch.nn.Parameter)):
            return "it holds modules or parameters that are not among its inputs"
        if _namespace(node) in _COLLECTIVES or str(getattr(node.target, "__module__", "")).startswith(
            "torch.distributed"
        ):
            return "it communicates with other ranks"
    return None


def has_foreign_kernel(module: GraphModule) -> bool:
    """Such a kernel may take float64 for another dtype without a word."""
    return any(custom_operator(node) or "triton_kernel" in str(node.target) for node in all_nodes(module))


def has_inner_graphs(module: GraphModule) -> bool:
    return any(isinstance(each, GraphModule) for each in module.children())


def custom_operator(node: Node) -> str | None:
    """Its name as namespace::name, if the node calls one."""
    if _namespace(node) in ("", "aten", "prims", "higher_order"):
        return None
    return str(getattr(node.target, "overloadpacket", node.target)._qualified_op_name)


def all_nodes(module: GraphModule) -> list[Node]:
    return [node for each in module.modules() if isinstance(each, GraphModule) for node in each.graph.nodes]


def input_names(module: GraphModule) -> list[str]:
    return [node.name for node in module.graph.nodes if node.op == "placeholder"]


def cut(
    module: GraphModule, inside: set[Node], constants: Mapping[Node, Any], scopes: Collection[Node]
) -> tuple[GraphModule, list[Node]]:
    """The part that holds the nodes `inside`, and the nodes whose values it takes as inputs.

    It returns every value that the rest of the graph uses. `scopes` are the nodes that set a mode, such as autocast.
    """
    graph = Graph()
    ordered = [node for node in module.graph.nodes if node in inside or node in scopes]
    used = dict.fromkeys(each for node in ordered for each in node.all_input_nodes)
    outside = [node for node in used if not (node in inside or node in scopes or node in constants)]
    copies: dict[Node, Any] = dict(constants)
    inputs = [node for node in outside if node.op != "get_attr"]
    copies.update({node: graph.placeholder(node.name) for node in inputs})
    for node in (*(each for each in outside if each.op == "get_attr"), *ordered):
        copies[node] = _copy_node(graph, node, copies.__getitem__)
    needed = [node for node in ordered if node in inside and not inside.issuperset(node.users)]
    graph.output(tuple(copies[node] for node in needed))
    return _module_for(graph, module, None), inputs


def _copy_node(graph: Graph, node: Node, copy_of_input: Callable[[Node], Any]) -> Node:
    copy = graph.node_copy(node, copy_of_input)
    copy.type, copy.meta = None, {key: node.meta[key] for key in _KEPT_META if key in node.meta}
    if copy.op == "placeholder":
        copy.target = copy.name
    return copy


def _module_for(graph: Graph, original: GraphModule, change: Callable[[Node], None] | None) -> GraphModule:
    names = [node.target for node in graph.nodes if node.op in ("get_attr", "call_module")]
    held = {name: operator.attrgetter(name)(original) for name in names}
    return GraphModule(
        {name: copy_of(each, change) if isinstance(each, GraphModule) else each for name, each in held.items()}, graph
    )


def _held(node: Node) -> Any:
    return operator.attrgetter(str(node.target))(node.graph.owning_module)


def _namespace(node: Node) -> str:
    packet = getattr(node.target, "overloadpacket", node.target)
    return packet._qualified_op_name.partition("::")[0] if isinstance(packet, torch._ops.OpOverloadPacket) else ""
