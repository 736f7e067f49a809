"""Decides which pending values share a loop, and which are stored.

Values are visited from the results back to the inputs. Each collects its *accesses*: the affine
maps by which the loops that need it index it. It is then computed inside those loops, or stored by
one of them, or given a loop of its own at a higher level. Higher levels run first.
"""

import math
from dataclasses import dataclass, field
from enum import IntFlag
from typing import NamedTuple

from dispatch.layout import Layout, Region
from fusers.common.planning.costs import instruction_cost
from fusers.common.planning.descriptors import Descriptor, Kind, Use, scatter_parts

_CHEAP = 3
_WORTH_RECOMPUTING = 64
# From this size, a store and a later load cost more than doing some arithmetic twice.
_BEYOND_CACHE = 1 << 20
# Cutting a loop at seams pays only for a large one, in a few parts.
WORTH_SEAMS = 1 << 16
_MOST_PARTS = 27

_TARGET, _HELD, _WANTED, _SKIPPED, _DONOR, _PASSING = (
    int(use) for use in (Use.TARGET, Use.HELD, Use.WANTED, Use.SKIPPED, Use.DONOR, Use.PASSING)
)
_HOLDERS = {
    _TARGET: "it was asked for",
    _HELD: "a tensor holds it",
    _WANTED: "backward or other pending work needs it",
}
_CUTS = {
    Kind.MAP: "its readers would compute it many times, or reshape it across its strides",
    Kind.VIEW: "its readers reshape it across its strides",
    Kind.REDUCE: "a reduction must end before it is read",
    Kind.CONCATENATE: "a concatenation must be whole before it is read",
    Kind.SCATTER: "it is a write",
}


class Sweep(IntFlag):
    """What a loop needs of the order in which it runs. One that reduces columns cannot go row by
    row with the loops before it, so work that could is kept out of its group."""

    ANY = 0
    ROWS = 1
    COLUMNS = 2


class Access(NamedTuple):
    """A value, indexed by the axes of a group."""

    slot: int
    offset: int
    strides: tuple[int, ...]


class Seams(NamedTuple):
    """A concatenation that is never built: the loop is cut where its pieces meet, and each part
    loads its own piece. `pieces` maps the index on `axis` where each starts to its storage."""

    axis: int
    pieces: dict[int, Access]


@dataclass(eq=False)
class Group:
    level: int
    shape: tuple[int, ...]
    order: tuple[int, ...]
    reduced_axes: tuple[int, ...] | None = None
    # Each access computed here, with its operands. Any other access is a load.
    computed: dict[Access, tuple[Access, ...]] = field(default_factory=dict)
    stores: list[tuple[Access, Access]] = field(default_factory=list)  # (where, what)
    reductions: list[tuple[int, Access]] = field(default_factory=list)
    seams: dict[int, Seams] = field(default_factory=dict)
    sweep: Sweep = Sweep.ANY

    def __post_init__(self) -> None:
        self.size = math.prod(self.shape)

    def cuts(self, *more: Seams) -> list[list[int]]:
        """For each axis, the indices where a part of the loop starts."""
        cuts = [{0} for _ in self.shape]
        for seams in (*self.seams.values(), *more):
            cuts[seams.axis].update(seams.pieces)
        return [sorted(each) for each in cuts]


def _moving(layout: Layout, strides: tuple[int, ...] | None = None) -> tuple[int, ...]:
    pairs = zip(layout.shape, strides or layout.strides, strict=True)
    return tuple([stride if size > 1 else 0 for size, stride in pairs])


