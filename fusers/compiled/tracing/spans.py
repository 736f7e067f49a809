"""From a graph on the bases that a call touched, to one on its arguments.

    f(x[2:6])    reads    as_strided_copy(x, <3 elements at 3>)    for its argument's [1:]

The tracer records that, since the function runs on its real arguments. But the trace should serve
`f(x[7:11])` too, and `f(y)`. So its input is the span of `x` that the argument lies in (see
`Arguments`), and each read and write of `x` is moved to that span: <3 elements at 1>.
"""

from __future__ import annotations

from dataclasses import replace

from dispatch import Region, Tensor
from dispatch.operators import ROLES
from dispatch.tensor import device_of
from dispatch.tools.graph import Graph, Node, Var
from functionalize import handles
from functionalize.arguments import Arguments
from functionalize.handles import Ref
from functionalize.results import INPUTS
from functionalize.tracer import Input, Place
from fusers.compiled.tracing.tracer import JitTracer

_TOO_FAR = "it reaches the base of a view that it was given"


class Spans:
    """The inputs of `arguments` are numbered. Each has its first value in `vars` and its base in
    `entries`. Those that are written have a last value in `finals`."""

    def __init__(self, tracer: JitTracer, arguments: Arguments) -> None:
        self._tracer, self._arguments = tracer, arguments
        self.entries = [tracer.add_input(handles.root_of(each)) for each in arguments.inputs]
        self.vars = [Var(each.layout, device_of(each)) for each in arguments.inputs]
        self.finals: dict[int, Var] = {}
        # By the id of each region that has been moved: its span, and the region in that.
        self.regions: dict[int, tuple[int, Region]] = {}
        self.viewed: set[int] = set()
        self._names: dict[Var, Var] = {}
        self._wholes: dict[Input, int] = {}
        self._parts: dict[Input, list[int]] = {}
        for number, entry in enumerate(self.entries):
            if self.vars[number].layout == entry.var.layout and entry not in self._wholes:
                self._wholes[entry], self.vars[number] = number, entry.var
                self.finals |= {number: entry.last} if entry.writes else {}
        for number, entry in enumerate(self.entries):
            if entry not in self._wholes:
                self._parts.setdefault(entry, []).append(number)
        # Each value that a base with parts has had.
        self._bases = {var: entry for entry in self._parts for var in (entry.var, *entry.writes)}
        self._nodes = [moved for node in tracer.graph.nodes for moved in self._moved(node)]
        for entry, numbers in self._parts.items():
            if len(numbers) > 1 and handles.place_of(entry.base) != entry.place:
                tracer.give_up("it writes with gradients to one of several views of a tensor")

    def is_whole(self, entry: Input) -> bool:
        return entry in self._wholes

    def _within(self, entry: Input, region: Region) -> tuple[int, Region] | None:
        for number in self._parts[entry]:
            start, layout = self._arguments.start(number), self.vars[number].layout
            try:
                return number, Region(layout, region.view, region.offset - start)
            except ValueError:
                continue
        return None

    def _moved(self, node: Node) -> list[Node]:
        node = node.renamed(self._names)
        has_region = len(node.args) > 1 and type(node.args[1]) is Region
        entry = self._bases.get(node.args[0]) if has_region else None
        is_read = node.op is ROLES.view_copy
        is_write = not self._bases.keys().isdisjoint(node.results)
        moved = self._within(entry, node.args[1]) if entry and (is_read or is_write) else None
        if moved is None:
            return [node]
        number, region = self.regions[id(node.args[1])] = moved
        present = self.finals.get(number, self.vars[number])
        if is_read and region.is_whole() and not node.has_effects:
            self._names[node.results[0]] = present
            return []
        if not is_read:
            self.finals[number] = Var(present.layout, present.device)
        results = node.results if is_read else (self.finals[number],)
        return [replace(node, args=(present, region, *node.args[2:]), results=results)]

    def graph(self, outputs: list[Var]) -> Graph:
        graph = Graph(self.vars, self._nodes, [self._names.get(var, var) for var in outputs])
        used = {*graph.use_counts(), *[var for node in graph.nodes for var in node.results]}
        if not used.isdisjoint(self._bases):
            self._tracer.give_up(_TOO_FAR)
        strangers = set(self._tracer.inputs).difference(self.entries)
        if strangers:
            self._tracer.interfered("it uses a tensor that no name in it leads to")
        return graph

    def locate(self, entry: Input, tensor: Tensor) -> Ref:
        """For `Results`."""
        layout, offset, readonly, follows_gradient = handles.view_spec(tensor)
        number = self._wholes.get(entry)
        if entry in self._parts:
            moved = self._within(entry, Region(entry.var.layout, layout, offset))
            number, offset = (moved[0], moved[1].offset) if moved else (None, 0)
        if number is None or tensor is entry.base:
            self._tracer.give_up(_TOO_FAR)
        self.viewed.add(number or 0)
        return Ref(INPUTS, number or 0, (layout, offset, readonly, follows_gradient))

    def numbers_of_places(self) -> dict[Place, int]:
        """For each place in the backward graph that a whole input had, the first such input."""
        return {entry.place: number for entry, number in reversed(self._wholes.items())}

    def twins(self) -> list[tuple[int, int]]:
        """The pairs of inputs that were in one place, so that the tape cannot tell them apart."""
        firsts = self.numbers_of_places()
        return [
            (number, firsts[entry.place])
            for entry, number in self._wholes.items()
            if entry.place and firsts[entry.place] != number
        ]
