"""Finds the stretches of a backward, and has each one tell its factoring's rule what it shows."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from dispatch import Operator
from dispatch.autograd import is_grad_enabled, no_grad, readers
from dispatch.autograd.borders import may_start
from dispatch.autograd.node import Edge, Node, cut
from dispatch.autograd.readers import Detour, Opened, Trail, on_the_way, way_of
from ops._matrices.probing import factorings, tangents
from ops._matrices.probing.stretches import REFUSALS, Course, Place, Stretch, edges_of
from ops._matrices.spectra import Findings

# What the rule of a factoring is told, while it runs.
findings: ContextVar[Findings] = ContextVar("keyfuse_findings")


class _Follower:
    """Is shown the nodes of a backward, oldest first, and finds each factoring's stretches."""

    def __init__(self, detours: Mapping[Node, Detour], edges: list[Edge] | None = None) -> None:
        self.course, self.numbers = Course(detours, {}, []), itertools.count()
        # Without all the edges of the backward, anything may be read.
        self.read = None if edges is None else {*map(self.course.place, edges)}
        self.stretches: list[Stretch] = []
        self.turning: dict[Place, list[Stretch]] = defaultdict(list)

    def __call__(self, node: Node) -> list[int]:
        """Which of its results turn."""
        self.course.ranks[node] = next(self.numbers)
        if node.edges and readers.is_hooked(node):
            self.course.hooked.append(self.course.ranks[node])
        inputs = map(self.course.place, edges_of(node)) if self.stretches else ()
        fed = {each: None for at in inputs for each in self.turning.get(at, ())}
        is_start = factorings.has_vectors(node)
        if not (fed or is_start):
            return []
        with no_grad():
            found = [(each, at) for each in fed for at in each.take(node)]
            if is_start:
                found += [(each, at) for each in self._started(node) for at in each.turns]
        for each, at in found:
            self.turning[at].append(each)
        return [output for _, (_, output) in found]

    def _started(self, node: Node) -> list[Stretch]:
        """Values that nothing reads weight no vectors, however small they are."""
        near = factorings.near(node)
        is_read = self.read is None or (node, factorings.outputs(node)[0]) in self.read
        kinds = {False: near, True: is_read and factorings.small(node, near)}
        new = [Stretch(node, x, self.course, is_small) for is_small, x in kinds.items() if x]
        self.stretches += new
        return new


_TRAIL = Trail(
    lambda start: bool(factorings.near(start, with_small=True)),
    factorings.has_vectors,
    narrowed=_Follower,
)


def _noting(stretch: Stretch, node: Node, way: Detour, gradients: Any, edges: list[Edge]) -> Any:
    stretch.gradients[node] = [each if each is None else cut(each) for each in gradients]
    return way.apply(gradients, edges)


def _examining(stretches: list[Stretch], way: Detour, gradients: Any, edges: list[Edge]) -> Any:
    found, is_recorded = {False: Findings(), True: Findings()}, is_grad_enabled()
    for each in stretches:
        with no_grad(), contextlib.suppress(*REFUSALS):
            found[each.is_small] = each.examine(gradients, is_recorded)
    # Limits bar a second derivative, so there they must be needed.
    of_small = found[True].probes if found[True].is_weighted or not is_recorded else ()
    token = findings.set(found[False]._replace(of_small=of_small))
    try:
        return way.apply(gradients, edges)
    finally:
        findings.reset(token)


def _reroute(nodes: list[Node], targets: set[Node] | None, detours: dict[Node, Detour]) -> bool:
    if not may_start([node for node in nodes if node.op in factorings.known], _TRAIL):
        return False
    # The stretches must not hold the detours that will hold them.
    opened = {node: way for node, way in detours.items() if type(way) is Opened}
    follower = _Follower(opened, [edge for node in nodes for edge in node.edges])
    follower.course.ranks.update(zip(targets or (), itertools.count(-1, -1)))
    for node in on_the_way(nodes, targets):
        if node not in opened:
            follower(node)
    for start, group in itertools.groupby(follower.stretches, lambda each: each.start):
        stretches = [*group]
        steps = [(start, functools.partial(_examining, stretches))]
        for stretch in stretches:
            for node in stretch.pushes:
                if node.op is not None and any(tangents.held(node)):
                    steps.append((node, functools.partial(_noting, stretch, node)))
        for node, step in steps:
            way = way_of(node, detours)
            detours[node] = Detour(way.edges, functools.partial(step, way))
    return bool(follower.stretches)


def register(
    op: Operator, kind: Callable[[Node], str], outputs: Callable[[Node], factorings.Outputs]
) -> None:
    """Of an operator whose rule is `by_factors`: the kind of its first argument, and which of its
    results are the values and then any vectors."""
    factorings.known[op] = kind, outputs
    readers.trails[op], readers.rerouters[op] = _TRAIL, _reroute