class Grouping:
    """`groups` in running order; `reasons`, the slots they fill and why each is stored; and `kept`,
    the slots that must outlive the plan because someone refers to them or to work that reads them.
    """

    def __init__(self, nodes: list[Descriptor], store_first: frozenset[int] = frozenset()) -> None:
        self.nodes = nodes
        self.groups: list[Group] = []
        self.reasons: dict[int, str] = {}
        self.kept: set[int] = set()
        self._store_first = store_first
        self._levels: dict[tuple[int, tuple[int, ...]], list[Group]] = {}
        self._accesses: list[dict[tuple[Group, Access], None]] = [{} for _ in nodes]
        # For values loaded as pieces of a concatenation: the highest level that does so.
        self._loaded_at: dict[int, int] = {}
        self._spliced: set[int] = set()
        self._strides = [_moving(node.layout) for node in nodes]
        self._measure()
        for slot in reversed(range(len(nodes))):
            self._place(slot)
        self.groups.sort(key=lambda group: -group.level)

    def _measure(self) -> None:
        """For each value: what recomputing it costs, the large inputs that only it keeps, and
        whether it follows from a large reduction of rows."""
        self._costs: list[int] = []
        self._pinned: list[int] = []
        self._after_rows: list[bool] = []
        for slot, node in enumerate(self.nodes):
            cost = pinned = 0
            if node.kind in (Kind.MAP, Kind.VIEW):
                for operand in node.operands:
                    pinned |= self._pinned[operand]
                    if (
                        node.kind == Kind.VIEW
                        or self.nodes[operand].layout.size == node.layout.size
                    ):
                        cost += self._costs[operand]
                if node.kind == Kind.MAP:
                    cost += sum(map(instruction_cost, node.detail.instructions))
            elif node.layout.nbytes >= _BEYOND_CACHE and (node.operands or node.use & _DONOR):
                pinned = 1 << slot
            self._costs.append(min(cost, 1 << 20))
            self._pinned.append(pinned)
            self._after_rows.append(
                self._sweep_of(node) == Sweep.ROWS
                if node.kind == Kind.REDUCE
                else any(self._after_rows[operand] for operand in node.operands)
            )

    def _sweep_of(self, reducing: Descriptor) -> Sweep:
        layout = self.nodes[reducing.operands[0]].layout
        _, axes, order = reducing.detail
        if layout.nbytes < _BEYOND_CACHE or reducing.layout.size == 1:
            return Sweep.ANY
        return Sweep.COLUMNS if order[0] in axes else Sweep.ROWS

    def _group(self, level: int, layout: Layout, slot: int) -> Group:
        """The group in which to make a value, by a loop over `layout`."""
        node, peers = self.nodes[slot], self._levels.setdefault((level, layout.shape), [])
        if node.kind == Kind.REDUCE:
            axes, order, sweep = node.detail.axes, node.detail.order, self._sweep_of(node)
        else:
            axes, order, sweep = None, layout.order, Sweep(self._after_rows[slot])
        for group in peers:
            if group.sweep | sweep == Sweep.ROWS | Sweep.COLUMNS:
                continue
            if axes is not None:
                is_free = group.reduced_axes is None
                if group.seams or not (
                    is_free or (group.reduced_axes, group.order) == (axes, order)
                ):
                    continue
                group.reduced_axes, group.order = axes, order
            group.sweep |= sweep
            return group
        peers.append(Group(level, layout.shape, order, axes, sweep=sweep))
        self.groups.append(peers[-1])
        return peers[-1]

    def _ask(self, group: Group, slot: int, shaped: Layout) -> Access:
        """Have a group whose shape is that of `shaped` read a value, broadcast to it."""
        access = Access(slot, 0, self.nodes[slot].layout.broadcast_strides(shaped))
        self._accesses[slot][group, access] = None
        return access

    def _operands(self, group: Group, access: Access) -> tuple[Access, ...] | None:
        """How an access to a value reaches its operands, if that is affine."""
        node = self.nodes[access.slot]
        layout = node.layout
        direct = not access.offset and access.strides == self._strides[access.slot]
        direct = direct and group.shape == layout.shape
        region = None
        found = [Access(node.operands[0], 0, (0,) * len(group.shape))] if node.looks_up else []
        for operand in node.operands[len(found) :]:
            if node.kind == Kind.VIEW:
                start, strides = node.detail.offset, _moving(node.detail.view)
            else:
                start, strides = 0, self.nodes[operand].layout.broadcast_strides(layout)
            if not direct:
                if region is None:
                    view = Layout(group.shape, layout.dtype, access.strides)
                    region = Region(layout, view, access.offset)
                if (moved := region.translate(strides)) is None:
                    return None
                start, strides = start + moved[0], moved[1]
            found.append(Access(operand, start, strides))
        return tuple(found)

    def _compute(self, group: Group, access: Access, operands: tuple[Access, ...]) -> None:
        group.computed[access] = operands
        for operand in operands:
            self._accesses[operand.slot][group, operand] = None

    def _covers(self, group: Group, access: Access) -> bool:
        """Whether an access visits each element of its value once."""
        layout = self.nodes[access.slot].layout
        if group.size != layout.size:
            return False
        if access.strides == self._strides[access.slot] and group.shape == layout.shape:
            return True
        return Layout(group.shape, layout.dtype, [abs(each) for each in access.strides]).dense

    def _is_fill(self, node: Descriptor) -> bool:
        return not node.detail.instructions and self.nodes[node.operands[0]].layout.size == 1

    def _must_store(self, slot: int, covered: bool) -> bool:
        node = self.nodes[slot]
        if node.use & _TARGET:
            return True
        if node.kind == Kind.VIEW or not node.use & (_HELD | _WANTED) or self._is_fill(node):
            return False
        if node.use & _SKIPPED:
            return True
        if node.use & (_PASSING | _WANTED) == _PASSING:
            return False
        if node.use & _HELD or not covered:
            return covered
        return (
            node.layout.nbytes < _BEYOND_CACHE
            or self._costs[slot] > _WORTH_RECOMPUTING
            or self._pinned[slot].bit_count() > 1
        )

    def _reason(self, slot: int, otherwise: str) -> str:
        use = self.nodes[slot].use
        return next((reason for flag, reason in _HOLDERS.items() if use & flag), otherwise)

    def _inline(self, slot: int, top: int) -> bool:
        """Try to compute an elementwise value or a view inside the loops that need it."""
        node = self.nodes[slot]
        uses = {use: self._operands(*use) for use in self._accesses[slot]}
        if not uses or None in uses.values() or slot in self._store_first:
            return False
        first = [use for use in uses if use[0].level == top]
        covering = [use for use in first if self._covers(*use)]
        affordable = (
            node.kind == Kind.VIEW
            or sum(group.size for group, _ in uses) <= node.layout.size
            or (self._costs[slot] <= _CHEAP and len(uses) <= 8)
        )
        must_store = self._must_store(slot, bool(covering))
        if must_store or not affordable:
            if len(covering) != len(first) or len(first) > 2:
                return False
            if must_store or len(first) < len(uses):
                uses = {use: uses[use] for use in first}
                group, access = covering[0]
                group.stores.append((access, access))
                self.reasons[slot] = self._reason(slot, "a later loop needs it too")
        for (group, access), operands in uses.items():
            self._compute(group, access, operands or ())
        return True

    def _read_in_pieces(self, slot: int) -> bool:
        """Try to have the readers of a concatenation, such as a roll, load its pieces."""
        node, uses = self.nodes[slot], self._accesses[slot]
        if node.layout.size < WORTH_SEAMS or node.use & (_TARGET | _SKIPPED) or not uses:
            return False
        seams, start = Seams(node.detail, {}), 0
        for operand in node.operands:
            piece = self.nodes[operand]
            if piece.kind not in (Kind.INPUT, Kind.VIEW) or piece.layout.code != node.layout.code:
                return False
            seams.pieces[start] = (
                Access(piece.operands[0], piece.detail.offset, _moving(piece.detail.view))
                if piece.kind == Kind.VIEW
                else Access(operand, 0, self._strides[operand])
            )
            start += piece.layout.shape[seams.axis]
        if not all(
            (group.shape, *access[1:]) == (node.layout.shape, 0, self._strides[slot])
            and not group.reductions
            and all(self.nodes[where.slot].kind != Kind.SCATTER for where, _ in group.stores)
            and math.prod(map(len, group.cuts(seams))) <= _MOST_PARTS
            for group, access in uses
        ):
            return False
        for group, _ in uses:
            group.seams[slot] = seams
            for source, _, _ in seams.pieces.values():
                self._loaded_at[source] = max(self._loaded_at.get(source, -1), group.level)
        return True

    def _store_pieces(self, node: Descriptor, slot: int, level: int) -> None:
        """The pieces of a concatenation that is only a piece of this one go straight to their
        places too, as the blocks of a matrix do."""
        dtype, strides, waiting = node.layout.dtype, node.layout.strides, [(node, 0)]
        while waiting:
            joined, offset = waiting.pop()
            for operand in joined.operands:
                given = self.nodes[operand]
                piece = Layout(given.layout.shape, dtype, strides)
                is_nested = given.kind == Kind.CONCATENATE and given.layout.dtype == dtype
                if is_nested and not given.use and operand not in self._spliced:
                    self._spliced.add(operand)
                    waiting.append((given, offset))
                else:
                    group = self._group(level, piece, slot)
                    where = Access(slot, offset, _moving(piece))
                    group.stores.append((where, self._ask(group, operand, piece)))
                offset += piece.shape[joined.detail] * strides[joined.detail]

    def _place(self, slot: int) -> None:
        node = self.nodes[slot]
        if node.use & (_TARGET | _HELD | _WANTED):
            self.kept.add(slot)
        if node.kind == Kind.INPUT:
            return
        levels = [group.level for group, _ in self._accesses[slot]]
        top = max([*levels, self._loaded_at.get(slot, -1)])
        if slot in self._loaded_at:
            is_stored = True
        elif node.kind == Kind.CONCATENATE:
            is_needed = bool(levels) or slot not in self._spliced or slot in self.kept
            is_stored = is_needed and not self._read_in_pieces(slot)
        elif node.kind == Kind.VIEW and not levels:
            is_stored = bool(node.use & _TARGET)
        else:
            is_stored = node.kind not in (Kind.MAP, Kind.VIEW) or not self._inline(slot, top)
        if not is_stored:
            if slot in self.kept and slot not in self.reasons:
                self.kept.update(node.operands)
            return
        self.reasons[slot] = self._reason(slot, _CUTS[node.kind])
        whole = Access(slot, 0, self._strides[slot])
        if node.kind == Kind.REDUCE:
            (operand,) = node.operands
            layout = self.nodes[operand].layout
            group = self._group(top + 1, layout, slot)
            group.reductions.append((slot, self._ask(group, operand, layout)))
        elif node.kind == Kind.CONCATENATE:
            self._store_pieces(node, slot, top + 1)
        elif node.kind == Kind.SCATTER:
            parts = scatter_parts(node.layout, len(node.operands))
            group = self._group(top + 1, parts[0][0], slot)
            for operand, (part, start) in zip(node.operands, parts, strict=True):
                where = Access(slot, start, _moving(part))
                group.stores.append((where, self._ask(group, operand, part)))
        else:
            group = self._group(top + 1, node.layout, slot)
            self._compute(group, whole, self._operands(group, whole) or ())
            group.stores.append((whole, whole))
