"""Drops the nodes that no output needs, unless they could raise on a later call."""

from dispatch.storage import allocate, get_device
from dispatch.tensor import wrap
from dispatch.tools.graph import Graph, Node, substituted, vars_in
from fusers.passes.batching import is_product


def is_total(node: Node) -> bool:
    """Whether it gives a result of one shape for all values of its operands."""
    op = node.op
    if not op.pointwise:
        return op.is_fusable or is_product(op)
    # A form depends on dtypes alone, so tensors with no memory can stand for the operands.
    blanks = substituted(node.args, lambda var: wrap(allocate(get_device("meta"), var.layout)))
    return op.pointwise.form(blanks).deferrable


def value_dependent(graph: Graph) -> set[Node]:
    """The nodes that worked in the trace and yet may raise, or change shape, on another call."""
    varying, found = set(graph.inputs), set()
    for node in graph.nodes:
        op = node.op
        is_varying = not varying.isdisjoint(node.operands)
        if is_varying or node.has_effects:
            varying.update(node.results)
        if node.is_users:
            found.add(node)
        elif is_varying and not is_total(node):
            pairs = zip(op.schema.arguments, node.args, strict=True)
            indices = tuple([arg for argument, arg in pairs if argument.type == "Index"])
            if not indices or not varying.isdisjoint(vars_in(indices)):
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
    if len(kept) < len(graph.nodes):
        kept = _needed(graph, value_dependent(graph))
    return graph.with_nodes(kept)
