"""Computes each repeated call once."""

from typing import Any

import numpy

from dispatch import Layout, Region
from dispatch.tools.graph import Graph, Node, Var


def _identity(arg: Any) -> Any:
    """Equal only for arguments that act alike, which 1, 1.0 and True, or 0.0 and -0.0, do not."""
    if type(arg) is tuple:
        return tuple(map(_identity, arg))
    if isinstance(arg, float | complex):
        return type(arg), numpy.array(arg).tobytes()
    return arg if type(arg) in (Var, Layout, Region) else (type(arg), repr(arg))


def merge_subexpressions(graph: Graph) -> Graph:
    names: dict[Var, Var] = {}
    seen: dict[Any, Node] = {}
    kept = []
    for node in graph.nodes:
        node = first = node.renamed(names)
        if not node.has_effects:
            layouts = tuple([var.layout for var in node.results])
            key = (node.op, node.fused, node.order, _identity(node.args), layouts)
            first = seen.setdefault(key, node)
        if first is node:
            kept.append(node)
        else:
            names.update(zip(node.results, first.results, strict=True))
    return graph.with_nodes(kept, names)
