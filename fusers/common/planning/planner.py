"""From descriptors to launches: grouping, then rows, then which buffers are reused."""

from __future__ import annotations

from fusers.common.planning.costs import instruction_cost
from fusers.common.planning.descriptors import Descriptor, Kind, Use
from fusers.common.planning.grouping import Grouping
from fusers.common.planning.loops import build_loops
from fusers.common.planning.plan import Launch, Loop, Operand, Phase
from fusers.common.planning.rows import into_phases, is_row_local

# A loop this many times smaller than its neighbour is only its prologue or epilogue.
_MINOR = 16
# A launch of this many additions takes about a second. It reuses no buffer, so Ctrl-C can stop it.
_LONG = 1 << 32
_ALIAS, _DONOR, _HOST = int(Use.ALIAS), int(Use.DONOR), int(Use.HOST)


def _size(nodes: list[Descriptor], phase: Phase) -> int:
    """A loop that fills only part of a value counts as the whole."""
    written = [nodes[slot].layout.size for loop in phase.loops for slot in loop.writes]
    return max(*written, *[loop.size for loop in phase.loops])


def _is_long(bundle: list[Phase]) -> bool:
    loops = [loop for phase in bundle for loop in phase.loops]
    costs = [sum(map(instruction_cost, loop.body.instructions)) + 1 for loop in loops]
    return sum(loop.size * cost for loop, cost in zip(loops, costs, strict=True)) >= _LONG


def _bundle(nodes: list[Descriptor], phases: list[Phase]) -> list[list[Phase]]:
    """The phases of each launch. All the pieces of a concatenation are in one."""
    last_write = {
        slot: place
        for place, phase in enumerate(phases)
        for loop in phase.loops
        for slot in loop.writes
    }
    bundles: list[list[Phase]] = []
    open_until = largest = -1
    for place, phase in enumerate(phases):
        small, large = sorted((_size(nodes, phase), largest))
        if bundles and (place <= open_until or small * _MINOR <= large):
            bundles[-1].append(phase)
            largest = large
        else:
            bundles.append([phase])
            largest = _size(nodes, phase)
        open_until = max(open_until, *[last_write[k] for loop in phase.loops for k in loop.writes])
    return bundles


