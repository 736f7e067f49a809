"""From a graph to a program: when each loop and each call runs, and which writes are in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from dispatch import DispatchKey, Layout, Region, all_ops
from dispatch.operators import ROLES
from dispatch.tools.graph import Graph, Node, Var, substituted
from fusers.common.planning.borders import borders
from fusers.common.planning.descriptors import Kind
from fusers.compiled import program
from fusers.compiled.backlog import Backlog
from fusers.compiled.steps import Spot, Storage
from fusers.passes.dead_code import value_dependent
from fusers.passes.grouping import Work, copying, group

_MOST_PENDING = 256
# Pending work may keep this many bytes alive that nothing else needs, or a few of its buffers.
_DEAD_BYTES = 1 << 22
_DEAD_BUFFERS = 3
# Below this size a loop does not overwrite its own operand.
_SMALLEST_ALIAS = 512


class Schedule:
    """Makes the programs of one graph. `finals` says which output each written input becomes.

    A write to an input before the last step that can fail is `early`. What it overwrites is backed
    up, so a failed replay has changed nothing.
    """

    def __init__(self, graph: Graph, finals: dict[int, int]) -> None:
        self.graph, self.finals = graph, finals
        self.work = group(graph)
        self.scatters = {op.scatter for op in all_ops()}
        self.fallible = {node for node in value_dependent(graph) if not self.work[node]}
        last = max((k for k, node in enumerate(graph.nodes) if node in self.fallible), default=0)
        self.early = set(graph.nodes[:last])
        writes = {node.results[0]: node for node in graph.nodes if node.op in self.scatters}
        # For each input, the scatters that can update it where it lies.
        self.chains: dict[int, set[Node]] = {}
        for number, output in finals.items():
            chain, var = set(), graph.outputs[output]
            while var in writes and not _replaces_all(writes[var]):
                chain.add(writes[var])
                var = writes[var].args[0]
            backed_up = sum(
                node.args[1].view.size for node in chain & self.early if not _index_of(node)
            )
            if chain and var is graph.inputs[number] and backed_up < var.layout.size:
                self.chains[number] = chain

    def program(self, layouts: Sequence[Layout], modes: bytes) -> program.Program:
        """The program for inputs that are stored in these layouts, each with its `Mode`."""
        return _Builder(self, layouts, modes).finish()


def _replaces_all(write: Node) -> bool:
    return write.op is ROLES.scatter and write.args[1].is_whole()


def _index_of(write: Node) -> tuple[Any, ...]:
    """What picks the elements that a scatter writes from its region; empty if it writes all."""
    return write.args[2] if write.op.schema.arguments[2].type == "Index" else ()


def _extent(spot: Spot) -> tuple[int, int]:
    reaches = [
        (n - 1) * step for n, step in zip(spot.layout.shape, spot.layout.strides, strict=True)
    ]
    low = spot.offset + sum(reach for reach in reaches if reach < 0)
    return low, low + sum(map(abs, reaches)) + spot.layout.itemsize


def _overlap(a: Spot, b: Spot) -> bool:
    (a_low, a_high), (b_low, b_high) = _extent(a), _extent(b)
    return a_low < b_high and b_low < a_high


class _Builder(Backlog):
    def __init__(self, schedule: Schedule, layouts: Sequence[Layout], modes: bytes) -> None:
        graph = schedule.graph
        operands = [var for node, work in schedule.work.items() for var in (work or node).operands]
        super().__init__(Counter([*operands, *graph.outputs, *graph.inputs]), graph.outputs)
        self._schedule, self._layouts, self._modes = schedule, list(layouts), modes
        self._homes: list[Storage] = []
        for var, layout in zip(graph.inputs, layouts, strict=True):
            self._homes.append(self.steps.storage(var.device, layout.nbytes, False))
            self.place(var, Spot(self._homes[-1], 0, layout))
        for var in list(self.references):
            if var.constant is not None:
                self.place_constant(var)
        self.release(*graph.inputs)
        self._may_write = {
            node: self._homes[number]
            for number, chain in schedule.chains.items()
            if modes[number]
            for node in chain
        }
        # Values that have left their input's buffer, and differ from it in one region only.
        self._departed: dict[Var, Region] = {}
        for node, work in schedule.work.items():
            self.references.update(node.results)
            if work is None:
                self._call(node)
            elif work.kind == Kind.SCATTER:
                self._scatter(node)
            elif work.kind == Kind.VIEW:
                self._view(node.results[0], work)
            else:
                self.defer(node.results[0], work)
            self.release(*node.results)
            if len(self.pending) > _MOST_PENDING or (work is None and self._holds_too_much()):
                self.compute(self.held())

    def _holds_too_much(self) -> bool:
        read = {var for work in self.pending.values() for var in work.operands if var in self.spots}
        storages = {self.spots[var].storage for var in read}
        dead = [s.nbytes for s in storages if s.owned and not any(map(self.is_held, s.members))]
        return sum(dead) > max(_DEAD_BYTES, _DEAD_BUFFERS * max(dead, default=0))

    def _view(self, var: Var, work: Work) -> None:
        (base,), layout = work.operands, work.detail.base
        if base in self.pending and base.layout != layout:
            work = work._replace(operands=(self.temporary(copying(base, layout), layout),))
            self.release(base)
        self.defer(var, work)
        if work.operands[0] in self.spots:
            self.resolve(var)

    def _clear(self, storage: Storage, base: Var | None, write: Var | None) -> bool:
        """Leave nothing in a buffer that is needed after a write, unless a copy is cheaper."""
        self.compute([var for var in self.held(storage) if var is not write])
        windows = [var for var in storage.members if var is not base and self.is_held(var)]
        if base and 2 * sum(var.layout.nbytes for var in windows) > storage.nbytes:
            return False
        for var in windows:
            self.move_out(var)
        return True

    def _claim(self, node: Node, write: Var | None) -> bool:
        """Try to make the buffer of a scatter's base safe to overwrite."""
        base, region = node.args[:2]
        self.compute([base])
        storage, _, layout = self.spots[base]
        return (
            (storage.owned or self._may_write.get(node) is storage)
            and not storage.is_seen
            and layout == region.base
            and layout.nbytes == storage.nbytes
            and self.references[base] - self.readers[base] == 1
            and self._clear(storage, base, write)
        )

    def _hazards(self, home: Spot) -> tuple[set[Var], bool]:
        """The operands of a pending write that it can overwrite as it goes, and whether any other
        is in its way."""
        read = [var for var in home.storage.members if self.readers[var]]
        touched = [var for var in read if _overlap(self.spots[var], home)]
        large = home.layout.size > _SMALLEST_ALIAS
        aliases = {var for var in touched if large and self.spots[var] == home}
        return aliases, len(aliases) < len(touched)

    def _write_of(self, source: Var, layout: Layout) -> Var:
        return self.temporary(Work(Kind.SCATTER, (source,), None), layout)

    def _store(self, write: Var, home: Spot) -> None:
        """Run a pending write. It stays a member of the buffer until it is released."""
        aliases, is_blocked = self._hazards(home)
        if is_blocked:
            (source,) = self.pending[write].operands
            staged = self.copy(source, source.layout.compact())
            self.readers[source] -= 1
            self.defer(write, Work(Kind.SCATTER, (staged,), None))
            self.release(source)
        self.run([write], home, () if is_blocked else aliases)

    def _scatter(self, node: Node) -> None:
        base, region, source = node.args
        (result,) = node.results
        write = self._write_of(source, region.view)
        self.release(source)
        in_place = self._claim(node, write)
        spot = self.spots[base]
        if 2 * region.view.size > region.base.size and spot.layout == region.base:
            if not in_place or self._hazards(Spot(spot.storage, region.offset, region.view))[1]:
                self._write_beside(node, spot)
        elif not in_place:
            copied = self.copy(base, region.base)
            self.place(result, self.spots[copied])
            self.release(copied)
        if result not in self.spots:
            self.place(result, spot)
            self._back_up(node)
        self.release(base)
        self._store(write, Spot(self.spots[result].storage, region.offset, region.view))
        self.release(write)
        self.resolve_views()

    def _write_beside(self, node: Node, old: Spot) -> None:
        """Find another buffer for a scatter's result. Sweeps of a stencil over an input take turns
        between its buffer and one more."""
        (base, region, _), (result,) = node.args, node.results
        home = self._may_write.get(node)
        is_free = home and not (home.members or home.is_seen or node in self._schedule.early)
        if home and is_free and self._departed.get(base) == region:
            self.place(result, Spot(home, 0, region.base))
            return
        if old.storage is home and old.layout.nbytes == home.nbytes:
            self._departed[result] = region
        self._copy_borders(old, region, result)

    def _copy_borders(self, old: Spot, region: Region, result: Var) -> None:
        """Put `result` in a new buffer that has what a write to `region` would leave of `old`."""
        self.steps.begin_launch(result.device, [region.base.nbytes])
        storage = self.steps.allocate(result.device, region.base.nbytes)
        self.place(result, Spot(storage, 0, region.base))
        for border in borders(region):
            part = Var(border.view, result.device)
            self.place(part, Spot(old.storage, old.offset + border.offset, border.view))
            write = self._write_of(part, border.view)
            self.run([write], Spot(storage, border.offset, border.view))
            self.release(write)

    def _back_up(self, write: Node) -> None:
        base, region = write.args[:2]
        storage = self.spots[base].storage
        if write in self._schedule.early and not storage.owned:
            self.steps.end_batch()
            part = program.Operand(
                storage.slot, region.offset, region.view, region.view, base.device
            )
            index = substituted(_index_of(write), self._operand)
            self.steps.steps.append(program.BackUp(part, index))

    def _operand(self, var: Var) -> program.Operand:
        storage, offset, layout = self.spots[var]
        return program.Operand(storage.slot, offset, layout, var.layout, var.device)

    def _call(self, node: Node) -> None:
        self.compute(node.operands)
        in_place = (
            node.op in self._schedule.scatters
            and not node.has_effects
            and node.results[0].device.name != "meta"
            and self._claim(node, None)
        )
        self.steps.end_batch()
        if in_place:
            self._back_up(node)
        args = substituted(node.args, self._operand)
        if node.op.reduction:
            storage, offset, stored = self.spots[node.args[0]]
            ordered = Layout(stored.shape, stored.dtype, order=node.order)
            source = program.Operand(storage.slot, offset, stored, ordered, storage.device)
            args = (source, *args[1:])
        for var in node.results:
            if in_place:
                self.place(var, self.spots[node.args[0]])
            else:
                storage = self.steps.storage(var.device, var.layout.nbytes, True)
                self.place(var, Spot(storage, 0, var.layout))
        devices = [var.device.key for var in (*node.operands, *node.results)]
        keys = (devices or [DispatchKey.CPU.bit])[0] | DispatchKey.Fusion.bit * node.fused
        results = [self._operand(var) for var in node.results]
        can_fail = node in self._schedule.fallible
        self.steps.steps.append(program.Call(node.op, keys, args, results, in_place, can_fail))
        self.steps.notes.append(f"call {node.op.name}" + ", in place" * in_place)
        if node.has_effects:
            # A user's kernel may keep the arrays that it was given.
            for var in node.operands:
                self.spots[var].storage.is_seen = True
        self.release(*node.operands)

    def finish(self) -> program.Program:
        graph = self._schedule.graph
        outputs = list(graph.outputs)
        for number, output in self._schedule.finals.items():
            var = outputs[output]
            home = Spot(self._homes[number], 0, self._layouts[number])
            if self._modes[number] == program.STAYS and self.spots.get(var) != home:
                write = self._write_of(var, home.layout)
                outputs[output] = write
                self.release(var)
                self._clear(home.storage, None, write)
                self._store(write, home)
                self.resolve_views()
        self.compute(outputs)
        self.steps.end_batch()
        return program.Program(
            self._layouts,
            self._modes,
            self.steps.slot_count,
            self.constants,
            self.steps.steps,
            [self._operand(var) for var in outputs],
            self.steps.notes,
        )
