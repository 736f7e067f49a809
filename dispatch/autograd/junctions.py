"""The gradient of a view, for those who ask for it.

Every view is read straight from its base, so the backward graph has no path from `h[0]` to `h`:

    h = base.T;  h.retain_grad();  h[0].sum().backward()        sum -> read h[0] -> base

Each read notes its view's lineage. Asking for the gradient of `h` makes its node a *junction*, and
backward then leads the reads of `h` and of its own views there:

    sum -> read h[0] -> gather -> read h -> base
"""

from __future__ import annotations

import weakref
from typing import Any

from dispatch.autograd.borders import left_open, opening
from dispatch.autograd.node import Edge, Node, edge_of, join_graph, leave_lineage, zeros
from dispatch.autograd.readers import Detour, Opened, rerouters, when_recorded
from dispatch.keys import DispatchKey, local_state
from dispatch.layout import Region
from dispatch.operators import ROLES
from dispatch.tensor import Lineage, Tensor, from_number, junction_of, region_of, set_junction


class Junction:
    def __init__(self, edge: Edge, region: Region) -> None:
        self.edge, self.region = edge, region


_junctions: weakref.WeakSet[Junction] = weakref.WeakSet()


def _origin(node: Node) -> tuple[Node, int]:
    """The value of the base that a node has read."""
    return node.edges[-1].node, node.edges[-1].output


def junction_edge(tensor: Tensor) -> Edge | None:
    """Like `edge_of`, but a place that all of the tensor's gradient passes, even for a view."""
    edge = edge_of(tensor)
    if edge is None or tensor.base is None or not edge.node.edges:
        return edge
    known: Junction | None = junction_of(tensor)
    if known and _origin(known.edge.node) == _origin(edge.node):
        return known.edge
    if edge.node.lineage is not None:
        junction = Junction(edge, region_of(tensor))
        _junctions.add(junction)
        set_junction(tensor, junction)
        leave_lineage(edge.node)
    return edge


class _Gather(Node):
    """Sums gradients in the shape of the base, and gives a junction the part in its region."""

    def __init__(self, junction: Junction) -> None:
        self.junction = junction

    def join(self) -> Edge:
        """Take a place above the junction, and return the way in."""
        edge = self.junction.edge
        total = zeros(self.junction.region.base, edge.node.device)
        join_graph(self, (), total)
        self.edges.extend([edge, edge.node.edges[-1]])
        inlet = edge_of(total)
        assert inlet
        return inlet

    def apply(self, gradients: list[Any], edges: list[Edge]) -> list[Any]:
        region, (total,) = self.junction.region, gradients
        if region.view.overlaps_itself():
            raise NotImplementedError(
                f"backward: cannot tell the gradient of a view that overlaps itself ({region.view})"
                " from that of its own views; use a .copy() of it"
            )
        zero = from_number(0, region.view.code, self.device)
        # A view made by `as_strided` may reach beyond the one that it was made from.
        return [
            ROLES.view_copy(total, region)
            if edge is self.junction.edge
            else ROLES.scatter(total, region, zero)
            for edge in edges
        ]


class _Rerouting:
    def __init__(self, targets: set[Node] | None) -> None:
        self.targets = targets or set()
        self.detours: dict[Node, Detour] = {}
        self.inlets: dict[Junction, Edge] = {}
        # Each junction and gather runs just before its base, the deepest first.
        self.turns: dict[Node, tuple[int, ...]] = {}
        self._nearest: dict[tuple[Lineage, tuple[Node, int]], Lineage | None] = {}

    def nearest(self, lineage: Lineage | None, origin: tuple[Node, int]) -> Lineage | None:
        """The first in a line of views whose gradient this backward must find."""
        passed = []
        while lineage is not None:
            if (lineage, origin) in self._nearest:
                lineage = self._nearest[lineage, origin]
                break
            node = lineage.junction and lineage.junction.edge.node
            if node and (node.hooks or node in self.targets) and _origin(node) == origin:
                break
            passed.append((lineage, origin))
            lineage = lineage.source
        self._nearest |= dict.fromkeys(passed, lineage)
        return lineage

    def lead(self, node: Node) -> Node | None:
        """Lead a read to its junction, if it has one, and return the junction's node."""
        lineage = self.nearest(node.lineage, _origin(node))
        if lineage is None:
            return None
        junction: Junction = lineage.junction
        edge = junction.edge
        if edge.node not in self.turns:
            depth, above = 1, lineage.source
            while above is not None:
                depth, above = depth + 2, above.source
            self.turns[edge.node] = max(each.node.sequence for each in edge.node.edges), depth
        if lineage is node.lineage:
            self.detours[node] = Detour([edge], lambda gradients, _: [gradients[edge.output]])
            return edge.node
        if junction not in self.inlets:
            gather = _Gather(junction)
            self.inlets[junction] = gather.join()
            self.turns[gather] = self.turns[edge.node][0], self.turns[edge.node][1] + 1
        inlet = self.inlets[junction]
        self.detours[node] = Detour([inlet], lambda gradients, _: node.apply(gradients, node.edges))
        return edge.node


def reroute(
    nodes: list[Node],
    roots: list[Edge],
    targets: set[Node] | None,
    ends: set[Node] | None,
    has_rerouter: bool,
) -> tuple[dict[Node, Detour], set[Node] | None, bool]:
    """Add the junctions and the insides of calls that matter to `nodes`, in their turn. Returns all
    the detours, the targets with those that stand for an opened one, and whether saved values must
    last until the end."""
    detours: dict[Node, Detour] = {}
    turns: dict[Node, tuple[int, ...]] = {}
    is_recorded = DispatchKey.Autograd not in local_state().excluded
    table = rerouters | when_recorded if is_recorded else rerouters if has_rerouter else {}
    if (table or left_open) and (opened := opening(nodes, roots, targets, ends, is_recorded)):
        detours, turns = {**opened.detours}, {**opened.turns}
        _put_in_turn(nodes, turns)
        for node, way in reversed(detours.items()):
            if targets and node in targets and type(way) is Opened:
                targets = targets | {edge.node for edge in way.edges}
    if _junctions:
        detours |= _to_junctions(nodes, targets, turns)
    present = {table[node.op]: None for node in nodes if node.op in table} if table else {}
    holds = [extend(nodes, targets, detours) for extend in present]
    return detours, targets, any(holds)


def _put_in_turn(nodes: list[Node], turns: dict[Node, tuple[int, ...]]) -> None:
    nodes[:] = {*nodes, *turns}
    nodes.sort(key=lambda each: turns.get(each) or (each.sequence, 0), reverse=True)


def _to_junctions(
    nodes: list[Node], targets: set[Node] | None, turns: dict[Node, tuple[int, ...]]
) -> dict[Node, Detour]:
    rerouting, seen = _Rerouting(targets), set()
    for start in nodes:
        node: Node | None = start
        while node is not None and node.lineage is not None and node not in seen:
            seen.add(node)
            node = rerouting.lead(node)
    if rerouting.turns:
        _put_in_turn(nodes, turns | rerouting.turns)
    return rerouting.detours
