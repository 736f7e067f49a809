"""Drops calls that give back an earlier value, bit for bit.

`x * 0`, `x + 0.0` and `x - x` stay: infinities, NaNs and negative zero tell them apart.
"""

from collections.abc import Callable
from typing import Any

from dispatch.operators import ROLES
from dispatch.tools.graph import Graph, Node, Var
from fusers.passes.matching import schema_of

Makers = dict[Var, Node]


def _first(node: Node, makers: Makers) -> Any:
    return node.args[0]


def _neutral(number: int, kinds: str, commutes: bool) -> Callable[[Node, Makers], Any]:
    def rule(node: Node, makers: Makers) -> Any:
        for x, y in (node.args, node.args[::-1])[: 1 + commutes]:
            # The text tells 0.0 from -0.0.
            if repr(y) in (f"{number}", f"{number}.0") and x.layout.dtype.kind in kinds:
                return x
        return None

    return rule


def _undoes_itself(node: Node, makers: Makers) -> Any:
    inner = makers.get(node.args[0])
    return inner.args[0] if inner and inner.op is node.op else None


def _read(node: Node, makers: Makers) -> Any:
    base, region = node.args
    write = makers.get(base)
    if write and write.op is ROLES.scatter and write.args[1] == region:
        return write.args[2]
    return base if region.is_whole() else None


def _write(node: Node, makers: Makers) -> Any:
    base, region, source = node.args
    read = makers.get(source)
    if read and read.op is ROLES.view_copy and read.args == (base, region):
        return base
    return source if region.is_whole() else None


RULES: dict[str, Callable[[Node, Makers], Any]] = {
    "ops::add(Tensor x, Tensor y) -> Tensor": _neutral(0, "iu", True),
    "ops::subtract(Tensor x, Tensor y) -> Tensor": _neutral(0, "iuf", False),
    "ops::multiply(Tensor x, Tensor y) -> Tensor": _neutral(1, "iuf", True),
    "ops::divide(Tensor x, Tensor y) -> Tensor": _neutral(1, "f", False),
    "ops::positive(Tensor x) -> Tensor": _first,
    "ops::convert(Tensor x, Layout layout) -> Tensor": _first,
    "ops::negative(Tensor x) -> Tensor": _undoes_itself,
    "ops::invert(Tensor x) -> Tensor": _undoes_itself,
    "ops::conjugate(Tensor x) -> Tensor": _undoes_itself,
    "ops::as_strided_copy(Tensor base, Region region) -> Tensor": _read,
    "ops::as_strided_scatter(Tensor base, Region region, Tensor source) -> Tensor": _write,
}


def simplify(graph: Graph) -> Graph:
    # A kernel may round differently on other strides, so these values must be stored as they were.
    pinned = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node.op is ROLES.view_copy and node.results[0] not in pinned:
            continue
        if not (node.op.pointwise and node.fused) or node.has_effects:
            pinned.update(node.operands)
    names: dict[Var, Var] = {}
    makers: Makers = {}
    kept = []

    def is_dense(var: Var) -> bool:
        return var in makers and makers[var].op is not ROLES.view_copy

    for node in graph.nodes:
        node = node.renamed(names)
        rule = None if node.has_effects else RULES.get(schema_of(node.op))
        same = rule(node, makers) if rule else None
        if isinstance(same, Var) and same.layout == (result := node.results[0]).layout:
            stays_dense = is_dense(same) and (
                node.op is not ROLES.view_copy or node.args[1].view.dense
            )
            if stays_dense or result not in pinned:
                names[result] = same
                continue
        kept.append(node)
        makers.update(dict.fromkeys(() if node.has_effects else node.results, node))
    return graph.with_nodes(kept, names)
