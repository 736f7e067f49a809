"""Drops the nodes that no output needs."""

from dispatch.graph import Graph


def remove_dead_code(graph: Graph) -> Graph:
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.has_effects or not needed.isdisjoint(node.results):
            needed.update(node.operands)
            kept.append(node)
    return graph.with_nodes(reversed(kept))
