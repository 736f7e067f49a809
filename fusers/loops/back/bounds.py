"""Takes the checks out of innermost loops.

    for j in range(n):
        y[j] += x[j + 1]

`j + 1` is linear in the counter. If it neither overflows nor leaves `x` on the first trip and the
last, it does on none. So that is tested once, and chooses between a copy of the loop with no
checks, which the C compiler can vectorise, and the loop as it was.
"""

from __future__ import annotations

from dataclasses import replace

from fusers.loops.back.builder import Builder
from fusers.loops.back.program import (
    ONE,
    ZERO,
    Block,
    Check,
    Const,
    Copier,
    Let,
    Loop,
    Operand,
    Poll,
    Pop,
    Statement,
    Var,
    walk,
    whole,
)

# A loop with no poll must end within a moment.
_MOST_WORK = 1 << 27
_FEWEST_TRIPS = 4
_LINEAR = ("add", "subtract", "multiply")
_OVERFLOWS = tuple(f"{name}_overflows" for name in _LINEAR)


class _Ends:
    """The values on a loop's first and last trips, of what is the same or linear on all."""

    def __init__(self, loop: Loop, builder: Builder) -> None:
        self.builder, self.loop = builder, loop
        self.inner = {getattr(each, "out", None) for each in walk(loop.body)}
        self.inner.update(
            x for each in walk(loop.body) if isinstance(each, Pop) for x in each.values
        )
        last = builder.subtract(loop.count, ONE)
        self.ends: dict[Operand, tuple[Operand, Operand]] = {loop.counter: (ZERO, last)}
        # Of a linear value, what would show that it has wrapped around, and so is not linear.
        self.wraps: dict[Operand, list[Operand]] = {}
        self.failures: list[Operand] = []
        self.settled: set[Statement] = set()
        self.unwrapped: set[Statement] = set()
        self._visit(loop.body, True)

    def _of(self, operand: Operand) -> tuple[Operand, Operand] | None:
        if operand in self.ends:
            return self.ends[operand]
        is_outer = operand not in self.inner and not (isinstance(operand, Var) and operand.is_cell)
        return (operand, operand) if is_outer else None

    def _visit(self, block: Block, is_certain: bool) -> None:
        for each in block.body:
            if isinstance(each, Let):
                self._let(each, is_certain)
            elif isinstance(each, Check) and (is_certain or each.fails in self.wraps):
                found = self._of(each.fails)
                if found:
                    self._settle(each, [*found, *self.wraps.get(each.fails, ())])
            for inner in each.blocks():
                self._visit(inner, False)

    def _settle(self, statement: Statement, failures: list[Operand]) -> None:
        self.settled.add(statement)
        self.failures += failures

    def _let(self, let: Let, is_certain: bool) -> None:
        builder, op, out = self.builder, let.op, let.out
        args = [found for each in let.args if (found := self._of(each))]
        if len(args) < len(let.args) or any(x.type not in ("i8", "b1") for x in (out, *let.args)):
            return
        varying = [first is not last for first, last in args]
        wraps = [each for arg in let.args for each in self.wraps.get(arg, ())]
        sides = list(zip(*args, strict=True))
        if op == "index":
            if not is_certain or varying[1]:
                return
            if not varying[0]:
                wrapped = builder.let(op, "i8", *sides[0])
                self.ends[out], sides = (wrapped, wrapped), [(wrapped, sides[0][1])]
            else:
                self.ends[out], self.wraps[out] = args[0], wraps
                self.unwrapped.add(let)
            self._settle(let, [*wraps, *[builder.test("outside", *side) for side in sides]])
        elif not any(varying):
            value = builder.let(op, out.type, *sides[0])
            self.ends[out] = value, value
        elif op in _LINEAR + _OVERFLOWS and let.args[0].type == "i8":
            is_linear = not (op.startswith("multiply") and all(varying))
            if is_linear:
                first, last = (builder.let(op, out.type, *side) for side in sides)
                if first is last:
                    return
                self.ends[out] = first, last
                if op in _LINEAR:
                    wraps += [builder.test(f"{op}_overflows", *side) for side in sides]
                self.wraps[out] = wraps

    def unchecked(self, block: Block) -> Loop:
        """The loop, less what is settled."""
        body = Block(block)
        copier = Copier({self.loop.counter: (counter := Var("i8", body))})

        def copy(source: Block, target: Block) -> None:
            for each in source.body:
                if isinstance(each, Poll) or (each in self.settled and isinstance(each, Check)):
                    continue
                if isinstance(each, Let) and each in self.unwrapped:
                    copier.names[each.out] = copier.names.get(each.args[0], each.args[0])
                    continue
                if each.blocks():
                    (test,) = each.reads()
                    branch = Builder(target).branch(copier.names.get(test, test))
                    for old, new in zip(each.blocks(), branch.blocks(), strict=True):
                        copy(old, new)
                    continue
                target.body.append(twin := copier.statement(each, target))
                if isinstance(twin, Let) and each in self.settled:
                    twin.exit = None

        copy(self.loop.body, body)
        stop = self.loop.stop and copier.names.get(self.loop.stop, self.loop.stop)
        return replace(self.loop, counter=counter, body=body, stop=stop)


def _split(loop: Loop, builder: Builder) -> None:
    start = len(builder.block.body)
    ends = _Ends(loop, builder)
    if not any(isinstance(each, Let) for each in ends.settled):
        del builder.block.body[start:]
        builder.block.known.clear()
        builder.emit(loop)
        return
    polls = [each for each in loop.body.body if isinstance(each, Poll)]
    work = max([x.work.value for x in polls if isinstance(x.work, Const)], default=1)
    is_long = builder.test("greater", loop.count, whole(_MOST_WORK // work))
    branch = builder.branch(builder.any([is_long, *dict.fromkeys(ends.failures)]))
    branch.then.body.append(loop)
    loop.body.parent = branch.then
    with builder.inside(branch.orelse):
        builder.emit(ends.unchecked(branch.orelse))
        builder.emit(Poll(builder.multiply(loop.count, whole(work))))


def hoist_checks(block: Block) -> None:
    old, block.body = block.body, []
    block.known.clear()
    builder = Builder(block)
    for each in old:
        if isinstance(each, Loop) and not any(isinstance(x, Loop) for x in walk(each.body)):
            is_short = isinstance(each.count, Const) and each.count.value < _FEWEST_TRIPS
            is_endless = isinstance(each.count, Const) and each.count.value > _MOST_WORK
            if not (is_short or is_endless) and any(isinstance(x, Poll) for x in each.body.body):
                _split(each, builder)
                continue
        for inner in each.blocks():
            hoist_checks(inner)
        block.body.append(each)
