"""Turns a small branch of plain arithmetic into a choice between its two values.

    crc = (crc >> 1) ^ KEY if crc & 1 else crc >> 1

A branch on data is often mispredicted, which costs more than computing both sides.
"""

from __future__ import annotations

import itertools

from fusers.loops.back.program import Block, If, Let, Move, Operand, Poll, Statement, Var

_MOST_STATEMENTS = 6
_QUICK = frozenset(
    {"add", "subtract", "multiply", "negative", "absolute", "copy", "cast", "where", "maximum",
     "minimum", "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift", "invert"}
)  # fmt: skip


def _is_quick(statement: Statement) -> bool:
    if isinstance(statement, Move):
        return statement.cell.type[0] in "biuf"
    if not isinstance(statement, Let) or statement.op not in _QUICK:
        return False
    return all(
        each.type[0] in "biuf" and each.type != "f2" and not getattr(each, "is_cell", False)
        for each in (statement.out, *statement.args)
    )


def _chosen(branch: If, is_serial: bool) -> list[Statement] | None:
    sides = branch.then.body, branch.orelse.body
    if not all(len(side) <= _MOST_STATEMENTS and all(map(_is_quick, side)) for side in sides):
        return None
    moves: list[dict[Var, Operand]] = [
        {each.cell: each.value for each in side if isinstance(each, Move)} for side in sides
    ]
    # A value that only one side gives is seldom changed, or says that a jump is under way.
    if moves[0].keys() != moves[1].keys():
        return None
    found: list[Statement] = [each for side in sides for each in side if isinstance(each, Let)]
    for cell, value in moves[0].items():
        out = Var(cell.type)
        # A blend can be vectorised, which is no use if one trip needs the last one's value.
        op = "where" if cell.type[0] == "f" else "pick" if is_serial else "blend"
        found += [Let(out, op, (branch.test, value, moves[1][cell])), Move(cell, out)]
    return found


def select(block: Block) -> None:
    old, block.body = block.body, []
    # A loop's body begins by reading the cells that come round from the last trip.
    head = itertools.takewhile(lambda each: not isinstance(each, Poll), old)
    has_poll = any(isinstance(each, Poll) for each in old)
    is_serial = has_poll and any(isinstance(each, Let) for each in head)
    for each in old:
        for inner in each.blocks():
            select(inner)
        block.body += (_chosen(each, is_serial) if isinstance(each, If) else None) or [each]
