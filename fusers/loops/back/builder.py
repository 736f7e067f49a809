"""Writes statements, folding integer arithmetic on constants and reusing what is computed."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy

from dispatch.rules.typed import Body
from fusers.loops.back.program import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Block,
    Const,
    Flow,
    If,
    Let,
    Load,
    Loop,
    Operand,
    Statement,
    Var,
)

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "less": operator.lt, "less_equal": operator.le, "greater": operator.gt,
    "greater_equal": operator.ge, "equal": operator.eq, "not_equal": operator.ne,
}  # fmt: skip
_WHOLE: dict[str, Callable[[int, int], int]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul,
    "maximum": max, "minimum": min,
}  # fmt: skip


def tag(dtype: Any) -> str:
    return str(numpy.dtype(dtype).str[1:])


def is_inexact(type: str) -> bool:
    return type[0] in "fc"


def constant(type: str, value: Any) -> Const:
    """A number, rounded or wrapped as a cast would."""
    with numpy.errstate(all="ignore"):
        source = numpy.asarray(value if type[0] == "c" else value.real)
        return Const(type, source.astype(type).item())


def _folded(op: str, type: str, args: tuple[Operand, ...]) -> Operand | None:
    first, last = args[0], args[-1]
    if op == "where":
        if isinstance(first, Const):
            return args[1] if first.value else last
        return last if args[1] == last else None
    if op == "logical_not" and isinstance(first, Const):
        return FALSE if first.value else TRUE
    if len(args) != 2 or first.type != last.type or first.type not in ("b1", "i8"):
        return None
    if op in ("logical_and", "logical_or") and first.type == "b1":
        settles = FALSE if op == "logical_and" else TRUE
        if settles in args:
            return settles
        return last if isinstance(first, Const) else first if isinstance(last, Const) else None
    if op in _COMPARISONS and first == last:
        return Const("b1", _COMPARISONS[op](0, 0))
    if first.type == "b1":
        return None
    if isinstance(first, Const) and isinstance(last, Const):
        if op in _COMPARISONS:
            return Const("b1", _COMPARISONS[op](first.value, last.value))
        if op == "outside":
            return Const("b1", first.value % 2**64 >= last.value % 2**64)
        if op in _WHOLE:
            return Const(type, (_WHOLE[op](first.value, last.value) + 2**63) % 2**64 - 2**63)
    if op == "multiply" and ZERO in args:
        return ZERO
    neutral = {"add": ZERO, "subtract": ZERO, "multiply": ONE}.get(op)
    if last == neutral:
        return first
    return last if first == neutral and op != "subtract" else None


class Builder:
    def __init__(self, block: Block) -> None:
        self.block = block

    def emit(self, statement: Statement) -> None:
        self.block.body.append(statement)

    def recall(self, key: Any) -> Operand | None:
        block: Block | None = self.block
        while block is not None:
            if (found := block.known.get(key)) is not None:
                return found
            block = block.parent
        return None

    def let(self, op: str, type: str, *args: Operand, flow: Flow | None = None) -> Operand:
        key = op, type, args, flow
        if found := _folded(op, type, args) or self.recall(key):
            return found
        out = self.block.known[key] = Var(type, self.block)
        self.emit(Let(out, op, args, flow))
        return out

    def read(self, cell: Var) -> Var:
        out = Var(cell.type, self.block)
        self.emit(Let(out, "copy", (cell,), Flow(None, (cell,))))
        return out

    def load(self, buffer: Operand, index: Operand) -> Var:
        out = Var(buffer.type[1:], self.block)
        self.emit(Load(out, buffer, index))
        return out

    def add(self, x: Operand, y: Operand) -> Operand:
        return self.let("add", x.type, x, y, flow=self._flow("add", x, y))

    def subtract(self, x: Operand, y: Operand) -> Operand:
        return self.let("subtract", x.type, x, y, flow=self._flow("subtract", x, y))

    def multiply(self, x: Operand, y: Operand) -> Operand:
        return self.let("multiply", x.type, x, y, flow=self._flow("multiply", x, y))

    def _flow(self, name: str, *args: Operand) -> Flow | None:
        return Flow(name, args) if is_inexact(args[0].type) else None

    def test(self, op: str, *args: Operand) -> Operand:
        return self.let(op, "b1", *args)

    def negation(self, x: Operand) -> Operand:
        return self.test("logical_not", x)

    def any(self, tests: Iterable[Operand]) -> Operand:
        result: Operand = FALSE
        for each in tests:
            result = self.test("logical_or", result, each)
        return result

    def all(self, tests: Iterable[Operand]) -> Operand:
        result: Operand = TRUE
        for each in tests:
            result = self.test("logical_and", result, each)
        return result

    def where(self, test: Operand, x: Operand, y: Operand) -> Operand:
        flow = Flow("where", (test, x, y)) if is_inexact(x.type) else None
        return self.let("where", x.type, test, x, y, flow=flow)

    def product(self, factors: Iterable[Operand]) -> Operand:
        result: Operand = ONE
        for each in factors:
            result = self.multiply(result, each)
        return result

    def position(self, offset: Operand, at: Sequence[Operand], steps: Sequence[Operand]) -> Operand:
        for index, step in zip(at, steps, strict=True):
            offset = self.add(offset, self.multiply(index, step))
        return offset

    def cast(self, x: Operand, type: str) -> Operand:
        if x.type == type:
            return x
        if isinstance(x, Const) and (is_inexact(type) or not is_inexact(x.type)):
            return constant(type, x.value)
        flow = Flow(None, (x,)) if is_inexact(x.type) and is_inexact(type) else None
        return self.let("cast", type, x, flow=flow)

    def inline(self, body: Body, inputs: Sequence[Operand]) -> Operand:
        """The value of a typed expression, with no gradient."""
        values = list(inputs)
        for name, dtype, operands in body.instructions:
            values.append(self.let(name, tag(dtype), *[values[each] for each in operands]))
        return values[body.outputs[0]]

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    def branch(self, test: Operand) -> If:
        statement = If(test, Block(self.block), Block(self.block))
        self.emit(statement)
        return statement

    @contextmanager
    def loop(self, count: Operand, is_parallel: bool = False) -> Iterator[Operand]:
        body = Block(self.block)
        statement = Loop(Var("i8", body), count, body, is_parallel=is_parallel)
        self.emit(statement)
        with self.inside(body):
            yield statement.counter

    @contextmanager
    def nest(self, shape: Sequence[Operand], is_parallel: bool = False) -> Iterator[list[Operand]]:
        """A loop for each axis, in C order."""
        if not shape:
            yield []
        elif shape[0] == ONE:
            with self.nest(shape[1:], is_parallel) as rest:
                yield [ZERO, *rest]
        else:
            is_last = all(each == ONE for each in shape[1:])
            with (
                self.loop(shape[0], is_parallel and is_last) as first,
                self.nest(shape[1:], is_parallel) as rest,
            ):
                yield [first, *rest]
