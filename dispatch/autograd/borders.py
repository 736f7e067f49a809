"""Opens a node that stands for a whole call, in a backward whose rules must see across its border.

    jit(lambda n: (n / 2) ** 2)(norm(x))        the square must know that `n` is a length

Such a rule follows a *trail* through the graph. Where one crosses a border, the call's own nodes
join this backward, and its node only hands each gradient on to them. The graph does not change.

A *border* is a node with these:

    crossing                  for each trail that starts inside, the outputs that may be on it
    may_start(trail)          whether one of those is live, if that can be told without opening it
    opened(outputs, edges)    its graph anew, for a backward from those outputs to those edges: an
                              edge to each output or None, and all the nodes, newest first
    stays_open                whether a recorded backward opens it for good

A node that runs its call again stays open. What is recorded refers to that run, and the rules would
take another run's lengths and factors for different ones.
"""

from __future__ import annotations

import contextlib
import functools
from collections import ChainMap
from collections.abc import Collection, Iterable
from typing import Any
from weakref import WeakKeyDictionary

from dispatch.autograd.node import Edge, Node, hooks_of
from dispatch.autograd.readers import Detour, Opened, Trail, on_the_way, source, trails

Crossing = dict[Trail, Collection[int]]
_Places = set[tuple[Node, int]]

left_open: WeakKeyDictionary[Node, tuple[list[Any], list[Node]]] = WeakKeyDictionary()


def _is_border(node: Any) -> bool:
    return node.op is None and hasattr(node, "crossing")


def _trail_from(node: Node) -> Trail | None:
    trail = trails.get(node.op)
    return trail if trail and trail.starts(node) else None


def _trails_in(nodes: list[Any]) -> set[Trail]:
    found = {trail for node in nodes if (trail := _trail_from(node))}
    return found.union(*[node.crossing for node in nodes if _is_border(node)])


def _passes(trail: Trail, node: Node, fed: list[bool]) -> bool:
    return any(fed) and node.op is not None and trail.passes(node, fed)


def may_start(nodes: list[Any], trail: Trail) -> bool:
    """No backward can pass a node that has been freed."""
    for node in nodes:
        if _is_border(node) and trail in node.crossing and node.may_start(trail):
            return True
        with contextlib.suppress(RuntimeError):
            if _trail_from(node) is trail and trail.is_live(node):
                return True
    return False


def crossing(nodes: list[Any], roots: list[Edge]) -> Crossing:
    """For the border around `nodes`, which come oldest first. This reads no value."""
    found: Crossing = {}
    for trail in _trails_in(nodes):
        on: _Places = set()
        for node in nodes:
            fed = [(edge.node, edge.output) in on for edge in node.edges]
            outputs: Collection[int] = range(len(node.layouts))
            if _is_border(node):
                outputs = outputs if any(fed) else node.crossing.get(trail, ())
            elif _trail_from(node) is not trail and not _passes(trail, node, fed):
                continue
            on |= {(node, k) for k in outputs}
        if leaving := {k for k, root in enumerate(roots) if (root.node, root.output) in on}:
            found[trail] = leaving
    return found


def _places(edges: Iterable[Edge]) -> _Places:
    return {(edge.node, edge.output) for edge in edges}


def _handed_on(outputs: dict[Edge, int], gradients: list[Any], edges: list[Edge]) -> list[Any]:
    return [gradients[outputs[edge]] for edge in edges]


def _reached(nodes: list[Node], roots: Iterable[Edge]) -> list[Node]:
    found = {edge.node for edge in roots}
    for node in nodes:
        if node in found:
            found.update(edge.node for edge in node.edges)
    return [node for node in nodes if node in found]


def _move_hooks(node: Node, roots: list[Edge | None]) -> None:
    """One result may feed another, so only inside is its gradient whole."""
    for root in filter(None, roots):
        if root.node.hooks:
            root.node.hooks.clear()
    for key, (output, hook) in (node.hooks or {}).items():
        if edge := roots[output]:
            hooks_of(edge.node)[key] = edge.output, hook


