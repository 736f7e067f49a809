"""Makes several trips of a loop in one pass of the loop inside it.

    for k in range(n):                      for k in range(0, n, 4):
        for j in range(m):                      for j in range(m):
            c[j] += a[k] * b[k, j]                  c[j] = c[j] + a[k] * b[k, j] + a[k + 1] * ...

Each element of `c` is then read and written a quarter as often. It gets its terms in the same
order, so the bits are the same, provided that nothing else which is read lies in `c`.
"""

from __future__ import annotations

from dataclasses import replace

from fusers.loops.back.builder import Builder
from fusers.loops.back.emit import is_call
from fusers.loops.back.ends import Ends, overlap
from fusers.loops.back.program import (
    ONE,
    ZERO,
    Block,
    Const,
    Copier,
    Let,
    Load,
    Loop,
    Move,
    Operand,
    Poll,
    Statement,
    Store,
    Var,
    whole,
)

_TRIPS, _MOST_STATEMENTS = 4, 24
_SHORTEST = whole(8)
# How many of its operands may vary, for an operation to be linear.
_LINEAR = {"add": 2, "subtract": 2, "multiply": 1}


def _is_plain(statement: Statement) -> bool:
    if isinstance(statement, Let):
        is_local = not any(getattr(each, "is_cell", False) for each in statement.args)
        return is_local and not (statement.exit or is_call(statement))
    return isinstance(statement, Load)


def _inner(loop: Loop) -> Loop | None:
    """The loop inside, if that ends by writing to the same elements on every trip of this one."""
    *before, inner = [x for x in loop.body.body if not isinstance(x, Poll)] or [loop]
    if not isinstance(inner, Loop) or inner is loop or not inner.body.body:
        return None
    if any(each.stop or each.taped or each.is_backward for each in (loop, inner)):
        return None
    *rest, store = inner.body.body
    before = [x for x in before if not (isinstance(x, Move) and isinstance(x.value, Const))]
    if not (isinstance(store, Store) and all(map(_is_plain, before + rest))):
        return None
    varying, curved = set[Operand]([loop.counter]), set[Operand]()
    for each in before + rest:
        assert isinstance(each, Let | Load)
        count = sum(x in varying for x in each.reads())
        if count or isinstance(each, Load):
            varying.add(each.out)
            is_linear = isinstance(each, Let) and count <= _LINEAR.get(each.op, 0)
            curved.update([each.out] * (not is_linear or not curved.isdisjoint(each.reads())))
    ends, loads = (
        Ends(inner, Builder(Block()), set()),
        [x for x in before + rest if isinstance(x, Load)],
    )
    if not all(ends.of(x) and x not in curved for each in loads for x in each.reads()):
        return None
    is_update = {each.index for each in loads if each.buffer is store.buffer} == {store.index}
    is_steady = varying.isdisjoint((store.buffer, store.index, inner.count))
    is_simple = ends.is_linear(store.index) and not ends.settled and len(rest) < _MOST_STATEMENTS
    return inner if is_update and is_steady and is_simple else None


def _trip(loop: Loop, inner: Loop, counter: Operand, block: Block) -> Loop:
    """Emit what comes before the inner loop, and give that loop."""
    copier, before = Copier({loop.counter: counter}), loop.body.body[: loop.body.body.index(inner)]
    block.body += [copier.statement(each, block) for each in before if not isinstance(each, Poll)]
    return copier.statement(inner, block)


def _must_not(loop: Loop, inner: Loop, builder: Builder) -> Operand:
    """Every index is linear in both counters, so the first and the last trip bound it."""
    sides = []
    for counter in (ZERO, builder.subtract(loop.count, ONE)):
        start = len(builder.block.body)
        trip = _trip(loop, inner, counter, builder.block)
        found = builder.block.body[start:] + trip.body.body
        ends = Ends(trip, builder, set())
        sides.append(
            [(x.buffer, ends.of(x.index) or ()) for x in found if isinstance(x, Load | Store)]
        )
    *reads, written = [(x, (*first, *last)) for (x, first), (_, last) in zip(*sides, strict=True)]
    tests = [overlap(builder, each, written) for each in reads if each[0] is not written[0]]
    tests += [builder.test("equal", *written[1][:2]), builder.test("less", trip.count, _SHORTEST)]
    return builder.any(tests)


def _fuse(trips: list[Loop], builder: Builder) -> None:
    """What does not depend on the counter goes before the loop."""
    body, value = Block(builder.block), None
    inside: set[Operand] = {counter := Var("i8", body)}
    for trip in trips:
        copier = Copier({trip.counter: counter})
        *rest, store = trip.body.body
        assert isinstance(store, Store)
        for each in rest:
            if isinstance(each, Load) and each.buffer is store.buffer and value:
                copier.names[each.out] = value
                continue
            copy = copier.statement(each, body)
            is_inside = not inside.isdisjoint(copy.reads())
            inside.update([copy.out] * is_inside)  # type: ignore[attr-defined]
            (body if is_inside else builder.block).body.append(copy)
        store = copier.statement(store, body)
        value = store.value
    body.body.append(store)
    builder.emit(Loop(counter, trips[0].count, body, is_parallel=True))


def jammed(loop: Loop, builder: Builder, used: set[Operand]) -> Loop:
    """Emit the trips that can be made together, and give a loop for the rest."""
    if (inner := _inner(loop)) is None or inner.out in used:
        return loop
    count, size = Var("i8", is_cell=True), whole(_TRIPS)
    builder.emit(Move(count, ZERO))
    with builder.inside(builder.branch(builder.test("greater_equal", loop.count, size)).then):
        most = builder.let("floor_divide", "i8", loop.count, size)
        builder.emit(Move(count, builder.where(_must_not(loop, inner, builder), ZERO, most)))
    with builder.loop(groups := builder.read(count)) as group:
        first, block = builder.multiply(group, size), builder.block
        polls = [x for x in loop.body.body if isinstance(x, Poll) and x.exit]
        block.body += [Copier({loop.counter: first}).statement(each, block) for each in polls]
        trips = [_trip(loop, inner, builder.add(first, whole(k)), block) for k in range(_TRIPS)]
        _fuse(trips, builder)
        builder.emit(Poll(builder.multiply(trips[0].count, whole(8 * _TRIPS))))
    first, rest = builder.multiply(groups, size), Var("i8")
    loop.body.body.insert(0, Let(loop.counter, "add", (first, rest)))
    if loop.out:
        builder.emit(Let(loop.out, "maximum", (loop.count, ZERO)))
    return replace(loop, counter=rest, count=builder.subtract(loop.count, first), out=None)
