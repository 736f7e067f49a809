"""Deferred execution, played out ahead of time with exact knowledge of every value's last use."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Container, Iterable

from dispatch import Layout
from dispatch.storage import Value
from dispatch.tools.graph import Var
from fusers.common.planning.descriptors import Descriptor, Kind, Use
from fusers.common.planning.plan import Launch
from fusers.common.planning.planner import make_plan
from fusers.compiled.steps import Spot, Steps, Storage
from fusers.passes.grouping import Work, copying

_TARGET, _HELD, _WANTED, _SKIPPED = map(int, (Use.TARGET, Use.HELD, Use.WANTED, Use.SKIPPED))
_DONOR, _ALIAS, _HOST = map(int, (Use.DONOR, Use.ALIAS, Use.HOST))


class Backlog:
    """Each live value is `pending`, or has one of `spots`. `references` counts the uses of it that
    are still to come, and `readers` those among them that are pending work."""

    def __init__(self, references: Counter[Var], outputs: Iterable[Var]) -> None:
        self.references = references
        self.readers: Counter[Var] = Counter()
        self.pending: dict[Var, Work] = {}
        self.spots: dict[Var, Spot] = {}
        self.steps = Steps()
        self.constants: list[tuple[int, Value]] = []
        self._outputs = set(outputs)
        self._skipped: set[Var] = set()
        self._ages: dict[Var, int] = {}
        self._clock = itertools.count()
        self._plans: dict[tuple[Descriptor, ...], list[Launch]] = {}

    def place(self, var: Var, spot: Spot) -> None:
        self.spots[var] = spot
        spot.storage.members[var] = None

    def place_constant(self, var: Var) -> None:
        assert var.constant
        storage = self.steps.storage(var.device, 0, False)
        self.place(var, Spot(storage, 0, var.constant.layout))
        self.constants.append((storage.slot, var.constant))

    def is_held(self, var: Var) -> bool:
        return self.references[var] > self.readers[var]

    def _vacate(self, var: Var) -> None:
        storage = self.spots.pop(var).storage
        del storage.members[var]
        if not storage.members and storage.owned:
            self.steps.free(storage)

    def release(self, *variables: Var) -> None:
        stack = list(variables)
        while stack:
            var = stack.pop()
            self.references[var] -= 1
            if self.references[var]:
                continue
            if work := self.pending.pop(var, None):
                self.readers.subtract(work.operands)
                stack += work.operands
            else:
                self._vacate(var)

    def defer(self, var: Var, work: Work) -> None:
        """The work takes over one reference to each operand."""
        self.pending[var] = work
        self._ages[var] = next(self._clock)
        self.readers.update(work.operands)

    def temporary(self, work: Work, layout: Layout) -> Var:
        """A pending value that the graph does not have. The caller must release it."""
        var = Var(layout, work.operands[0].device)
        self.references.update((var, *work.operands))
        self.defer(var, work)
        return var

    def copy(self, source: Var, layout: Layout) -> Var:
        var = self.temporary(copying(source, layout), layout)
        self.compute([var])
        return var

    def move_out(self, var: Var) -> None:
        """Give a computed value a buffer of its own."""
        moved = self.copy(var, var.layout.compact())
        self._vacate(var)
        self.place(var, self.spots[moved])
        self.release(moved)

    def _fulfil(self, var: Var, spot: Spot) -> None:
        operands = self.pending.pop(var).operands
        self.place(var, spot)
        self.readers.subtract(operands)
        self.release(*operands)

    def resolve(self, view: Var) -> None:
        """Make a pending view of a computed value a window on it."""
        _, (base,), region = self.pending[view]
        storage, offset, layout = self.spots[base]
        found = region.offset, region.view.strides
        if layout != region.base and (found := region.translate(layout.strides)) is None:
            base = self.temporary(copying(base, region.base), region.base)
            self.run([base])
            storage, offset, _ = self.spots[base]
            found = region.offset, region.view.strides
        else:
            self.references[base] += 1
        layout = Layout(region.view.shape, region.view.dtype, found[1])
        self._fulfil(view, Spot(storage, offset + found[0], layout))
        self.release(base)

    def resolve_views(self) -> None:
        for var, work in list(self.pending.items()):
            if work.kind == Kind.VIEW and work.operands[0] in self.spots and var in self.pending:
                self.resolve(var)

    def compute(self, targets: Iterable[Var]) -> None:
        roots: dict[Var, None] = {}
        for var in targets:
            while var in self.pending and self.pending[var].kind == Kind.VIEW:
                (var,) = self.pending[var].operands
            if var in self.pending:
                roots[var] = None
        for device in dict.fromkeys(var.device for var in roots):
            self.run([var for var in roots if var.device is device])
            self.resolve_views()

    def held(self, reading: Storage | None = None) -> list[Var]:
        """The pending values that later nodes need; given a buffer, only those that read it."""
        if reading is None:
            return [var for var in self.pending if self.is_held(var)]
        tainted = set(reading.members)
        for var, work in self.pending.items():
            if not tainted.isdisjoint(work.operands):
                tainted.add(var)
        return [var for var in self.pending if var in tainted and self.is_held(var)]

    def _input_use(self, var: Var, reads: int, target: Var) -> int:
        storage, _, layout = self.spots[var]
        if storage.device is not target.device:
            return _HOST
        is_alone = len(storage.members) == 1 and self.references[var] == reads
        fills = layout.ndim and layout.dense and layout.nbytes == storage.nbytes
        return _DONOR if storage.is_private and is_alone and fills else 0

    def _describe(
        self, targets: list[Var], aliases: Container[Var]
    ) -> tuple[list[Var], tuple[Descriptor, ...]]:
        needed, stack = set(targets), list(targets)
        reads: Counter[Var] = Counter()
        while stack:
            for operand in self.pending[stack.pop()].operands:
                reads[operand] += 1
                if operand in self.pending and operand not in needed:
                    needed.add(operand)
                    stack.append(operand)
        slots: dict[Var, int] = {}
        nodes: list[Descriptor] = []
        for var in sorted(needed, key=self._ages.__getitem__):
            kind, operands, detail = self.pending[var]
            for operand in operands:
                if operand not in slots:
                    use = self._input_use(operand, reads[operand], targets[0])
                    slots[operand] = len(nodes)
                    use = _ALIAS if operand in aliases else use
                    nodes.append(Descriptor(Kind.INPUT, self.spots[operand].layout, use))
            use = _TARGET if var in targets else 0
            if not use and self.references[var] > reads[var]:
                use = _HELD if var in self._outputs else _WANTED
                use |= _SKIPPED if var in self._skipped else 0
            slots[var] = len(nodes)
            places = tuple([slots[operand] for operand in operands])
            # A scatter's layout says all that the planner needs of its region.
            detail = None if kind == Kind.SCATTER else detail
            nodes.append(Descriptor(kind, var.layout, use, places, detail))
        self._skipped |= needed
        return list(slots), tuple(nodes)

    def run(
        self, targets: list[Var], home: Spot | None = None, aliases: Container[Var] = ()
    ) -> None:
        """Launch what some values on one device need. A scatter is alone, and writes to `home`."""
        variables, nodes = self._describe(targets, aliases)
        if (launches := self._plans.get(nodes)) is None:
            launches = self._plans[nodes] = make_plan(list(nodes))
        device = targets[0].device
        self.references.update([variables[slot] for each in launches for slot in each.last_uses])
        for launch in launches:
            fresh = [slot for slot, donor in launch.results if donor < 0]
            sizes = [nodes[k].layout.nbytes for k in fresh if nodes[k].kind != Kind.SCATTER]
            self.steps.begin_launch(device, sizes)
            filled = {}
            for slot, donor in launch.results:
                layout = nodes[slot].layout
                if home and nodes[slot].kind == Kind.SCATTER:
                    filled[slot] = home
                elif donor >= 0:
                    filled[slot] = Spot(self.spots[variables[donor]].storage, 0, layout)
                else:
                    filled[slot] = Spot(self.steps.allocate(device, layout.nbytes), 0, layout)
            spots = [filled.get(slot) or self.spots[variables[slot]] for slot in launch.slots]
            self.steps.launch(launch, spots)
            for slot, spot in filled.items():
                self._fulfil(variables[slot], spot)
            self.release(*[variables[slot] for slot in launch.last_uses])
