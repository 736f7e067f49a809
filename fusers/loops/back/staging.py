"""Lets a loop over elements call NumPy's vector routines on many at a time.

    for r in returns:                       for a strip of returns:
        cost += np.log(variance)                for r in it: kept[k] = variance; variance = ...
        variance = 0.1 * r * r + ...            logs = np.log(kept)
                                                for x in logs: cost += x

One element costs such a routine as much as a dozen. The statements are put in stages, between the
calls. That cannot be done if a call's argument depends on its result in an earlier trip.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

from fusers.loops.back.emit import is_call
from fusers.loops.back.program import Let, Load, Loop, Move, Operand, Statement, Store

Access = Load | Store
_MOST_STATEMENTS = 200


def may_gain(loop: Loop) -> bool:
    body = loop.body.body
    is_simple = not (loop.stop or loop.is_backward or any(each.blocks() for each in body))
    return is_simple and len(body) <= _MOST_STATEMENTS and any(map(is_call, body))


def _cell_of(statement: Statement) -> Operand | None:
    if isinstance(statement, Move):
        return statement.cell
    return next((each for each in statement.reads() if getattr(each, "is_cell", False)), None)


def conflicts(body: list[Statement]) -> list[tuple[Access, Access]]:
    """The pairs, in order, of which one could overwrite the other's element."""
    accesses = [each for each in body if isinstance(each, Access)]
    pairs = itertools.combinations(accesses, 2)
    return [(x, y) for x, y in pairs if isinstance(x, Store) or isinstance(y, Store)]


def stages(loop: Loop, moves_on: Callable[[Access], bool]) -> dict[Statement, int] | None:
    """Calls get odd numbers. `moves_on` says whether an index is linear in the counter. The caller
    must see that such accesses in two stages touch other memory, or one element in one trip."""
    body = loop.body.body
    if not all(isinstance(x, Let | Move | Access) and not getattr(x, "exit", None) for x in body):
        return None
    makers: dict[Operand, Statement] = {
        each.out: each for each in body if isinstance(each, Let | Load)
    }
    orders: list[tuple[Statement, Statement]] = [
        (makers[x], each) for each in body for x in each.reads() if x in makers
    ]
    ties: list[tuple[Statement, Statement]] = []
    firsts: dict[Operand, Statement] = {}
    for each in body:
        if cell := _cell_of(each):
            ties.append((firsts.setdefault(cell, each), each))
    for x, y in conflicts(body):
        if not (moves_on(x) and moves_on(y)) or (x.buffer is y.buffer and x.index is not y.index):
            ties.append((x, y))
        elif x.buffer is y.buffer:
            orders.append((x, y))
    orders += [*ties, *[(y, x) for x, y in ties]]
    calls = set(filter(is_call, body))
    found = {each: int(each in calls) for each in body}
    while late := [(x, y) for x, y in orders if found[y] < found[x] + (x in calls or y in calls)]:
        for first, then in late:
            least = found[first] + (first in calls or then in calls)
            found[then] = max(found[then], least + (least % 2 != (then in calls)))
        if max(found.values()) > 2 * len(calls):
            return None
    return found
