"""The backward graph of a traced call, without its values.

The saved values become further outputs of the call. Backward is then a pure function of those and
of the gradients, which is traced and compiled like any other, and so on to any order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dispatch import Layout, Tensor
from dispatch.autograd import engine
from dispatch.autograd.node import Node, holder_of
from dispatch.storage import Device, Value
from dispatch.tensor import value_of
from dispatch.tools.graph import Var, substituted, vars_in
from functionalize import handles
from functionalize.tracer import Place
from fusers.compiled import nodes
from fusers.compiled.tracing import JitTracer


class _Entry(NamedTuple):
    """One node. An edge leads to an earlier entry, or with a negative number to a source."""

    model: Node
    edges: list[tuple[int, tuple[int, int, int, Layout]]]
    # With a Var of its own for each saved tensor; None if they had been released.
    saved: tuple[Any, ...] | None


class Tape:
    """Made while the tracer runs, from the places of the tensors that outlive the call."""

    def __init__(self, name: str, tracer: JitTracer, places: Sequence[Place]) -> None:
        self.name = name
        self.backward: Callable[..., Any] = self.run
        # The inputs that get a gradient: their numbers, layouts and devices.
        self.sources: list[tuple[int, Layout, Device]] = []
        # For each saved tensor: its value in the graph, its layout, and the number of its place.
        self.saved: list[tuple[Var, Layout, int | None]] = []
        self.values: list[Value] = []
        self.layouts: list[Layout] = []
        self._outputs: list[tuple[int, int]] = []
        self._entries: list[_Entry] = []
        self._slots: dict[Var, int] = {}
        self._users: list[int] = []
        self._runs: dict[Any, int] = {}
        self._finished: dict[int, list[int]] = {}
        notes = _Notes(self, tracer, places)
        self.numbers = [notes.number(place) for place in places]
        self.device = self._entries[0].model.device if self._entries else None

    def run(
        self,
        saved: list[Tensor | None],
        gradients: list[Tensor],
        given: tuple[int, ...],
        needed: tuple[int, ...],
    ) -> list[Tensor | None]:
        """The gradients of the `needed` sources, from those of the `given` outputs."""
        ends = [nodes.end_node(layout, device) for _, layout, device in self.sources]
        built: list[Node] = []
        for model, edges, kept in self._entries:
            if any(saved[self._slots[var]] is None for var in vars_in(kept)):
                kept = None
            links = [
                nodes.make_edge(built[target] if target >= 0 else ends[~target], *rest)
                for target, rest in edges
            ]
            values = substituted(kept, lambda var: saved[self._slots[var]])
            built.append(nodes.node_like(model, links, values))
        roots = [
            nodes.make_edge(built[self._outputs[k][0]], self._outputs[k][1], 0, -1, self.layouts[k])
            for k in given
        ]
        wanted = [ends[position] for position in needed]
        found = engine.run(engine.reachable(roots), roots, gradients, set(wanted), True)
        return [found[end][0] if end in found else None for end in wanted]

    def entries_run(self, given: tuple[int, ...], needed: tuple[int, ...]) -> int:
        """A bit for each entry that lies between those outputs and those sources."""
        if (given, needed) not in self._runs:
            useful = {~position for position in needed}
            for number, entry in enumerate(self._entries):
                if any(edge[0] in useful for edge in entry.edges):
                    useful.add(number)
            reached = {self._outputs[number][0] for number in given}
            for number in reversed(range(len(self._entries))):
                if number in reached:
                    reached.update(edge[0] for edge in self._entries[number].edges)
            self._runs[given, needed] = sum(1 << k for k in reached & useful if k >= 0)
        return self._runs[given, needed]

    def finished(self, ran: int) -> list[int]:
        """The saved values that only those entries need."""
        if ran not in self._finished:
            self._finished[ran] = [k for k, users in enumerate(self._users) if not users & ~ran]
        return self._finished[ran]


class _Notes:
    """Fills in a tape. It refers to the real nodes, so it must not outlive the trace."""

    def __init__(self, tape: Tape, tracer: JitTracer, places: Sequence[Place]) -> None:
        self._tape, self._tracer = tape, tracer
        self._sources: dict[int, int] = {}
        self._saved: dict[Any, Var] = {}
        roots = [nodes.make_edge(*place, 0, -1, place[0].layouts[0]) for place in places if place]
        reached = engine.reachable(roots, tracer.first_node)[::-1]
        young = [node for node in reached if node.sequence >= tracer.first_node]
        self._entries = {node: number for number, node in enumerate(young)}
        saved = [self._saved_by(number, node) for number, node in enumerate(young)]
        # No input is added after this, so places can be numbered.
        self._numbers: dict[Place, int] = {}
        for number, entry in enumerate(tracer.inputs):
            self._numbers.setdefault(entry.place, number)
        for node, kept in zip(young, saved, strict=True):
            edges = [
                (target, (output, edge.position, edge.item, edge.layout))
                for edge in node.edges
                for target, output in [self._target(edge.node, edge.output)]
            ]
            tape._entries.append(_Entry(nodes.node_like(node, [], None), edges, kept))
        tape.saved = [(var, layout, self.number(place)) for var, layout, place in self._saved]

    def _saved_by(self, number: int, node: Node) -> tuple[Any, ...] | None:
        if type(node) is not Node or node.hooks:
            self._tracer.give_up("its backward would run Python code, a hook or a checkpoint")
            return None
        if node.is_leaf and holder_of(node) is not None:
            self._tracer.give_up("it makes a leaf that outlives the call")
        return self._slotted(nodes.saved_by(node), 1 << number)

    def _slotted(self, saved: Any, user: int) -> Any:
        if type(saved) is tuple:
            return tuple([self._slotted(item, user) for item in saved])
        if not isinstance(saved, Tensor):
            return saved
        tape, var = self._tape, self._tracer.var_of(saved)
        key = (var, saved.layout, handles.place_of(saved))
        if key not in self._saved:
            self._saved[key] = Var(saved.layout, var.device)
            tape._slots[self._saved[key]] = len(tape.values)
            tape.values.append(value_of(saved))
            tape._users.append(0)
        tape._users[tape._slots[self._saved[key]]] |= user
        return self._saved[key]

    def _target(self, node: Node, output: int) -> tuple[int, int]:
        if node in self._entries:
            return self._entries[node], output
        number = self.number((node, output)) or 0
        if number not in self._sources:
            var = self._tracer.inputs[number].var
            self._sources[number] = len(self._sources)
            self._tape.sources.append((number, var.layout, var.device))
        return ~self._sources[number], 0

    def number(self, place: Place) -> int | None:
        """As `CallNode.place` takes it."""
        if place is None:
            return None
        if place not in self._numbers:
            node, output = place
            if node not in self._entries:
                self._tracer.give_up("it joins a backward graph that none of its inputs is in")
                return None
            self._numbers[place] = len(self._tracer.inputs) + len(self._tape.layouts)
            self._tape._outputs.append((self._entries[node], output))
            self._tape.layouts.append(node.layouts[output].compact())
        return self._numbers[place]
