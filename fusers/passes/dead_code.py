"""Drops the nodes that no output needs, unless they could raise on a later call."""

from dispatch.tools.graph import Graph, Node, vars_in
from fusers.passes.batching import is_product
from fusers.passes.grouping import group


def value_dependent(graph: Graph) -> set[Node]:
    """The nodes that worked in the trace and yet may raise, or change shape, on other values,
    unless they fuse."""
    varying, found = set(graph.inputs), set()
    for node in graph.nodes:
        op = node.op
        if not node.has_effects and varying.isdisjoint(node.operands):
            continue
        varying.update(node.results)
        pairs = zip(op.schema.arguments, node.args, strict=True)
        indices = tuple([arg for argument, arg in pairs if argument.type == "Index"])
        is_safe = is_product(op) or (op.is_fusable and not op.pointwise)
        if node.has_effects or not (is_safe or (indices and varying.isdisjoint(vars_in(indices)))):
            found.add(node)
    return found


def _needed(graph: Graph, roots: set[Node]) -> list[Node]:
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.has_effects or node in roots or not needed.isdisjoint(node.results):
            needed.update(node.operands)
            kept.append(node)
    return kept[::-1]


def remove_dead_code(graph: Graph) -> Graph:
    kept = _needed(graph, set())
    if len(kept) < len(graph.nodes) and (suspects := value_dependent(graph).difference(kept)):
        work = group(graph)
        kept = _needed(graph, {node for node in suspects if not work[node]})
    return graph.with_nodes(kept)
