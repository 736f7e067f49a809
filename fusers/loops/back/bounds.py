"""Takes the checks out of inner loops.

    for j in range(n):
        y[j] += x[j + 1]

`j + 1` is linear in the counter. If it neither overflows nor leaves `x` on the first trip and the
last, it does on none. So that is tested once, and chooses between a copy of the loop with no
checks, which the C compiler can vectorise, and the loop as it was. Those tests are often linear in
the counter of the loop around, and then move out of that one in the same way.

A variable that each trip moves by the same step is linear too. So a `while` first makes, with no
checks, as many trips as would keep its linear indices in range.
"""

from __future__ import annotations

from dataclasses import replace

from fusers.loops.back import staging
from fusers.loops.back.builder import Builder
from fusers.loops.back.ends import Ends, overlap
from fusers.loops.back.jamming import jammed
from fusers.loops.back.program import (
    FALSE,
    ZERO,
    Block,
    Const,
    Copier,
    Let,
    Loop,
    Move,
    Operand,
    Poll,
    Var,
    needs,
    walk,
    whole,
)

# A loop with no poll must end within a moment.
_MOST_WORK = 1 << 27
_FEWEST_TRIPS, _MOST_UNPOLLED = 4, 64
# Each copy of a loop is more work for the C compiler, so only a small one that has loops gets one.
_MOST_COPIED = 160


def _work(loop: Loop) -> int:
    polls = [each.work for each in loop.body.body if isinstance(each, Poll)]
    return sum(each.value for each in polls if isinstance(each, Const)) or 1


def _stage(loop: Loop, builder: Builder) -> None:
    """Emit the loop, and a copy in stages if it has calls, for where its arrays lie apart."""
    ends = Ends(loop, builder, set()) if staging.may_gain(loop) else None

    def moves_on(each: staging.Access) -> bool:
        return ends is not None and ends.is_linear(each.index) and each.buffer not in ends.inner

    if ends is None or not (stages := staging.stages(loop, moves_on)):
        return builder.emit(loop)

    failures = []
    for x, y in staging.conflicts(loop.body.body):
        if stages[x] != stages[y] and x.buffer is y.buffer:
            failures.append(builder.test("equal", *ends.ends[x.index]))
        elif stages[x] != stages[y]:
            failures.append(overlap(builder, *[(z.buffer, ends.ends[z.index]) for z in (x, y)]))
    block = builder.block
    if failures:
        branch = builder.branch(builder.any(failures))
        branch.then.body.append(loop)
        block = branch.orelse
    body = Block()
    body.body = sorted(loop.body.body, key=stages.__getitem__)
    staged = replace(loop, body=body, is_staged=True, taped=())
    staged = (copier := Copier()).statement(staged, block)
    staged.taped = tuple(copier.names.get(each, each) for each in loop.taped)
    block.body.append(staged)


def _begin_unchecked(loop: Loop, builder: Builder) -> None:
    """For a `while` whose trips nobody counts. The loop as it was goes on from where that ends."""
    probe, count = Ends(replace(loop, count=whole(2)), builder, set(), True), None
    for each in walk(loop.body):
        is_index = isinstance(each, Let) and each.op == "index" and each in probe.settled
        if isinstance(each, Let) and is_index and probe.is_linear(each.out):
            (first, second), size = probe.ends[each.out], probe.ends.get(each.args[1], each.args)[1]
            slope = builder.subtract(second, first)
            end = builder.where(builder.test("less", slope, ZERO), whole(-1), size)
            most = builder.let("range_size", "i8", first, end, slope)
            count = builder.let("minimum", "i8", most, count or whole(_MOST_WORK // _work(loop)))
    if count is None or loop.stop is None:
        return builder.emit(loop)
    ends = Ends(replace(loop, count=count), builder, set(), True)
    first_part, has_stopped = ends.unchecked(builder.block, False), Var("b1", is_cell=True)
    assert first_part.stop
    first_part.count = builder.where(builder.any(dict.fromkeys(ends.failures)), ZERO, count)
    first_part.out = Var("i8")
    first_part.body.body.append(Move(has_stopped, first_part.stop))
    builder.emit(Move(has_stopped, FALSE))
    builder.emit(first_part)
    builder.emit(Poll(builder.multiply(first_part.out, whole(_work(loop)))))
    builder.branch(builder.read(has_stopped)).orelse.body.append(loop)


def _split(
    loop: Loop, builder: Builder, doubts: set[Operand], used: set[Operand], has_loops: bool
) -> None:
    start = len(builder.block.body)
    ends = Ends(loop, builder, doubts)
    gains = [each.out for each in ends.settled if isinstance(each, Let)]
    if not (doubts.intersection(gains) if has_loops else gains or staging.may_gain(loop)):
        del builder.block.body[start:]
        builder.block.known.clear()
        builder.emit(loop)
        return
    if not has_loops:
        ends.failures.append(builder.test("greater", loop.count, whole(_MOST_WORK // _work(loop))))
    doubts.update(ends.failures)
    branch = builder.branch(builder.any(dict.fromkeys(ends.failures)))
    branch.then.body.append(loop)
    with builder.inside(branch.orelse):
        _stage(jammed(ends.unchecked(branch.orelse, has_loops), builder, used), builder)
        if not has_loops:
            builder.emit(Poll(builder.multiply(loop.count, whole(_work(loop)))))


def _hoist(block: Block, doubts: set[Operand], used: set[Operand]) -> None:
    old, block.body = block.body, []
    block.known.clear()
    builder = Builder(block)
    for each in old:
        for inner in each.blocks():
            # What is computed here may not be reused there, since blocks are copied apart.
            inner.parent = None
            _hoist(inner, doubts, used)
        if not (isinstance(each, Loop) and any(isinstance(x, Poll) for x in each.body.body)):
            block.body.append(each)
            continue
        inside = [*walk(each.body)]
        has_loops = any(isinstance(x, Loop) for x in inside)
        count = each.count.value if isinstance(each.count, Const) else None
        if not has_loops and count is not None and count <= _MOST_UNPOLLED:
            builder.emit(Poll(whole(count * _work(each))))
            each.body.body = [x for x in each.body.body if not isinstance(x, Poll)]
        is_worth_it = count is None or _FEWEST_TRIPS <= count <= _MOST_WORK
        is_deep = any(
            isinstance(y, Loop) for x in inside if isinstance(x, Loop) for y in walk(x.body)
        )
        if is_worth_it and not (is_deep or (has_loops and len(inside) > _MOST_COPIED)):
            _split(each, builder, doubts, used, has_loops)
        elif count and count > _MOST_WORK and not (has_loops or {each.out, each.counter} & used):
            _begin_unchecked(each, builder)
        else:
            block.body.append(each)


def hoist_checks(block: Block) -> None:
    _hoist(block, set(), {operand for each in walk(block) for operand in needs(each)})
