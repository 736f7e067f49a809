"""Joins a reduction over rows with the loops that use it, so that each row is read once."""

from __future__ import annotations

from collections import deque

from fusers.common.planning.descriptors import Descriptor
from fusers.common.planning.plan import Loop, Operand, Phase

# A row must stay in cache, and there must be enough rows to share out unless all is small.
_LONGEST_ROW = 1 << 17
_FEWEST_ROWS = 8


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


def _can_join(nodes: list[Descriptor], run: list[Loop], loop: Loop, rows: int) -> bool:
    shared = loop.reads & set().union(*[each.writes for each in run])
    if (loop.split[0] if loop.reductions else loop.size) % rows:
        return False
    common = loop.reads & set().union(*[each.reads for each in run])
    if not shared and not any(nodes[slot].layout.size >= loop.size > rows for slot in common):
        return False
    ends = [(loop, operand) for operand in loop.inputs]
    ends += [(each, operand) for each in run for operand in each.outputs]
    return loop.size // rows <= _LONGEST_ROW and all(
        is_row_local(each, operand, rows, nodes[operand.slot].layout.nbytes)
        for each, operand in ends
        if operand.slot in shared
    )


def into_phases(nodes: list[Descriptor], loops: list[Loop]) -> list[Phase]:
    phases = []
    rest = deque(loops)
    while rest:
        run = [rest.popleft()]
        rows = run[0].split[0]
        worthwhile = rows >= _FEWEST_ROWS or run[0].size <= _LONGEST_ROW
        if run[0].reductions and run[0].size // rows <= _LONGEST_ROW and worthwhile:
            # A loop may move ahead of those that stay out, if it reads nothing that they write.
            candidates, rest = rest, deque()
            later: set[int] = set()
            for loop in candidates:
                if later.isdisjoint(loop.reads) and _can_join(nodes, run, loop, rows):
                    run.append(loop)
                else:
                    rest.append(loop)
                    later |= loop.writes
        phases.append(Phase(tuple(run), rows if len(run) > 1 else 0))
    return phases
