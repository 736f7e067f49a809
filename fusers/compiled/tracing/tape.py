"""The backward graph of a traced call, without its values.

The saved values become further outputs of the call. Backward is then a pure function of those and
of the gradients, which is traced and compiled like any other, and so on to any order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dispatch import Layout, Tensor
from dispatch.autograd import borders, engine
from dispatch.autograd.leaves import holder_of
from dispatch.autograd.node import Edge, Node, node_like, saved_by
from dispatch.autograd.readers import Trail, trails
from dispatch.operators import ROLES
from dispatch.storage import Device, Value
from dispatch.tensor import value_of
from dispatch.tools.graph import Var, substituted, vars_in
from functionalize import handles
from functionalize.tracer import Place
from fusers.compiled.replaying import nodes
from fusers.compiled.tracing.spans import Spans
from fusers.compiled.tracing.tracer import JitTracer


class _Entry(NamedTuple):
    """One node. An edge leads to an earlier entry, or with a negative number to a source."""

    model: Node
    edges: list[tuple[int, tuple[int, int, int, Layout]]]
    # With a Var of its own for each saved tensor; None if they had been released.
    saved: tuple[Any, ...] | None


class Tape:
    """Made while the tracer runs, from the places of the tensors that outlive the call."""

    def __init__(self, name: str, tracer: JitTracer, spans: Spans, places: Sequence[Place]) -> None:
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
        notes = _Notes(self, tracer, spans, places)
        self.numbers = [notes.number(place) for place in places]
        self.crossing = notes.crossing()
        self._starts = [entry for entry in self._entries if entry.model.op in trails]
        self.device = self._entries[0].model.device if self._entries else None

    def _node(self, entry: _Entry, edges: list[Edge], saved: list[Tensor | None]) -> Node:
        is_freed = any(saved[self._slots[var]] is None for var in vars_in(entry.saved))
        kept = substituted(None if is_freed else entry.saved, lambda var: saved[self._slots[var]])
        return node_like(entry.model, edges, kept)

    def may_start(self, saved: list[Tensor | None], trail: Trail) -> bool:
        starts = [each for each in self._starts if trails[each.model.op] is trail]
        return borders.may_start([self._node(each, [], saved) for each in starts], trail)

    def _built(
        self, saved: list[Tensor | None], sources: list[Edge] | None = None
    ) -> tuple[list[Edge], list[Edge]]:
        """A new backward graph on these values: an edge to each output, and one to each source.
        Without `sources`, it has ends of its own."""
        ends = sources or [
            nodes.make_edge(nodes.end_node(layout, device), 0, 0, -1, layout)
            for _, layout, device in self.sources
        ]
        built: list[Node] = []
        for entry in self._entries:
            links = [
                nodes.make_edge(built[target], *rest)
                if target >= 0
                else nodes.make_edge(ends[~target].node, ends[~target].output, *rest[1:])
                for target, rest in entry.edges
            ]
            built.append(self._node(entry, links, saved))
        roots = [
            nodes.make_edge(built[number], output, 0, -1, layout)
            for (number, output), layout in zip(self._outputs, self.layouts, strict=True)
        ]
        return roots, ends

    def opened(
        self, saved: list[Tensor | None], sources: list[Edge]
    ) -> tuple[list[Edge], list[Node]]:
        oldest = Node().sequence
        roots = self._built(saved, sources)[0]
        return roots, engine.made_since(roots, oldest)

    def run(
        self,
        saved: list[Tensor | None],
        gradients: list[Tensor],
        given: tuple[int, ...],
        needed: tuple[int, ...],
    ) -> list[Tensor | None]:
        """The gradients of the `needed` sources, from those of the `given` outputs."""
        outputs, sources = self._built(saved)
        roots, ends = [outputs[k] for k in given], [sources[k] for k in needed]
        return engine.run_within(engine.reachable(roots), roots, gradients, ends, True, None)[1]

    def run_within(
        self, saved: list[Tensor | None], gradients: list[Any], needed: tuple[int, ...], hooks: Any
    ) -> tuple[list[Any], list[Any]]:
        roots, sources = self._built(saved)
        ends = [sources[k] for k in needed]
        return engine.run_within(engine.reachable(roots), roots, gradients, ends, True, hooks)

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

    def __init__(
        self, tape: Tape, tracer: JitTracer, spans: Spans, places: Sequence[Place]
    ) -> None:
        self._tape, self._tracer, self._spans = tape, tracer, spans
        self._sources: dict[int, int] = {}
        self._saved: dict[Any, Var] = {}
        self._numbers = spans.numbers_of_places()
        roots = [nodes.make_edge(*place, 0, -1, place[0].layouts[0]) for place in places if place]
        reached = engine.reachable(roots, tracer.first_node)[::-1]
        young = [node for node in reached if node.sequence >= tracer.first_node]
        self._entries = {node: number for number, node in enumerate(young)}
        for number, node in enumerate(young):
            tape._entries.append(self._entry(node, self._saved_by(number, node)))
        tape.saved = [(var, layout, self.number(place)) for var, layout, place in self._saved]

    def crossing(self) -> borders.Crossing:
        young, tape = [*self._entries], self._tape
        roots = [
            nodes.make_edge(young[number], output, 0, -1, layout)
            for (number, output), layout in zip(tape._outputs, tape.layouts, strict=True)
        ]
        return borders.crossing(young, roots)

    def _entry(self, node: Node, saved: tuple[Any, ...] | None) -> _Entry:
        """A read or a write of a view argument's base becomes one of the argument's span."""
        model, span = node_like(node, [], None), None
        for slot, item in enumerate(saved or ()):
            if saved and (moved := self._spans.regions.get(id(item))):
                span, saved = moved[0], (*saved[:slot], moved[1], *saved[slot + 1 :])
        if span is not None and node.op is not ROLES.view_copy:
            model.layouts[0] = self._spans.vars[span].layout
        edges = []
        for edge in node.edges:
            if span is None or edge.position:
                (target, output), layout = self._target(edge.node, edge.output), edge.layout
            else:
                target, output = self._entries.get(edge.node, -1), 0
                target = self._source(span) if target < 0 else target
                layout = self._spans.vars[span].layout
            edges.append((target, (output, edge.position, edge.item, layout)))
        return _Entry(model, edges, saved)

    def _saved_by(self, number: int, node: Node) -> tuple[Any, ...] | None:
        if type(node) is not Node or node.hooks:
            self._tracer.give_up("its backward would run Python code, a hook or a checkpoint")
            return None
        if node.is_leaf and holder_of(node) is not None:
            self._tracer.give_up("it makes a leaf that outlives the call")
        return self._slotted(saved_by(node), 1 << number)

    def _slotted(self, saved: Any, user: int) -> Any:
        if type(saved) is tuple:
            return tuple([self._slotted(item, user) for item in saved])
        if not isinstance(saved, Tensor):
            return saved
        # The handle is new. Its value has a tag, unless it is a constant.
        handles.set_stamp(saved, self._tracer.serial)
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
        return self._source(self.number((node, output)) or 0), 0

    def _source(self, number: int) -> int:
        if number not in self._sources and self._tracer.is_recording:
            var = self._spans.vars[number]
            self._sources[number] = len(self._sources)
            self._tape.sources.append((number, var.layout, var.device))
        return ~self._sources.get(number, 0)

    def number(self, place: Place) -> int | None:
        """As `CallNode.place` takes it."""
        if place is None:
            return None
        if place not in self._numbers:
            node, output = place
            if node not in self._entries:
                self._tracer.give_up("it joins a backward graph that none of its inputs is in")
                return None
            self._numbers[place] = len(self._spans.vars) + len(self._tape.layouts)
            self._tape._outputs.append((self._entries[node], output))
            model = self._tape._entries[self._entries[node]].model
            self._tape.layouts.append(model.layouts[output].compact())
        return self._numbers[place]
