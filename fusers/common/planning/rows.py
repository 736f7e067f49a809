"""Joins a reduction over rows with the loops that use it, so that each row is read once."""

from __future__ import annotations

import heapq
from collections import Counter

from fusers.common.planning.descriptors import Descriptor
from fusers.common.planning.plan import Loop, Operand, Phase

# A row must stay in cache, and there must be enough rows to share out unless all is small.
_LONGEST_ROW = 1 << 17
_FEWEST_ROWS = 8
# Columns are reduced many rows at a time, and all of those must stay in cache.
_MOST_COLUMNS = 512
# A smaller matrix is still there for a second pass.
_WORTH_ONE_PASS = 1 << 18


def is_row_local(loop: Loop, operand: Operand, rows: int, nbytes: int) -> bool:
    """Whether part i of the loop touches only part i of the operand's `nbytes`."""
    if nbytes % rows:
        return False
    row_bytes = nbytes // rows
    low = high = operand.offset
    for size, stride in zip(loop.shape, operand.strides, strict=True):
        if rows > 1:
            taken = min(rows, size)
            if size % taken or rows % taken:
                return False
            rows, size = rows // taken, size // taken
            if stride * size != row_bytes * rows:
                return False
        low += min(stride, 0) * (size - 1)
        high += max(stride, 0) * (size - 1)
    return rows == 1 and low >= 0 and high < row_bytes


class _Run:
    """Loops that go through `rows` together."""

    def __init__(self, nodes: list[Descriptor], rows: int, joins_columns: bool) -> None:
        self.nodes, self.rows, self.joins_columns = nodes, rows, joins_columns
        # The reductions of columns among them, which are not whole until the last row.
        self.unfinished: set[int] = set()
        self.loops: list[Loop] = []
        self.reads: set[int] = set()
        self.writers: dict[int, list[Loop]] = {}

    def add(self, loop: Loop) -> set[int]:
        """Returns the slots by which more loops might now join."""
        new = {k for k in loop.reads - self.reads if self.nodes[k].layout.size > self.rows}
        self.unfinished |= loop.across(self.rows)
        self.loops.append(loop)
        self.reads |= loop.reads
        for slot in loop.writes:
            self.writers.setdefault(slot, []).append(loop)
        return new | loop.writes

    def _takes_columns(self, loop: Loop) -> bool:
        """Only one such loop can say how many rows go together."""
        outer, reduced, inner = loop.split
        fits = (outer, reduced) == (1, self.rows) and 1 < inner <= _MOST_COLUMNS
        return self.joins_columns and fits and loop.size >= _WORTH_ONE_PASS and not self.unfinished

    def can_take(self, loop: Loop) -> bool:
        nodes, rows, shared = self.nodes, self.rows, loop.reads & self.writers.keys()
        is_by_rows = not (loop.split[0] if loop.reductions else loop.size) % rows
        if shared & self.unfinished or not (is_by_rows or self._takes_columns(loop)):
            return False
        common = loop.reads & self.reads
        if not shared and not any(nodes[slot].layout.size >= loop.size > rows for slot in common):
            return False
        ends = [(loop, operand) for operand in loop.inputs]
        ends += [(each, x) for slot in shared for each in self.writers[slot] for x in each.outputs]
        return loop.size // rows <= _LONGEST_ROW and all(
            is_row_local(each, operand, rows, nodes[operand.slot].layout.nbytes)
            for each, operand in ends
            if operand.slot in shared
        )


def into_phases(nodes: list[Descriptor], loops: list[Loop], joins_columns: bool) -> list[Phase]:
    """A loop is tried only beside those with which it has a slot in common."""
    readers: dict[int, list[int]] = {}
    for place, loop in enumerate(loops):
        for slot in loop.reads:
            readers.setdefault(slot, []).append(place)
    # A loop may move ahead of those that stay out, if it reads nothing that they write.
    unwritten = Counter([slot for loop in loops for slot in loop.writes])
    phases, taken = [], set()
    for first, loop in enumerate(loops):
        if first in taken:
            continue
        rows = loop.split[0]
        worthwhile = rows >= _FEWEST_ROWS or loop.size <= _LONGEST_ROW
        may_grow = loop.reductions and loop.size // rows <= _LONGEST_ROW and worthwhile
        run, waiting, tried = _Run(nodes, rows, joins_columns), [first], {first}
        while waiting:
            place = heapq.heappop(waiting)
            each = loops[place]
            if place != first and (any(map(unwritten.get, each.reads)) or not run.can_take(each)):
                continue
            taken.add(place)
            unwritten.subtract(each.writes)
            slots = run.add(each)
            for slot in slots if may_grow else ():
                for later in readers.get(slot, ()):
                    if later > place and later not in taken and later not in tried:
                        tried.add(later)
                        heapq.heappush(waiting, later)
        phases.append(Phase(tuple(run.loops), rows if len(run.loops) > 1 else 0))
    return phases
