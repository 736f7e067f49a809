"""A slope that gives the factors of a matrix no gradient at all.

    (v * log(w) @ v.T)[0, 1]        at diag(1, 1, 2), its slope is 1

The zeros of `log(w)` stop the gradient of the tied vectors, and that of `w` is only a diagonal. So
where vectors meet a function of the values, backward takes the gradient that was stopped back to
the vectors, and raises if it would have mixed tied ones.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

from dispatch.autograd import engine, no_grad
from dispatch.autograd.node import Edge, Node, cut
from dispatch.autograd.readers import Detour, on_the_way
from dispatch.operators import ROLES
from ops._core.base import Tensor
from ops._core.library import define
from ops._elementwise import select_where
from ops._matrices import ties
from ops._matrices.lapack import adjoint, refusing
from ops._matrices.products import on_host, product

_hides_slope = define(
    "hides_slope(Tensor values, Tensor vectors, Tensor stopped, bool is_singular) -> Tensor",
    kernel=on_host(ties.hides_slope),
    signature="(k),(m,j),(m,j)->()",
    meta=lambda values, vectors, stopped, is_singular: (values.shape[:-1], bool),
)


def _origin(mark: Node) -> tuple[int, str, tuple[Tensor, ...]]:
    """Which factor a `mark` gives, from what kind of matrix, and all the factors: see eigen.py."""
    return mark.saved_at(2), mark.saved_at(4), mark.saved_at(3)


def _is_hidden(edge: Edge, stopped: Tensor, marks: set[Node]) -> Any:
    nodes = engine.reachable([edge], min(mark.sequence for mark in marks) + 1)
    found = []
    reached: dict[Node, list[Any]] = engine.run(nodes, [edge], [stopped], marks, True, marks)
    for mark, (grad,) in reached.items():
        place, kind, factors = _origin(mark)
        pair = map(adjoint, (factors[2], grad)) if place == 2 else (factors[1], grad)
        # For a general matrix, `general_ties` refuses all that could be hidden.
        if kind != "general":
            found.append(_hides_slope(factors[0], *pair, kind == "singular").any())
    return functools.reduce(operator.or_, found) if found else None


def _across(edge: Edge, given: Tensor, marks: set[Node]) -> Any:
    """For the long vectors in `u @ (s[:, None] * vh)`, the gradient that `u * s` would get."""
    place, kind, factors = _origin(next(iter(marks)))
    if kind != "singular" or len(marks) > 1:
        return None
    u, vh = factors[1:]
    rows, columns = u.shape[-2], vh.shape[-1]
    if given.shape != (*u.shape[:-1], columns) or edge.position != place - 1:
        return None
    if place == 1:
        return given @ adjoint(vh) if rows > columns else None
    return adjoint(u) @ given if rows < columns else None


def _apply(
    way: Detour,
    sources: dict[Edge, set[Node]],
    is_mixed: bool,
    gradients: list[Any],
    edges: list[Edge],
) -> list[Any]:
    whole = cut(gradients[0])
    results = list(way.apply(gradients, edges))
    for place, (edge, own) in enumerate(zip(edges, results, strict=True)):
        if edge not in sources or not isinstance(own, Tensor):
            continue
        with no_grad():
            given = _across(edge, whole, sources[edge]) if is_mixed else whole
            if given is None or given.shape != own.shape:
                continue
            is_hidden = _is_hidden(edge, select_where(own == 0, given, 0), sources[edge])
        if is_hidden is not None:
            results[place] = refusing(own, is_hidden, ties.LOST, 0)
    return results


def _only_rearranges(node: Node) -> bool:
    if (op := node.op) is None or not op.trusted or node.hooks:
        return False
    return bool(op.pointwise) or op in (ROLES.view_copy, ROLES.convert, ROLES.concatenate, product)


def reroute(nodes: list[Node], targets: set[Node] | None, detours: dict[Node, Detour]) -> None:
    """Watch each product of vectors and a function of values."""
    of_values: set[Node] = set()
    of_vectors: set[Node] = set()
    # For what is made of vectors alone, their marks.
    marks: dict[Node, set[Node]] = {}
    for node in on_the_way(nodes, targets):
        if node.op is not None and node.op.name == "ops::mark":
            # The values are the first factor.
            if node.saved_at(2):
                marks[node] = {node}
            (of_vectors if node in marks else of_values).add(node)
            continue
        inputs = [edge.node for edge in node.edges]
        for kind in (of_values, of_vectors):
            if not kind.isdisjoint(inputs):
                kind.add(node)
        sources = {edge: marks[edge.node] for edge in node.edges if edge.node in marks}
        if not sources or not _only_rearranges(node):
            continue
        if len(sources) == len(inputs):
            marks[node] = set().union(*sources.values())
        elif not of_values.isdisjoint(inputs):
            is_mixed = all(each in of_vectors for each in inputs)
            if not is_mixed or node.op is product:
                way = detours.get(node) or Detour(node.edges, node.apply)
                detours[node] = Detour(way.edges, functools.partial(_apply, way, sources, is_mixed))
