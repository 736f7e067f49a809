"""Gradients that a check sends back to the vectors, beside those of the backward that it runs in.

    v * w        at w = 0, `v` gets zeros; a *shadow* tells what it would have got

A node passes its shadows on when backward comes to it, so all of them cost a fixed multiple of one
backward. Shadows may cancel, so they stay apart until a node has too many.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from dispatch.autograd import no_grad
from dispatch.autograd.node import Edge, Node, cut
from dispatch.autograd.readers import Detour, way_of
from dispatch.autograd.sums import summed
from ops._core.base import Tensor
from ops._matrices.lapack import refusing

_MOST = 4

# The nodes that shadows can pass, oldest first, and their operands of that kind. A mark has none.
Ways = dict[Node, dict[Edge, Node]]


def before(node: Node, detours: dict[Node, Detour], step: Callable[[Any], Any]) -> None:
    """Have `step` see the gradient of a node's first result, and give the one to use."""
    old = way_of(node, detours)

    def apply(gradients: list[Any], edges: list[Edge]) -> list[Any]:
        first, *rest = gradients
        return old.apply([first if first is None else step(first), *rest], edges)

    detours[node] = Detour(old.edges, apply)


def may_run_twice(node: Node) -> bool:
    return node.op is not None and node.op.trusted and not node.hooks and len(node.layouts) == 1


def _passed(node: Node, shadow: Tensor, edges: list[Edge]) -> list[Any]:
    """A rule that must run only once, such as a user's, is taken to leave each vector in place."""
    if may_run_twice(node):
        return node.apply([shadow], edges)
    return [shadow if edge.layout.shape == shadow.shape else None for edge in edges]


class Shadows:
    """Backward raises with `reason` if `is_bad(mark, gradient, shadow)` holds anywhere."""

    def __init__(
        self, ways: Ways, is_bad: Callable[[Node, Tensor, Tensor], Any], reason: str
    ) -> None:
        self.ways, self.is_bad, self.reason = ways, is_bad, reason
        self.waiting: dict[Node, dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
        self.numbers = itertools.count(1)

    def expect(self, nodes: Iterable[Node], detours: dict[Node, Detour]) -> None:
        """Add the detours for shadows that will be sent to `nodes`."""
        reached = {*nodes}
        for node in reversed(self.ways):
            if node in reached:
                reached.update(self.ways[node].values())
                before(node, detours, functools.partial(self._arrive, node))

    def send(self, node: Node, shadow: Tensor) -> None:
        self.waiting[node][next(self.numbers)].append(shadow)

    def _arrive(self, node: Node, gradient: Any) -> Any:
        with no_grad():
            waiting = self.waiting.pop(node, {})
            shadows = {k: summed(terms, node.layouts[0]) for k, terms in waiting.items()}
            if self.ways[node] or not shadows:
                self._pass_on(node, shadows)
                return gradient
            flags = [self.is_bad(node, cut(gradient), each).any() for each in shadows.values()]
        return refusing(gradient, functools.reduce(operator.or_, flags), self.reason, 0)

    def _pass_on(self, node: Node, shadows: dict[int, Any]) -> None:
        inputs = self.ways[node]
        if len(shadows) > _MOST:
            # Uneven weights keep them from cancelling. That of an earlier sum is 1.
            shadows = {0: sum(math.sqrt(1 + k) * each for k, each in shadows.items())}
        for k, shadow in shadows.items():
            for each, term in zip(inputs.values(), _passed(node, shadow, [*inputs]), strict=True):
                if term is not None:
                    self.waiting[each][k].append(term)
