"""Has a backward block touch its gradients less often. Additions to them commute."""

from __future__ import annotations

from collections.abc import Callable

from fusers.loops.back import program as p
from fusers.loops.back.builder import constant
from fusers.loops.back.program import Block, Operand, Var


def _looks_at_gradients(statement: p.Statement, cell: Operand | None) -> bool:
    """At this cell, or else at any shadow."""
    if statement.blocks():
        return True
    if cell is None:
        return isinstance(statement, p.Take)
    return not isinstance(statement, p.Give) and cell in (
        *statement.reads(),
        getattr(statement, "cell", None),
    )


def _next_give(
    body: list[p.Statement],
    start: int,
    target: Operand,
    index: Operand | None,
    value: Operand | None,
) -> p.Give | None:
    """The next addition to this place, of this value if one is given, unless it is read first."""
    for each in body[start + 1 :]:
        is_there = isinstance(each, p.Give) and (each.target, each.index) == (target, index)
        if isinstance(each, p.Give) and is_there and value in (None, each.value):
            return each
        if _looks_at_gradients(each, target if index is None else None):
            break
    return None


def tidy(block: Block) -> None:
    """The gradient of `x += y` is taken from `x` and given back, so it can stay where it is. And
    several additions to one place become one."""
    body = block.body
    for each in [*body]:
        if isinstance(each, p.Take) and not each.is_left:
            if give := _next_give(body, body.index(each), each.buffer, each.index, each.out):
                each.is_left = True
                body.remove(give)
        elif isinstance(each, p.Move) and (place := body.index(each)):
            read = body[place - 1]
            if not (isinstance(read, p.Let) and read.args == (each.cell,)):
                continue
            if give := _next_give(body, place, each.cell, None, read.out):
                body.remove(each)
                body.remove(give)
    for each in [x for x in body if isinstance(x, p.Give) and x.value.type != "f2"]:
        if later := _next_give(body, body.index(each), each.target, each.index, None):
            total = Var(each.value.type)
            body.insert(body.index(later), p.Let(total, "add", (each.value, later.value)))
            later.value = total
            body.remove(each)
    # At the end, they leave the arithmetic in one piece.
    for each in [x for x in body if isinstance(x, p.Give) and x.index is not None]:
        rest = body[body.index(each) + 1 :]
        if not any(_looks_at_gradients(x, None) or isinstance(x, p.Exit) for x in rest):
            body.remove(each)
            body.append(each)


def _order_freely(loop: p.Loop, may_alias: Callable[[Operand, Operand], bool]) -> None:
    """Mark a loop whose trips can run in any order, and the additions that no other trip meets."""
    body = loop.body.body
    gives = [each for each in body if isinstance(each, p.Give)]
    cells = {each.target for each in gives if each.index is None}

    def is_read(each: p.Statement) -> bool:
        if isinstance(each, p.Take) and each.is_left:
            return not any(x.index and may_alias(each.buffer, x.target) for x in gives)
        return isinstance(each, p.Let | p.Load | p.Poll) and cells.isdisjoint(each.reads())

    loop.is_unordered = loop.is_parallel or all(x in gives or is_read(x) for x in body)
    inner = {getattr(each, "out", None) for each in body} | {*loop.taped, loop.counter}
    adjacent: set[Operand] = {loop.counter}
    for each in body:
        match each:
            case p.Let(out, "add", args) if adjacent & {*args} and not inner.issuperset(args):
                adjacent.add(out)
    alone: list[p.Give] = []
    for each in gives if loop.is_parallel else ():
        if each.index in adjacent and not any(may_alias(each.target, x.target) for x in alone):
            each.is_alone = True
            alone.append(each)


def hoisted(loop: p.Loop, may_alias: Callable[[Operand, Operand], bool]) -> list[p.Statement]:
    """An innermost loop, with what is the same on every trip read before it. What it adds to one
    element is added once, after it."""
    body = loop.body.body
    if any(each.blocks() for each in body):
        return [loop]
    gives = [each for each in body if isinstance(each, p.Give)]
    takes = [each for each in body if isinstance(each, p.Take)]
    changed = [x.target for x in gives if x.index] + [x.buffer for x in takes if not x.is_left]
    stored = [each.buffer for each in body if isinstance(each, p.Store)]
    inner: set[Operand] = {loop.counter, *loop.taped, *[x.target for x in gives if not x.index]}
    inner.update(each.cell for each in body if isinstance(each, p.Move))

    def is_steady(each: p.Statement) -> bool:
        if isinstance(each, p.Take | p.Load):
            others = changed if isinstance(each, p.Take) else stored
            if any(may_alias(each.buffer, other) for other in others):
                return False
        return isinstance(each, p.Let | p.Take | p.Load) and inner.isdisjoint(each.reads())

    around, after = Block(), list[p.Statement]()
    for each in [*body]:
        if is_steady(each):
            around.body.append(each)
            body.remove(each)
        elif isinstance(each, p.Pop):
            inner.update(each.values)
        elif out := getattr(each, "out", None):
            inner.add(out)
    for give in gives:
        is_read = any(may_alias(give.target, x.buffer) for x in takes) if give.index else True
        if not is_read and inner.isdisjoint((give.target, give.index)):
            cell, total = Var(give.value.type, is_cell=True), Var(give.value.type)
            around.body.append(p.Move(cell, constant(cell.type, 0)))
            after += [p.Let(total, "copy", (cell,)), p.Give(give.target, give.index, total)]
            give.target, give.index = cell, None
    _order_freely(loop, may_alias)
    if not around.body:
        return [loop]
    # With no trips, those elements may not exist.
    around.body += [loop, *after]
    test = p.Let(Var("b1"), "greater", (loop.count, p.ZERO))
    return [test, p.If(test.out, around, Block())]
