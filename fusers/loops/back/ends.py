"""What is linear in a loop's counter, and so is bounded by its first and last values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import cast

from fusers.loops.back.builder import Builder
from fusers.loops.back.program import (
    FALSE,
    ONE,
    ZERO,
    Block,
    Check,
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
    walk,
)

_LINEAR = ("add", "subtract", "multiply")
_OVERFLOWS = tuple(f"{name}_overflows" for name in _LINEAR)


def overlap(builder: Builder, *sides: tuple[Operand, Sequence[Operand]]) -> Operand:
    """Whether two stretches of memory meet. Each is a buffer, and indices that bound it."""
    extents = []
    for buffer, indices in sides:
        low, high = (
            reduce(partial(builder.let, op, "i8"), indices) for op in ("minimum", "maximum")
        )
        extents.append(
            [builder.let("address", "i8", buffer, x) for x in (low, builder.add(high, ONE))]
        )
    (low, high), (other_low, other_high) = extents
    tests = builder.test("less", low, other_high), builder.test("less", other_low, high)
    return builder.all(tests)


class Ends:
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
                if read and is_head and by not in self.ends and self.of(by):
                    yield read, step

    def is_linear(self, operand: Operand) -> bool:
        return operand in self.wraps or operand is self.loop.counter

    def of(self, operand: Operand) -> tuple[Operand, Operand] | None:
        if operand in self.ends:
            return self.ends[operand]
        is_outer = operand not in self.inner and not (isinstance(operand, Var) and operand.is_cell)
        return (operand, operand) if is_outer else None

    def _visit(self, block: Block, is_certain: bool) -> None:
        for each in block.body:
            if isinstance(each, Let):
                self._let(each, is_certain)
                found = self.of(each.out) if is_certain and each.out in self.doubts else None
                if found:
                    self.known[each] = FALSE
                    self._settle(each, [*found, *self.wraps.get(each.out, ())])
            elif isinstance(each, Check) and (is_certain or each.fails in self.wraps):
                found = self.of(each.fails)
                if found:
                    self._settle(each, [*found, *self.wraps.get(each.fails, ())])
            for inner in each.blocks() if isinstance(each, If) else ():
                self._visit(inner, False)

    def _settle(self, statement: Statement, failures: list[Operand]) -> None:
        self.settled.add(statement)
        self.failures += failures

    def _let(self, let: Let, is_certain: bool) -> None:
        builder, op, out = self.builder, let.op, let.out
        args = [found for each in let.args if (found := self.of(each))]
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
                is_either = isinstance(each, Let) and each.op == "logical_or"
                is_eased = (
                    is_either and each not in self.settled and FALSE in map(names.get, each.reads())
                )
                if isinstance(each, Let) and each in self.known and not is_eased:
                    names[each.out] = names.get(self.known[each], self.known[each])
                elif isinstance(each, Let) and is_either:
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
