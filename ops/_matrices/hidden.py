"""A slope that the gradients of a matrix's factors do not show.

    (v * log(w) @ v.T)[0, 1]                            at diag(1, 1, 2), its slope is 1
    (v * sqrt(w) @ v.T)[0, 1] + (v / w @ v.T)[0, 0]     and this passes for one function of it

The gradient of `w` is only a diagonal, and the zeros of `log(w)` stop that of the tied vectors. So
wherever vectors meet a function of the values, backward takes that part of their gradient, and what
was stopped, back to them. It raises if the part mixes tied ones unseen: see `ties.hides_slope`.
"""

from __future__ import annotations

import contextlib
import functools
import math
from itertools import zip_longest
from typing import Any

import numpy

from dispatch.autograd import no_grad
from dispatch.autograd.node import Edge, Node, cut
from dispatch.autograd.readers import Detour, Trail, source, way_of
from dispatch.operators import ROLES
from ops._core.base import Tensor
from ops._core.library import define
from ops._elementwise import select_where
from ops._matrices import ties
from ops._matrices.lapack import adjoint, may_be_zero
from ops._matrices.products import on_host, product
from ops._matrices.shadows import Shadows, Ways, may_run_twice
from ops._primitives.creation import arange

_hides_slope = define(
    "hides_slope(Tensor values, Tensor vectors, Tensor whole, Tensor part, bool is_singular)"
    " -> Tensor",
    kernel=on_host(ties.hides_slope),
    signature="(k),(m,j),(m,j),(m,j)->()",
    meta=lambda values, *_: (values.shape[:-1], bool),
)


def origin(mark: Node) -> tuple[int, str, tuple[Tensor, ...]]:
    """Which factor a `mark` gives, from what kind of matrix, and all the factors: see eigen.py."""
    return mark.saved_at(2), mark.saved_at(4), mark.saved_at(3)


def _is_hidden(mark: Node, whole: Tensor, part: Tensor) -> Any:
    place, kind, factors = origin(mark)
    columns = map(adjoint, (factors[2], whole, part)) if place == 2 else (factors[1], whole, part)
    return _hides_slope(factors[0], *columns, kind == "singular")


def _across(edge: Edge, given: Tensor, mark: Node | None) -> Any:
    """For the long vectors in `u @ (s[:, None] * vh)`, the gradient that `u * s` would get."""
    if mark is None or origin(mark)[1] != "singular":
        return None
    place, _, factors = origin(mark)
    u, vh = factors[1:]
    rows, columns = u.shape[-2], vh.shape[-1]
    if given.shape != (*u.shape[:-1], columns) or edge.position != place - 1:
        return None
    if place == 1:
        return given @ adjoint(vh) if rows > columns else None
    return adjoint(u) @ given if rows < columns else None


def _uneven(part: Tensor, shape: tuple[int, ...]) -> Any:
    """Along the axes that an operand was broadcast to, each place may have its own function."""
    sizes = zip_longest(part.shape[::-1], shape[::-1], fillvalue=1)
    spread = [size if own == 1 else 1 for size, own in sizes][::-1]
    if (count := math.prod(spread)) < 2:
        return part
    return part * arange(count, 2 * count, device=part.device).reshape(spread)


def _apply(
    way: Detour,
    shadows: Shadows,
    sources: dict[Edge, tuple[Node, Node | None]],
    is_mixed: bool,
    gradients: list[Any],
    edges: list[Edge],
) -> list[Any]:
    """Each of the `sources` comes with its mark, if it has only one."""
    whole, results = cut(gradients[0]), way.apply(gradients, edges)
    for edge, own in zip(edges, results, strict=True):
        if edge in sources and isinstance(own, Tensor):
            vectors, mark = sources[edge]
            with no_grad():
                given = _across(edge, whole, mark) if is_mixed else whole
                part = 0 if is_mixed else cut(own)
                if given is not None and given.shape == own.shape:
                    part = select_where(own == 0, given, part)
                if isinstance(part, Tensor):
                    shadows.send(vectors, _uneven(part, edge.layout.shape))
    return results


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


def read_among(chosen: Any, place: int, gradient: Tensor) -> Any:
    """Which `chosen` values, or vectors of theirs, have a gradient in the factor at `place`."""
    is_read = cut(gradient) != 0
    is_read = is_read.any(place - 3) if place else is_read
    return chosen & is_read[..., : chosen.shape[-1]]


def tied_and_read(mark: Node, gradient: Tensor) -> Any:
    """Which of the vectors that a mark gives belong to a tie, and have a gradient."""
    place, kind, factors = origin(mark)
    return read_among(tied(kind, factors[0]), place, gradient)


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


def reroute(way: list[Node], counting: set[Node], detours: dict[Node, Detour]) -> Ways:
    """Watch each product of vectors and a function of values. The nodes in `counting` have a part
    for each vector, as `x @ v` has. Returns all that can be taken back to vectors."""
    of_values: set[Node] = set()
    of_vectors: set[Node] = set()
    ways: Ways = {}
    marks: dict[Node, Node | None] = {}
    shadows, watched = Shadows(ways, _is_hidden, ties.LOST), set[Node]()
    for node in way:
        if name_of(node) == "ops::track":
            of_values.add(node)
            continue
        if name_of(node) == "ops::mark":
            if is_of_vectors(node):
                ways[node], marks[node] = {}, node
            (of_vectors if node in ways else of_values).add(node)
            continue
        inputs = [source(edge, detours) for edge in node.edges]
        if not of_values.isdisjoint(inputs):
            of_values.add(node)
        # The values stay values when a total over vectors scales them.
        fed = [each in of_values and each not in of_vectors for each in inputs]
        if not of_vectors.isdisjoint(inputs) and (
            node in counting or not (any(fed) and node.op and keeps_values(node, fed))
        ):
            of_vectors.add(node)
        sources = {
            edge: x
            for edge, x in zip(node.edges, inputs, strict=True)
            if x in ways and edge.layout.shape == x.layouts[0].shape
        }
        is_counting = node in counting
        if not sources or not (is_counting or _only_rearranges(node)):
            continue
        if is_counting or (len(sources) == len(inputs) and node not in of_values):
            found = {marks[each] for each in sources.values()}
            ways[node], marks[node] = sources, found.pop() if len(found) == 1 else None
        # Watched are a product with values alone, and the second half of `u * s @ vh`.
        is_mixed = all(each in of_vectors for each in inputs)
        if is_mixed and node.op is product and node in of_values:
            sources = {edge: each for edge, each in sources.items() if each not in of_values}
        elif not any(fed) or not _only_rearranges(node):
            continue
        watched.update(sources.values())
        marked = {edge: (each, marks[each]) for edge, each in sources.items()}
        old = way_of(node, detours)
        detours[node] = Detour(old.edges, functools.partial(_apply, old, shadows, marked, is_mixed))
    shadows.expect(watched, detours)
    return ways