class _Planner:
    def __init__(
        self, nodes: list[Descriptor], store_first: frozenset[int], joins_columns: bool
    ) -> None:
        self.nodes = nodes
        grouping = Grouping(nodes, store_first)
        self.kept = grouping.kept
        loops = [loop for group in grouping.groups for loop in build_loops(nodes, group)]
        # A source that is stored first must be whole before any row of it is written.
        writes = [loop for loop in loops if store_first and len(nodes) - 1 in loop.writes]
        phases = into_phases(nodes, loops[: len(loops) - len(writes)], joins_columns)
        self.bundles = _bundle(nodes, phases + [Phase((loop,)) for loop in writes])
        phases = [phase for bundle in self.bundles for phase in bundle]
        # Each slot's readers and writers, in running order.
        self.readers: dict[int, list[tuple[Phase, Loop]]] = {}
        self.writers: dict[int, list[Phase]] = {}
        for phase in phases:
            for loop in phase.loops:
                for slot in loop.reads:
                    self.readers.setdefault(slot, []).append((phase, loop))
                for slot in loop.writes:
                    self.writers.setdefault(slot, []).append(phase)
        self.is_safe = True

    def private(self, phase: Phase) -> dict[int, int]:
        return {
            slot: self.nodes[slot].layout.nbytes // phase.rows
            for loop in (phase.loops if phase.rows else ())
            for slot in sorted(loop.writes - self.kept - loop.across(phase.rows))
            if all(reader is phase for reader, _ in self.readers.get(slot, ()))
            and all(writer is phase for writer in self.writers[slot])
        }

    def can_overwrite(self, phase: Phase, loop: Loop, source: Operand, output: Operand) -> bool:
        """Whether nothing reads an element of `source` after `output` has stored over it."""
        readers = self.readers[source.slot]
        if readers[-1][1] is not loop or source[1:] != output[1:]:
            return False
        if sum(operand.slot == source.slot for operand in loop.inputs) > 1:
            return False
        layout = self.nodes[source.slot].layout
        earlier = [each for within, each in readers if within is phase and each is not loop]
        return layout.code == self.nodes[output.slot].layout.code and all(
            layout.dense and is_row_local(each, operand, phase.rows, layout.nbytes)
            for each in ([*earlier, loop] if earlier else ())
            for operand in each.inputs
            if operand.slot == source.slot
        )

    def scatter_aliases(self, phase: Phase, loop: Loop, output: Operand) -> Loop:
        """Inputs at the addresses that a scatter writes become one, which it overwrites."""
        aliased = {slot for slot in self.readers if self.nodes[slot].use & _ALIAS}
        places = [place for place, each in enumerate(loop.inputs) if each.slot in aliased]
        self.is_safe = all(loop.inputs[place][1:] == output[1:] for place in places) and not any(
            within is phase and each is not loop
            for slot in aliased
            for within, each in self.readers[slot]
        )
        if not places:
            return loop

        def merged(values: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(places[0] if value in places else value for value in values)

        body = loop.body._replace(
            instructions=tuple(
                each._replace(operands=merged(each.operands)) for each in loop.body.instructions
            ),
            outputs=merged(loop.body.outputs),
        )
        return loop._replace(body=body, aliases=((loop.outputs.index(output), places[0]),))

    def donate(self, phase: Phase, loop: Loop, donors: set[int], results: dict[int, int]) -> Loop:
        aliases = []
        for number, output in enumerate(loop.outputs):
            node = self.nodes[output.slot]
            if node.kind == Kind.SCATTER:
                loop = self.scatter_aliases(phase, loop, output)
                continue
            if loop.size < node.layout.size or output.slot not in results:
                continue
            for place, source in enumerate(loop.inputs):
                if (
                    source.slot in donors
                    and self.nodes[source.slot].layout.nbytes == node.layout.nbytes > 64
                    and self.can_overwrite(phase, loop, source, output)
                ):
                    donors.remove(source.slot)
                    results[output.slot] = source.slot
                    aliases.append((number, place))
                    break
        return loop._replace(aliases=(*loop.aliases, *aliases))

    def overwrites(self, loop: Loop) -> bool:
        return bool(loop.aliases) or any(self.nodes[k].kind == Kind.SCATTER for k in loop.writes)

    def launches(self) -> list[Launch]:
        donors = {slot for slot, node in enumerate(self.nodes) if node.use & _DONOR} - self.kept
        launches = []
        for bundle in self.bundles:
            results: dict[int, int] = {}
            used: set[int] = set()
            phases = []
            spare = set() if _is_long(bundle) else donors
            for phase in bundle:
                private = self.private(phase)
                loops = []
                for loop in phase.loops:
                    results |= dict.fromkeys(sorted(loop.writes - private.keys()), -1)
                    used |= (loop.reads | loop.writes) - private.keys()
                    loops.append(self.donate(phase, loop, spare, results))
                overwrites = any(map(self.overwrites, loops))
                phases.append(Phase(tuple(loops), phase.rows, tuple(private.items()), overwrites))
            donors |= results.keys() - self.kept
            slots = tuple(sorted(used))
            by_value = tuple(slot for slot in slots if self.nodes[slot].use & _HOST)
            launches.append(Launch(tuple(phases), slots, tuple(results.items()), (), by_value))
        seen: set[int] = set()
        for place in reversed(range(len(launches))):
            slots = launches[place].slots
            launches[place] = launches[place]._replace(last_uses=tuple(set(slots) - seen))
            seen.update(slots)
        return launches


def make_plan(nodes: list[Descriptor], joins_columns: bool = False) -> list[Launch]:
    """The launches that compute every target among `nodes`, which are in topological order."""
    planner = _Planner(nodes, frozenset(), joins_columns)
    launches = planner.launches()
    if planner.is_safe:
        return launches
    # The scatter would overwrite what is still to be read, so its source is stored first.
    planner = _Planner(nodes, frozenset(nodes[-1].operands), joins_columns)
    launches = planner.launches()
    assert planner.is_safe
    return launches
