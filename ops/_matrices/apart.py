"""Vectors that are weighted by the values of another factoring.

    v = eigh(a)[1];  v * eigvalsh(a) ** 2 @ v.T        at a tie, this has a slope that `v` must give

The rule for `v` sees that the loss does not read its values, and takes it for a projector. So where
such vectors meet values that tie too, backward raises if a tied one of either gets a gradient.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Container
from itertools import product
from typing import Any

from dispatch.autograd.node import Node
from dispatch.autograd.readers import Detour, source
from ops._matrices import hidden
from ops._matrices.lapack import refusing
from ops._matrices.shadows import before

_REASON = (
    "backward: the derivative cannot be found, as the vectors of equal values meet the values of "
    "another factoring; take both from one call"
)
_SUMS = "ops::add", "ops::subtract"
# Along a long chain, the oldest factorings are given up.
_MOST = 8

# For each node, those that gave the factors which it is made of: see eigen.py.
_Sources = dict[Node, list[Node]]


def _newest(sources: _Sources, inputs: list[Node]) -> list[Node]:
    found = {node for each in inputs for node in sources.get(each, ())}
    return sorted(found, key=operator.attrgetter("sequence"))[-_MOST:]


def _weights(node: Node, fed: list[bool], values: list[Node]) -> bool:
    """Whether a function of the values may still have one for each vector, as no total does."""
    if node.op is None:
        return False
    if node.op.reduction is not None:
        return node.layouts[0].size >= max(2, min(each.layouts[0].size for each in values))
    is_kept = hidden.keeps_values(node, fed) or node.op.pointwise is not None
    return is_kept or (all(fed) and node.layouts[0].size > 1)


def _factoring(node: Node) -> Node:
    return node.edges[0].node if hidden.name_of(node) == "ops::mark" else node


def _strangers(vectors: list[Node], values: list[Node]) -> list[tuple[Node, Node]]:
    """Factorings that bring both, as those in two stacks do, are taken to meet their own."""
    whole = {*map(_factoring, vectors)} & {*map(_factoring, values)}
    return [pair for pair in product(vectors, values) if not whole >= {*map(_factoring, pair)}]


def _meetings(
    way: list[Node], counting: Container[Node], detours: dict[Node, Detour]
) -> list[tuple[Node, Node]]:
    """Pairs of the node that gives some vectors and the node that gives the values they meet."""
    of_values: _Sources = {}
    of_vectors: _Sources = {}
    met: dict[tuple[Node, Node], None] = {}
    for node in way:
        inputs, name = [source(edge, detours) for edge in node.edges], hidden.name_of(node)
        if name == "ops::track":
            # Values alone are read with no mark. They are followed by `link` and `uses`.
            if len(node.layouts) == 3:
                of_values[node] = [node]
        elif name == "ops::mark" and hidden.is_of_vectors(node):
            of_vectors[node] = [node]
        elif name == "ops::mark":
            of_values[node] = [node]
        else:
            values, vectors = _newest(of_values, inputs), _newest(of_vectors, inputs)
            if name not in _SUMS:
                met |= dict.fromkeys(_strangers(vectors, values))
            fed = [each in of_values for each in inputs]
            if vectors and node in counting:
                of_vectors[node] = vectors
            elif values and not vectors and _weights(node, fed, values):
                of_values[node] = values
    return [*met]


def _ties(node: Node) -> tuple[int | None, Any]:
    """Which factor a node gives, and which of the values tie. The gradients of `eig`'s vectors and
    of their inverse can cancel, so there it does not matter which."""
    is_mark = hidden.name_of(node) == "ops::mark"
    place, kind, factors = (
        hidden.origin(node) if is_mark else (0, node.saved_at(2), node.saved_at(3))
    )
    return None if kind == "general" else place, hidden.tied(kind, factors[0])


def _unless_tied(place: int | None, is_bad: Any, gradient: Any) -> Any:
    if place is not None:
        is_bad = hidden.read_among(is_bad, place, gradient)
    return refusing(gradient, is_bad, _REASON, 0)


def reroute(way: list[Node], counting: Container[Node], detours: dict[Node, Detour]) -> None:
    """The nodes in `counting` have a part for each vector."""
    if sum(hidden.name_of(node) == "ops::track" for node in way) < 2:
        return
    ties, others = functools.cache(_ties), defaultdict(list)
    for pair in _meetings(way, counting, detours):
        for node, other in (pair, pair[::-1]):
            others[node].append(ties(other)[1].any())
    for node, flags in others.items():
        place, is_tied = ties(node)
        is_tied = is_tied & functools.reduce(operator.or_, flags)
        before(node, detours, functools.partial(_unless_tied, place, is_tied))
