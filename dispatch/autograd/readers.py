"""Lets an operator's rule see the nodes that read its result, where their gradients hide too much.

    (v * log(w) @ v.T)[0, 1]      at w = 1, `v` and `w` get zeros, and yet the matrix has a slope

Before a backward starts, the operator's *rerouter* may give any of its nodes a detour.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from dispatch.autograd.node import Edge, Node
from dispatch.operators import Operator


@dataclass(slots=True)
class Detour:
    """What backward uses in place of a node's own edges and `apply`."""

    edges: list[Edge]
    apply: Callable[[list[Any], list[Edge]], list[Any]]


@dataclass(slots=True)
class Opened(Detour):
    """That of a whole call whose own nodes take part: see borders.py. `roots` is by output."""

    roots: list[Any]


def way_of(node: Node, detours: Mapping[Node, Detour]) -> Detour:
    """The way that backward would now take through a node, for a further detour to wrap."""
    return detours.get(node) or Detour(node.edges, node.apply)


def is_hooked(node: Node) -> bool:
    """Whether a hook may change its gradient, as that of `retain_grad` does not."""
    return any(not hasattr(hook, "runs_last") for _, hook in (node.hooks or {}).values())


def source(edge: Edge, detours: Mapping[Node, Detour]) -> Edge:
    """The edge to the node that made what this one leads to, though that be inside a call."""
    while type(way := detours.get(edge.node)) is Opened and way.roots[edge.output]:
        edge = way.roots[edge.output]
    return edge


class Trail(NamedTuple):
    """All the values that a rerouter may follow, from an operator that has it in `trails`."""

    # Whether a start matters, by its saved values.
    is_live: Callable[[Node], bool]
    starts: Callable[[Node], bool] = lambda node: True
    # Whether a node may stay on it, given which of its edges are. At least one is.
    passes: Callable[[Node, list[bool]], bool] = lambda node, fed: True
    when_recorded: bool = False
    # Given one backward's detours, this makes what takes the place of those three in it. That is
    # shown each node, oldest first, and tells by the values which of its outputs are on the trail.
    narrowed: Callable[[Mapping[Node, Detour]], Callable[[Node], list[int]]] | None = None


trails: dict[Operator | None, Trail] = {}
# By operator: what adds detours to a backward that has it, given the nodes and the targets. It
# returns whether they need all saved values kept until the end. The second table is for a
# backward that is recorded.
Rerouter = Callable[[list[Node], set[Node] | None, dict[Node, Detour]], bool | None]
rerouters: dict[Operator | None, Rerouter] = {}
when_recorded: dict[Operator | None, Rerouter] = {}
# By operator: what a level of `jvp` makes on meeting it with an operand that has other derivatives
# too. From then on, `follower(level, op, args, result)` gives the result of each of its calls, and
# `follower.pass_on` hears of a value that takes over another's tangent.
followers: dict[Operator | None, Callable[[], Callable[..., Any]]] = {}


def on_the_way(nodes: list[Node], targets: set[Node] | None) -> Iterator[Node]:
    """The nodes whose derivatives this backward may run, oldest first."""
    useful = set(targets or ())
    for node in reversed(nodes):
        if targets is None or any(edge.node in useful for edge in node.edges):
            useful.add(node)
            yield node
