"""Lets a rule hear from the nodes that read its result, since a gradient of zero hides its cause.

    (v * log(w)).sum()      at w = 1, `v` gets zeros, though `multiply` was given ones

A *listener* is an operator whose last tensor argument collects a message from each such reader.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from dispatch.autograd.node import Edge, Node
from dispatch.operators import ROLES, Operator

Message = Callable[[list[Any]], Any]

# By operator: the message for the gradients that a reader was given. An operator joins at its first
# use, so that no backward searches for it before.
listeners: dict[Operator | None, Message] = {}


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


def source(edge: Edge, detours: Mapping[Node, Detour]) -> Node:
    """The node that made what an edge leads to, though that be inside a call."""
    while type(way := detours.get(edge.node)) is Opened and way.roots[edge.output]:
        edge = way.roots[edge.output]
    return edge.node


class Trail(NamedTuple):
    """All the values that a rerouter may follow, from an operator that has it in `trails`."""

    # What it knows of a node's result, from what it knows at each edge. That is false off the
    # trail, and True where no more is known. At least one edge is on it.
    passes: Callable[[Node, list[Any]], Any]
    starts: Callable[[Node], Any] = lambda node: True
    # Whether a start matters, by its saved values. Only backward asks.
    is_live: Callable[[Node], bool] = lambda node: True
    when_recorded: bool = False
    # It matters only in a graph that has this one too.
    meets: Trail | None = None


trails: dict[Operator | None, tuple[Trail, ...]] = {}
# By operator: what adds detours to a backward that has it, given the nodes and the targets. Those
# of the second table are only for a backward that is recorded.
Rerouter = Callable[[list[Node], set[Node] | None, dict[Node, Detour]], None]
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


def _reporting(reader: Node | Detour, heard: set[Node]) -> Detour:
    messages = {max(x.edges, key=attrgetter("position")): listeners[x.op] for x in heard}

    def apply(gradients: list[Any], edges: list[Edge]) -> list[Any]:
        given = [each for each in gradients if each is not None]
        said = {message: message(given) for message in {*messages.values()}}
        # This comes second, as a compiled loop takes the gradients out of their list.
        own = iter(reader.apply(gradients, [edge for edge in edges if edge not in messages]))
        return [said[messages[edge]] if edge in messages else next(own) for edge in edges]

    return Detour([*reader.edges, *messages], apply)


def report(nodes: list[Node], detours: dict[Node, Detour]) -> None:
    """Add the detours by which readers report. To read a view or a stack is to read its sources."""
    found = {node: {node} for node in nodes if node.op in listeners} if listeners else {}
    for node in reversed(nodes) if found else ():
        heard = {each for edge in node.edges for each in found.get(source(edge, detours), ())}
        if heard and node.op in (ROLES.view_copy, ROLES.concatenate, ROLES.convert):
            found[node] = heard
        elif heard and not hasattr(node, "apply_within") and type(detours.get(node)) is not Opened:
            detours[node] = _reporting(detours.get(node, node), heard)