class Opening:
    """The borders of one backward. `turns` has the place in its order of each node from inside."""

    def __init__(self, followed: set[Trail], is_recorded: bool) -> None:
        self.followed, self.is_recorded = followed, is_recorded
        # The results that the nodes read, in the whole graph and in each call that is being opened.
        self.read: list[_Places] = []
        self.on: ChainMap[Node, Crossing] = ChainMap()
        self.detours: ChainMap[Node, Detour] = ChainMap()
        self.turns: ChainMap[Node, tuple[int, ...]] = ChainMap()
        self.narrowed = {x: x.narrowed(self.detours) for x in followed if x.narrowed}

    def _trails_at(self, edge: Edge) -> set[Trail]:
        edge = source(edge, self.detours)
        return {x for x, outputs in self.on.get(edge.node, {}).items() if edge.output in outputs}

    def _outputs_on(self, trail: Trail, node: Node, fed: list[set[Trail]]) -> Collection[int]:
        if trail in self.narrowed:
            return self.narrowed[trail](node)
        is_start = _trail_from(node) is trail and trail.is_live(node)
        is_on = is_start or _passes(trail, node, [trail in each for each in fed])
        return range(len(node.layouts)) if is_on else ()

    def follow(self, nodes: list[Any], roots: list[Edge], targets: set[Node] | None) -> None:
        way = [*on_the_way(nodes, targets)]
        useful, starts = {*way, *(targets or ())}, _places(roots)
        read = _places(edge for node in way for edge in node.edges)
        self.read.append(read | starts if self.read else read)
        for node in way:
            fed = [self._trails_at(edge) for edge in node.edges]
            if _is_border(node) and type(self.detours.get(node)) is not Opened:
                self._meet(node, any(fed), starts, useful)
            if type(self.detours.get(node)) is not Opened and (
                on := {x: ks for x in self.followed if (ks := self._outputs_on(x, node, fed))}
            ):
                self.on[node] = on
        self.read.pop()

    def _meet(self, node: Any, is_fed: bool, starts: _Places, useful: set[Node]) -> None:
        every = range(len(node.layouts))
        read = {k for each in self.read for k in every if (node, k) in each}
        outputs = [k for k in every if k in read or (node, k) in starts]
        is_needed = is_fed or (node.stays_open and (self.is_recorded or node in left_open))
        leaving = [x for x in self.followed if read.intersection(node.crossing.get(x, ()))]
        if not (outputs and (is_needed or any(may_start([node], x) for x in leaving))):
            return
        # It closes again if no trail proves to leave it, as when no length is zero.
        layers: tuple[ChainMap[Node, Any], ...] = self.on, self.detours, self.turns
        for each in layers:
            each.maps.insert(0, {})
        roots = self._open(node, outputs, [edge for edge in node.edges if edge.node in useful])
        is_needed = is_needed or any(map(self._trails_at, roots))
        for each in layers:
            added = each.maps.pop(0)
            each.update(added if is_needed else {})

    def _open(self, node: Any, outputs: list[int], edges: list[Edge]) -> list[Edge]:
        roots, made = (node.stays_open and left_open.get(node)) or node.opened(outputs, edges)
        if node.stays_open and self.is_recorded:
            left_open[node] = roots, made
        taken = {roots[k]: k for k in outputs if roots[k] is not None}
        inner = _reached(made, taken)
        own = self.turns.get(node, (node.sequence, 0))[:-1]
        known = {*inner, *[edge.node for edge in node.edges]}
        for each in inner:
            if each not in self.turns:
                is_new = each.sequence > node.sequence
                self.turns[each] = (*own, -1, each.sequence, 0) if is_new else (each.sequence, 0)
            # A tensor that has become a leaf since the call gets no gradient from it.
            if len(ways := [edge for edge in each.edges if edge.node in known]) < len(each.edges):
                self.detours[each] = Detour(ways, each.apply)
        _move_hooks(node, roots)
        self.follow(inner, [*taken], {edge.node for edge in edges})
        self.detours[node] = Opened([*taken], functools.partial(_handed_on, taken), roots)
        return [*taken]


def _may_cross(nodes: list[Any], followed: set[Trail]) -> bool:
    """Whether a trail starts outside the borders, or leaves one for a node that reads it."""
    return any(_trail_from(node) in followed for node in nodes) or any(
        edge.output in edge.node.crossing.get(trail, ())
        for node in nodes
        for edge in node.edges
        if _is_border(edge.node)
        for trail in followed
    )


def opening(
    nodes: list[Node],
    roots: list[Edge],
    targets: set[Node] | None,
    ends: set[Node] | None,
    is_recorded: bool,
) -> Opening | None:
    """None if this backward has no border to open."""
    if not any(map(_is_border, nodes)):
        return None
    nodes = [node for node in nodes if node not in ends] if ends else nodes
    followed = {trail for trail in _trails_in(nodes) if is_recorded or not trail.when_recorded}
    if not (is_recorded or left_open or (followed and _may_cross(nodes, followed))):
        return None
    found = Opening(followed, is_recorded)
    found.follow(nodes, roots, targets)
    return found if found.detours else None
