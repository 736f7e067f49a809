"""What a graph's programs have in common: which writes could be in place, and what could fail."""

from __future__ import annotations

from dispatch import Layout, Region, all_ops
from dispatch.operators import ROLES
from dispatch.tools.graph import Graph, Node
from functionalize import handles
from fusers.compiled.replaying.program import Program
from fusers.compiled.replaying.rehearsal import Rehearsal
from fusers.passes.dead_code import value_dependent


class Schedule:
    """Makes the programs of one graph. `finals` says which output each written input becomes.

    If a call `sets_gradients`, it also moves an input in the backward graph, or sets a `.grad`.
    """

    def __init__(self, graph: Graph, finals: dict[int, int], sets_gradients: bool = False) -> None:
        self.graph, self.finals, self.sets_gradients = graph, finals, sets_gradients
        self._scatters = {op.scatter for op in all_ops()}
        self.fallible = value_dependent(graph)
        # If a replay fails the function itself runs, and must not repeat the effects of these.
        self.journaled = {node for node in self._until(self.fallible) if node.has_effects}
        # For each input that is only written in parts, the scatters that do it.
        self.chains: dict[int, list[Node]] = {}
        # For each written input, the parts of it that change.
        self.regions: dict[int, list[Region]] = {}
        # The scatters of the chains that write one and the same region, each with its input.
        self.sweeps: dict[Node, int] = {}
        writes = {node.results[0]: node for node in graph.nodes if node.op in self._scatters}
        for number, output in finals.items():
            chain, var, layout = [], graph.outputs[output], graph.inputs[number].layout
            while var in writes and not _replaces_all(writes[var]):
                chain.append(writes[var])
                var = writes[var].args[0]
            self.regions[number] = [Region(layout, layout)]
            if var is graph.inputs[number]:
                self._add_chain(number, chain, layout)
        self.chained = {node: number for number, chain in self.chains.items() for node in chain}
        # An early write in place needs a backup. A large one costs as much as a copy.
        may_be_in_order = not sets_gradients and self.chains.keys() == finals.keys()
        calls = {node for node in graph.nodes if not node.op.is_fusable}
        early = set(self._until(self.fallible if may_be_in_order else calls))
        self.writable = {
            number
            for number, chain in self.chains.items()
            if 2 * sum(node.args[1].view.size for node in early & {*chain} if node.op.is_fusable)
            <= graph.inputs[number].layout.size
        }

    def _until(self, nodes: set[Node]) -> list[Node]:
        """The graph's nodes, up to the last of these."""
        places = [place for place, node in enumerate(self.graph.nodes, 1) if node in nodes]
        return self.graph.nodes[: max(places, default=0)]

    def _add_chain(self, number: int, chain: list[Node], layout: Layout) -> None:
        self.chains[number] = chain
        regions = list(dict.fromkeys(node.args[1] for node in chain))
        if len(regions) == 1:
            self.sweeps |= dict.fromkeys(chain, number)
        if sum(region.view.nbytes for region in regions) < layout.nbytes and not any(
            region.view.overlaps_itself() for region in regions
        ):
            self.regions[number] = regions

    @property
    def journal_bytes(self) -> int:
        return sum(var.layout.nbytes for node in self.journaled for var in node.results)

    def may_write_in_place(self, node: Node) -> bool:
        return (
            node.op in self._scatters
            and not node.has_effects
            and node.results[0].device.name != "meta"
        )

    def program(self, layouts: list[Layout], modes: bytes) -> Program:
        """The program for inputs that are stored in these layouts, each with its `Mode`."""
        return handles.locked(Rehearsal(self, layouts, modes).program)


def _replaces_all(write: Node) -> bool:
    return write.op is ROLES.scatter and write.args[1].is_whole()
