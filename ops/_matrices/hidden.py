"""A slope that gives the factors of a matrix no gradient at all.

    (v * log(w) @ v.T)[0, 1]        at diag(1, 1, 2), its slope is 1

The zeros of `log(w)` stop the gradient of the tied vectors, and that of `w` is only a diagonal. So
where vectors meet a function of the values, backward takes the gradient that was stopped back to
the vectors, and raises if it would have mixed tied ones.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy

from dispatch.autograd import no_grad
from dispatch.autograd.node import Edge, Node, cut
from dispatch.autograd.readers import Detour, Trail, source
from dispatch.autograd.sums import summed
from dispatch.operators import ROLES
from ops._core.base import Tensor
from ops._core.library import define
from ops._elementwise import select_where
from ops._matrices import ties
from ops._matrices.lapack import adjoint, may_be_zero, refusing
from ops._matrices.products import on_host, product

_hides_slope = define(
    "hides_slope(Tensor values, Tensor vectors, Tensor stopped, bool is_singular) -> Tensor",
    kernel=on_host(ties.hides_slope),
    signature="(k),(m,j),(m,j)->()",
    meta=lambda values, vectors, stopped, is_singular: (values.shape[:-1], bool),
)


def origin(mark: Node) -> tuple[int, str, tuple[Tensor, ...]]:
    """Which factor a `mark` gives, from what kind of matrix, and all the factors: see eigen.py."""
    return mark.saved_at(2), mark.saved_at(4), mark.saved_at(3)


class Vectors(NamedTuple):
    """A node that is made of vectors, and not of their values. `turn` is higher than that of its
    `inputs`, which are its operands of the same kind."""

    node: Node
    turn: int
    marks: set[Node]
    inputs: dict[Edge, Vectors]


def taken_back(last: Vectors, gradient: Tensor) -> Iterator[tuple[Node, Tensor]]:
    """Each mark with its gradient. The way may lead into a call, which only this backward sees."""
    waiting = {last.turn: last}
    terms = defaultdict(list, {last.turn: [gradient]})
    while waiting:
        node, turn, _, inputs = waiting.pop(max(waiting))
        total = summed(terms.pop(turn), node.layouts[0])
        if not inputs:
            yield node, total
            continue
        for each, term in zip(inputs.values(), node.apply([total], [*inputs]), strict=True):
            if term is not None:
                waiting[each.turn] = each
                terms[each.turn].append(term)


def _is_hidden(vectors: Vectors, stopped: Tensor) -> Any:
    found = []
    for mark, grad in taken_back(vectors, stopped):
        place, kind, factors = origin(mark)
        pair = map(adjoint, (factors[2], grad)) if place == 2 else (factors[1], grad)
        found.append(_hides_slope(factors[0], *pair, kind == "singular").any())
    return functools.reduce(operator.or_, found) if found else None


def _across(edge: Edge, given: Tensor, marks: set[Node]) -> Any:
    """For the long vectors in `u @ (s[:, None] * vh)`, the gradient that `u * s` would get."""
    place, kind, factors = origin(next(iter(marks)))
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
    sources: dict[Edge, Vectors],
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
            given = _across(edge, whole, sources[edge].marks) if is_mixed else whole
            if given is None or given.shape != own.shape:
                continue
            is_hidden = _is_hidden(sources[edge], select_where(own == 0, given, 0))
        if is_hidden is not None:
            results[place] = refusing(own, is_hidden, ties.LOST, 0)
    return results


def may_run_twice(node: Node) -> bool:
    return node.op is not None and node.op.trusted and not node.hooks and len(node.layouts) == 1


def _only_rearranges(node: Node) -> bool:
    if (op := node.op) is None or not may_run_twice(node):
        return False
    return bool(op.pointwise) or op in (ROLES.view_copy, ROLES.convert, ROLES.concatenate, product)


def keeps_values(node: Node, fed: list[bool]) -> bool:
    """A function of the values is no larger than they are, unlike their product with vectors."""
    sizes = [edge.layout.size for edge, is_fed in zip(node.edges, fed, strict=True) if is_fed]
    if node.op is product or (node.op is not None and node.op.reduction is not None):
        return False
    return all(fed) or node.layouts[0].size <= max(sizes)


def name_of(node: Node) -> str | None:
    return None if node.op is None else node.op.name


def is_of_vectors(mark: Node) -> bool:
    """The values are the first factor. No backward can pass a mark that has been freed."""
    with contextlib.suppress(RuntimeError):
        return bool(mark.saved_at(2))
    return False


def _nearness(values: Tensor) -> Any:
    return numpy.finfo(values.dtype).eps ** (2 / 3) * abs(values).max(-1, keepdims=True, initial=0)


def tied(kind: str, values: Tensor) -> Any:
    """Which values are too near another for a quotient. A singular value also ties with zero."""
    values = cut(values)
    near = _nearness(values)
    is_tied = (abs(values[..., None] - values[..., None, :]) <= near[..., None]).sum(-1) > 1
    return is_tied | (values <= near) if kind == "singular" else is_tied


def tied_and_read(mark: Node, gradient: Tensor) -> Any:
    """Which of the vectors that a mark gives belong to a tie, and have a gradient."""
    place, kind, factors = origin(mark)
    is_read = (cut(gradient) != 0).any(place - 3)
    return tied(kind, factors[0]) & is_read[..., : factors[0].shape[-1]]


def _may_tie(kind: str, values: Tensor) -> bool:
    values = cut(values)
    if kind == "general":
        return may_be_zero(~tied(kind, values))
    # These are sorted, so this needs no table of pairs.
    gaps = numpy.diff(values, append=0) if kind == "singular" else numpy.diff(values)
    return may_be_zero(abs(gaps) > _nearness(values))


VECTORS = Trail(
    lambda node, fed: all(fed) and _only_rearranges(node),
    is_of_vectors,
    lambda mark: _may_tie(mark.saved_at(4), mark.saved_at(3)[0]),
)
# They may come from another factoring than the vectors do.
VALUES = Trail(
    keeps_values,
    is_live=lambda track: _may_tie(track.saved_at(2), track.saved_at(3)[0]),
    meets=VECTORS,
)


def reroute(
    way: list[Node], counting: set[Node], detours: dict[Node, Detour]
) -> dict[Node, Vectors]:
    """Watch each product of vectors and a function of values. The nodes in `counting` have a part
    for each vector, as `x @ v` has. Returns all that can be taken back to vectors."""
    of_values: set[Node] = set()
    of_vectors: set[Node] = set()
    alone: dict[Node, Vectors] = {}
    for node in way:
        if name_of(node) == "ops::track":
            of_values.add(node)
            continue
        if name_of(node) == "ops::mark":
            if is_of_vectors(node):
                alone[node] = Vectors(node, len(alone), {node}, {})
            (of_vectors if node in alone else of_values).add(node)
            continue
        inputs = [source(edge, detours) for edge in node.edges]
        for kind in (of_values, of_vectors):
            if not kind.isdisjoint(inputs):
                kind.add(node)
        sources = {edge: alone[x] for edge, x in zip(node.edges, inputs, strict=True) if x in alone}
        is_counting = node in counting and node not in of_values and may_run_twice(node)
        if not sources or not (is_counting or _only_rearranges(node)):
            continue
        if is_counting or len(sources) == len(inputs):
            marks = set().union(*[each.marks for each in sources.values()])
            alone[node] = Vectors(node, len(alone), marks, sources)
        elif not of_values.isdisjoint(inputs):
            is_mixed = all(each in of_vectors for each in inputs)
            if not is_mixed or node.op is product:
                old = detours.get(node) or Detour(node.edges, node.apply)
                detours[node] = Detour(old.edges, functools.partial(_apply, old, sources, is_mixed))
    return alone
