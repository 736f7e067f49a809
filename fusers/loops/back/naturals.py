"""Which integers are not negative, short of an overflow.

As an index, such a one needs no code to count from the end. Were it negative after all, it would
be taken for out of range, and Python would run the statement.
"""

from __future__ import annotations

from fusers.loops.back.program import Const, Let, Loop, Operand, Program, walk

_OF_ALL = ("add", "multiply", "minimum", "floor_divide", "right_shift", "copy")
_OF_ANY = ("maximum", "bitwise_and")


def naturals(program: Program) -> set[Operand]:
    found: set[Operand] = {*program.sizes}
    # For a test, the greater and the lesser where it holds.
    orders: dict[Operand, tuple[Operand, ...]] = {}
    for each in walk(program.body):
        if isinstance(each, Loop):
            found.add(each.counter)
        if not isinstance(each, Let):
            continue
        op, args = each.op, each.args
        if op in ("greater", "less"):
            orders[each.out] = args if op == "greater" else args[::-1]
        if each.out.type != "i8":
            continue
        known = [
            x in found or (isinstance(x, Const) and x.type == "i8" and x.value >= 0) for x in args
        ]
        if op == "where":
            is_natural = (any if orders.get(args[0]) == args[1:] else all)(known[1:])
        elif op in _OF_ALL + _OF_ANY:
            is_natural = (any if op in _OF_ANY else all)(known)
        else:
            is_natural = (op == "remainder" and known[1]) or (
                op == "cast" and args[0].type[0] in "bu"
            )
        if is_natural:
            found.add(each.out)
    return found
