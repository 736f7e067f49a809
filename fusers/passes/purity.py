"""Checks what the other passes rely on: no write, no alias, and each value made before its use."""

from dispatch.tools.graph import Graph


def check_purity(graph: Graph) -> Graph:
    known = set(graph.inputs)
    for node in graph.nodes:
        if node.op.schema.is_view or node.op.schema.is_mutable:
            raise ValueError(f"a graph must be pure, but {node.op.name} writes or makes a view")
        if any(var.constant is None and var not in known for var in node.operands):
            raise ValueError(f"{node.op.name} reads a value that nothing before it makes")
        if not known.isdisjoint(node.results):
            raise ValueError(f"{node.op.name} assigns a value a second time")
        known.update(node.results)
    if any(var.constant is None and var not in known for var in graph.outputs):
        raise ValueError("the graph returns a value that nothing makes")
    return graph
