"""Vectors that are weighted by a value which is made from themselves.

    r = diag(v.T @ a @ v);  v * r ** 2 @ v.T        at a tie, this has a slope that `v` must give

The rule for `v` sees no turn among the tied vectors, and takes the loss for a projector. So
backward raises if the gradient of a value that *bends* could reach one of them: see degrees.py.
"""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from typing import Any

from dispatch.autograd import no_grad
from dispatch.autograd.node import Edge, Node, cut
from dispatch.autograd.readers import Detour, Opened, Trail, on_the_way, source
from dispatch.autograd.sums import summed
from dispatch.operators import ROLES
from ops._core.base import Tensor
from ops._matrices import apart, degrees, hidden
from ops._matrices.degrees import Degrees
from ops._matrices.products import by_left, by_right, product
from ops._matrices.shadows import Shadows, Ways, before, may_run_twice
from ops._primitives.creation import arange, ones

_REASON = (
    "backward: the derivative cannot be found, as the vectors of equal values are weighted by a "
    "value made from themselves; take eigenvalues from the call that gave the vectors, or move the "
    "matrix off the tie"
)

_Sources = dict[Edge, Node]


def _axis(mark: Node) -> int:
    """The one that counts the vectors. Those at the third place are rows."""
    return -hidden.origin(mark)[0]


def _start(mark: Node) -> Degrees | None:
    is_vectors = hidden.is_of_vectors(mark)
    return degrees.of_vectors(mark.layouts[0].shape, _axis(mark)) if is_vectors else None


def _passes(node: Node, fed: list[Any]) -> Any:
    """A call finds by itself what bends in it. No backward can pass a node that has been freed."""
    found = None
    with contextlib.suppress(RuntimeError):
        found = any(each is True for each in fed) or degrees.of_result(node, fed)
    return None if isinstance(found, Degrees) and found.bends else found


OPEN = Trail(_passes, _start, hidden.VECTORS.is_live)


def _followed(
    way: list[Node], detours: dict[Node, Detour], starts: dict[Node, Degrees], past_bends: bool
) -> dict[Node, Degrees]:
    known: dict[Node, Degrees] = {}
    for node in way:
        if node in starts:
            known[node] = starts[node]
        elif known and type(detours.get(node)) is not Opened:
            fed = [known.get(source(edge, detours)) for edge in node.edges]
            fed = [x if x and (past_bends or not x.bends) else None for x in fed]
            if found := degrees.of_result(node, fed):
                known[node] = found
    return known


def _bent_vectors(known: dict[Node, Degrees], detours: dict[Node, Detour]) -> dict[Node, set[int]]:
    """For each mark, the numbers of the vectors that go into a value that bends."""
    # Whether all that a node has goes into one, or only its picked vectors do.
    reaching = {node: True for node, found in known.items() if found.bends}
    numbers: dict[Node, set[int]] = defaultdict(set)
    for node in reversed(known):
        if node not in reaching:
            continue
        inputs = [source(edge, detours) for edge in node.edges]
        fed = [known.get(each) for each in inputs]
        is_whole = (reaching[node] and bool(known[node].along)) or degrees.picks(node, fed)
        for each, x in zip(inputs, fed, strict=True):
            if not x or not (x.highest if is_whole else x.picked):
                continue
            if hidden.name_of(each) == "ops::mark":
                every = range(hidden.origin(each)[2][0].shape[-1])
                box = node.saved_at(1).box() if node.op is ROLES.view_copy else None
                numbers[each] |= {*every} & {*box[_axis(each)]} if box else {*every}
            else:
                reaching[each] = is_whole or reaching.get(each, False)
    return {mark: found for mark, found in numbers.items() if found}


def _unweighted(node: Node, edge: Edge, gradient: Tensor) -> Any:
    """What would go along an edge if the other factor of a product were all ones."""
    if node.op is not product:
        return gradient if node.op and node.op.pointwise else node.apply([gradient], [edge])[0]
    other = ones(node.saved_at(1 - edge.position).shape, gradient.dtype, device=node.device)
    if edge.position:
        return by_right(abs(gradient), other, edge.layout)
    return by_left(abs(gradient), edge.layout, other)


def _uneven(node: Node) -> Any:
    """Weighted alike, the shadows of `eig`'s vectors and of their inverse cancel."""
    layout = node.layouts[0]
    return arange(1.0, layout.size + 1, device=node.device).reshape(layout.shape)


def _send(shadows: Shadows, node: Node, sources: _Sources, gradient: Tensor) -> Tensor:
    """Weights of zero, or another term, may cancel the true gradient before it comes to a mark."""
    with no_grad():
        for edge, vectors in sources.items():
            if (term := _unweighted(node, edge, cut(gradient))) is not None:
                shadows.send(vectors, summed([term], edge.layout) * _uneven(vectors))
    return gradient


def _is_bent(bent: dict[Node, set[int]], mark: Node, _: Tensor, shadow: Tensor) -> Any:
    return hidden.tied_and_read(mark, shadow)[..., sorted(bent.get(mark, ()))]


def _watched(
    node: Node, inputs: list[Node], is_new: bool, known: dict[Node, Degrees], ways: Ways
) -> _Sources:
    """The operands that bend here, or that meet a weight which has bent before."""
    return {
        edge: own
        for edge, own, other in zip(node.edges, inputs, inputs[::-1], strict=True)
        if own in ways and edge.layout.shape == own.layouts[0].shape
        if is_new or (other in known and known[other].is_weight and known[other].bends)
    }


def reroute(nodes: list[Node], targets: set[Node] | None, detours: dict[Node, Detour]) -> None:
    """Add all the detours that tied vectors need."""
    way = [*on_the_way(nodes, targets)]
    marks = [node for node in way if hidden.name_of(node) == "ops::mark"]
    starts = {mark: start for mark in marks if (start := _start(mark)) and OPEN.is_live(mark)}
    if not starts:
        return
    # What has bent already is not the doing of the vectors that it goes on to meet.
    low = _followed(way, detours, starts, past_bends=False)
    counting = {node for node, found in low.items() if not found.bends}
    every = hidden.reroute(way, counting, detours)
    apart.reroute(way, low, detours)
    if not (bent := _bent_vectors(low, detours)):
        return
    known = _followed(way, detours, starts, past_bends=True)
    ways = {
        node: {edge: each for edge, each in inputs.items() if each in counting}
        for node, inputs in every.items()
        if node in counting
    }
    shadows, reached = Shadows(ways, functools.partial(_is_bent, bent), _REASON), set[Node]()
    for node in known:
        inputs = [source(edge, detours) for edge in node.edges]
        sources = _watched(node, inputs, node in low and low[node].bends, known, ways)
        reached.update(sources.values())
        if sources and may_run_twice(node):
            before(node, detours, functools.partial(_send, shadows, node, sources))
            continue
        for each in sources.values():
            shadows.send(each, _uneven(each))
    shadows.expect(reached, detours)
