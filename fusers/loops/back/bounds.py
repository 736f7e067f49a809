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

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from fusers.loops.back import staging
from fusers.loops.back.builder import Builder
from fusers.loops.back.program import (
    FALSE,
    ONE,
    ZERO,
    Block,
    Check,
    Const,
    Copier,
    If,
    Let,
    Loop,
    Move,
    Operand,
    Poll,
    Pop,
    Statement,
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
_LINEAR = ("add", "subtract", "multiply")
_OVERFLOWS = tuple(f"{name}_overflows" for name in _LINEAR)


class _Ends:
    """The values on a loop's first and last trips, of what is the same or linear on all.

    `doubts` are the tests by which the loops inside choose their checked copies. One that
    `is_eager` also settles the indices that only some trips use.
    """

    def __init__(
        self, loop: Loop, builder: Builder, doubts: set[Operand], is_eager: bool = False
    ) -> None:
        self.builder, self.loop, self.doubts, self.is_eager = builder, loop, doubts, is_eager
        self.inner: set[Operand | None] = {*loop.taped}
        for each in walk(loop.body):
            self.inner.update(getattr(each, name, None) for name in ("out", "counter"))
            self.inner.update(each.values if isinstance(each, Pop) else getattr(each, "taped", ()))
        last = builder.subtract(loop.count, ONE)
        self.ends: dict[Operand, tuple[Operand, Operand]] = {loop.counter: (ZERO, last)}
        # Of a linear value, what would show that it has wrapped around, and so is not linear.
        self.wraps: dict[Operand, list[Operand]] = {}
        self.failures: list[Operand] = []
        self.settled: set[Statement] = set()
        # What stands for each of these in the copy.
        self.known: dict[Statement, Operand] = {}
        for read, step in self._inductions():
            first, by = builder.read(cast(Var, read.args[0])), step.args[1]
            moved = builder.multiply(by, last)
            self.ends[read.out] = first, builder.let(step.op, "i8", first, moved)
            self.wraps[read.out] = [
                builder.test("multiply_overflows", by, last),
                builder.test(f"{step.op}_overflows", first, moved),
            ]
        self._visit(loop.body, True)

    def _inductions(self) -> Iterator[tuple[Let, Let]]:
        """The read of each cell that is linear, and the statement that gives its next value."""
        inside = [*walk(self.loop.body)] if self.loop.has_one_end else []
        makers = {each.out: each for each in inside if isinstance(each, Let)}
        moves = [each for each in inside if isinstance(each, Move)]
        counts = Counter(each.cell for each in moves)
        for move in moves:
            step = makers.get(move.value) if counts[move.cell] == 1 else None  # type: ignore[arg-type]
            if step and step.op in ("add", "subtract") and move.cell.type == "i8":
                read, by = makers.get(step.args[0]), step.args[1]  # type: ignore[arg-type]
                is_head = read in self.loop.body.body and read and read.args == (move.cell,)
                if read and is_head and by not in self.ends and self._of(by):
                    yield read, step

    def is_linear(self, operand: Operand) -> bool:
        return operand in self.wraps or operand is self.loop.counter

    def _of(self, operand: Operand) -> tuple[Operand, Operand] | None:
        if operand in self.ends:
            return self.ends[operand]
        is_outer = operand not in self.inner and not (isinstance(operand, Var) and operand.is_cell)
        return (operand, operand) if is_outer else None

    def _visit(self, block: Block, is_certain: bool) -> None:
        for each in block.body:
            if isinstance(each, Let):
                self._let(each, is_certain)
                found = self._of(each.out) if is_certain and each.out in self.doubts else None
                if found:
                    self.known[each] = FALSE
                    self._settle(each, [*found, *self.wraps.get(each.out, ())])
            elif isinstance(each, Check) and (is_certain or each.fails in self.wraps):
                found = self._of(each.fails)
                if found:
                    self._settle(each, [*found, *self.wraps.get(each.fails, ())])
            for inner in each.blocks() if isinstance(each, If) else ():
                self._visit(inner, False)

    def _settle(self, statement: Statement, failures: list[Operand]) -> None:
        self.settled.add(statement)
        self.failures += failures

    def _let(self, let: Let, is_certain: bool) -> None:
        builder, op, out = self.builder, let.op, let.out
        args = [found for each in let.args if (found := self._of(each))]
        if len(args) < len(let.args) or any(x.type not in ("i8", "b1") for x in (out, *let.args)):
            return
        varying = [*map(self.is_linear, let.args)]
        wraps = [each for arg in let.args for each in self.wraps.get(arg, ())]
        sides = list(zip(*args, strict=True))
        if op == "index":
            if not (is_certain or self.is_eager) or varying[1]:
                return
            if not varying[0]:
                self.known[let] = wrapped = builder.let(op, "i8", *sides[0])
                self.ends[out], sides = (wrapped, wrapped), [(wrapped, sides[0][1])]
            else:
                self.ends[out], self.wraps[out], self.known[let] = args[0], wraps, let.args[0]
            self._settle(let, [*wraps, *[builder.test("outside", *side) for side in sides]])
        elif not any(varying):
            self.known[let] = value = builder.let(op, out.type, *sides[0])
            self.ends[out] = value, value
        elif let.args[0].type == "i8" and (op in _LINEAR + _OVERFLOWS or op == "outside"):
            if (op.startswith("multiply") and all(varying)) or (op == "outside" and varying[1]):
                return
            first, last = (builder.let(op, out.type, *side) for side in sides)
            self.ends[out] = first, last
            if op in _LINEAR:
                wraps += [builder.test(f"{op}_overflows", *side) for side in sides]
            self.wraps[out] = wraps

    def unchecked(self, block: Block, has_polls: bool) -> Loop:
        """The loop, less what is settled."""
        body = Block(block)
        copier = Copier({self.loop.counter: (counter := Var("i8", body))})
        names = copier.names

        def copy(source: Block, target: Block) -> None:
            for each in source.body:
                if isinstance(each, Let) and each in self.known:
                    names[each.out] = names.get(self.known[each], self.known[each])
                elif isinstance(each, Let) and each.op == "logical_or":
                    names[each.out] = Builder(target).any(names.get(x, x) for x in each.args)
                elif isinstance(each, If) and names.get(each.test) == FALSE:
                    copy(each.orelse, target)
                elif isinstance(each, If):
                    branch = Builder(target).branch(names.get(each.test, each.test))
                    for old, new in zip(each.blocks(), branch.blocks(), strict=True):
                        copy(old, new)
                elif each not in self.settled and (has_polls or not isinstance(each, Poll)):
                    target.body.append(copier.statement(each, target))

        copy(self.loop.body, body)
        self.doubts.update([names[each] for each in self.doubts if each in names])
        stop = self.loop.stop and names.get(self.loop.stop, self.loop.stop)
        taped = tuple(names.get(each, each) for each in self.loop.taped)
        return replace(self.loop, counter=counter, body=body, stop=stop, taped=taped)


def _work(loop: Loop) -> int:
    polls = [each.work for each in loop.body.body if isinstance(each, Poll)]
    return sum(each.value for each in polls if isinstance(each, Const)) or 1


def _stage(loop: Loop, builder: Builder) -> None:
    """Emit the loop, and a copy in stages if it has calls, for where its arrays lie apart."""
    ends = _Ends(loop, builder, set()) if staging.may_gain(loop) else None

    def moves_on(each: staging.Access) -> bool:
        return ends is not None and ends.is_linear(each.index) and each.buffer not in ends.inner

    if ends is None or not (stages := staging.stages(loop, moves_on)):
        return builder.emit(loop)

    def extent(each: staging.Access) -> list[Operand]:
        low, high = (builder.let(op, "i8", *ends.ends[each.index]) for op in ("minimum", "maximum"))
        return [builder.let("address", "i8", each.buffer, x) for x in (low, builder.add(high, ONE))]

    failures = []
    for x, y in staging.conflicts(loop.body.body):
        if stages[x] != stages[y] and x.buffer is y.buffer:
            failures.append(builder.test("equal", *ends.ends[x.index]))
        elif stages[x] != stages[y]:
            (low, high), (other_low, other_high) = extent(x), extent(y)
            tests = builder.test("less", low, other_high), builder.test("less", other_low, high)
            failures.append(builder.all(tests))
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
    probe, count = _Ends(replace(loop, count=whole(2)), builder, set(), True), None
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
    ends = _Ends(replace(loop, count=count), builder, set(), True)
    first_part, has_stopped = ends.unchecked(builder.block, False), Var("b1", is_cell=True)
    assert first_part.stop
    first_part.count = builder.where(builder.any(dict.fromkeys(ends.failures)), ZERO, count)
    first_part.out = Var("i8")
    first_part.body.body.append(Move(has_stopped, first_part.stop))
    builder.emit(Move(has_stopped, FALSE))
    builder.emit(first_part)
    builder.emit(Poll(builder.multiply(first_part.out, whole(_work(loop)))))
    builder.branch(builder.read(has_stopped)).orelse.body.append(loop)


def _split(loop: Loop, builder: Builder, doubts: set[Operand], has_loops: bool) -> None:
    start = len(builder.block.body)
    ends = _Ends(loop, builder, doubts)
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
        _stage(ends.unchecked(branch.orelse, has_loops), builder)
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
            _split(each, builder, doubts, has_loops)
        elif count and count > _MOST_WORK and not (has_loops or {each.out, each.counter} & used):
            _begin_unchecked(each, builder)
        else:
            block.body.append(each)


def hoist_checks(block: Block) -> None:
    _hoist(block, set(), {operand for each in walk(block) for operand in needs(each)})
