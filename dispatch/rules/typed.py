"""Gives an expression its dtypes, by NumPy's own rules, for one combination of operands."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from dispatch.data.dtypes import code_of
from dispatch.rules.expression import PRIMITIVES, Expression, inexact_dtype

DType = numpy.dtype[Any]
_BOOL = numpy.dtype(bool)
_COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}


class Instruction(NamedTuple):
    """A ufunc's name, "cast" or "where", on values that already have the dtypes it computes in."""

    name: str
    dtype: DType
    operands: tuple[int, ...]


class Body(NamedTuple):
    """Straight-line code for one element. Values are numbered: inputs, then instructions."""

    inputs: tuple[DType, ...]
    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]

    @property
    def dtypes(self) -> list[DType]:
        return [*self.inputs, *[instruction.dtype for instruction in self.instructions]]


class Source(NamedTuple):
    """Where a body's input comes from: a "tensor" or "number" argument by position, a "literal",
    or a "term" that Python computes from number arguments."""

    kind: str
    payload: Any
    dtype: DType


class Typed(NamedTuple):
    body: Body
    sources: tuple[Source, ...]
    # False if the result can be known only by running it, because some values raise.
    deferrable: bool


class _Builder:
    """Inputs get negative numbers while they are still being found."""

    def __init__(self, expression: Expression, kinds: Sequence[Any]) -> None:
        self.terms = expression.terms
        self.kinds = kinds
        self.samples = expression.numbers(
            [kind(1) if type(kind) is type else None for kind in kinds], types_only=True
        )
        self.literals = expression.numbers([None] * len(kinds))
        self.sources: list[Source] = []
        self.instructions: list[Instruction] = []
        self.dtypes: dict[int, DType] = {}
        self.values: dict[int, int] = {}
        self.deferrable = True

    def source(self, kind: str, payload: Any, dtype: DType) -> int:
        self.sources.append(Source(kind, payload, dtype))
        self.dtypes[-len(self.sources)] = dtype
        return -len(self.sources)

    def emit(self, name: str, dtype: DType, *operands: int) -> int:
        code_of(dtype)
        self.dtypes[len(self.instructions)] = dtype
        self.instructions.append(Instruction(name, dtype, operands))
        return len(self.instructions) - 1

    def strong(self, term: int) -> DType:
        sample = self.samples[term]
        return self.dtypes[self.values[term]] if sample is None else numpy.dtype(type(sample))

    def cast(self, term: int, dtype: DType) -> int:
        if self.literals[term] is not None:
            return self.source("literal", self.literals[term], dtype)
        if self.samples[term] is not None and self.terms[term].name == "argument":
            return self.source("number", self.terms[term].payload, dtype)
        if self.samples[term] is not None:
            return self.source("term", term, dtype)
        value = self.values[term]
        return value if self.dtypes[value] == dtype else self.emit("cast", dtype, value)

    def loop_dtypes(self, name: str, operands: tuple[int, ...]) -> tuple[DType, ...]:
        weak = [type(self.samples[each]) for each in operands]
        given: list[Any] = [
            kind if kind in (int, float, complex) else self.strong(each)
            for kind, each in zip(weak, operands, strict=True)
        ]
        if name in _COMPARISONS and int in weak:
            # NumPy compares with any Python integer exactly. One that does not fit the other
            # operand's dtype fails to pack, and the call then goes to NumPy.
            arrays = [each for each in given if isinstance(each, numpy.dtype)]
            if not arrays or arrays[0].kind in "iu":
                given = [arrays[0] if arrays else numpy.dtype(int)] * 2
        return PRIMITIVES[name].resolve_dtypes((*given, None))

    def power(self, base: int, exponent: Any, dtype: DType) -> int | None:
        """Small whole powers as products. float16 would lose too much on the way."""
        if exponent not in (2, 3, 4) or dtype.kind == "c" or (dtype == "f2" and exponent != 2):
            return None
        value = self.cast(base, dtype)
        square = self.emit("multiply", dtype, value, value)
        if exponent == 2:
            return square
        return self.emit("multiply", dtype, square, value if exponent == 3 else square)

    def apply(self, name: str, operands: tuple[int, ...]) -> int:
        if name == "inexact":
            return self.cast(operands[0], inexact_dtype(self.strong(operands[0])))
        if name == "astype":
            value = self.cast(operands[0], self.strong(operands[0]))
            dtype = self.strong(operands[1])
            return value if self.dtypes[value] == dtype else self.emit("cast", dtype, value)
        if name == "where":
            branches = operands[1:]
            dtype = numpy.result_type(
                *[self.strong(k) if self.samples[k] is None else self.samples[k] for k in branches]
            )
            chosen = [self.cast(branch, dtype) for branch in branches]
            return self.emit(name, dtype, self.cast(operands[0], _BOOL), *chosen)
        *wanted, dtype = self.loop_dtypes(name, operands)
        if name == "power" and dtype.kind == "f" and self.literals[operands[1]] == 0.5:
            # As NumPy does. The two differ at -0.0 and -inf.
            return self.emit("sqrt", dtype, self.cast(operands[0], dtype))
        if name == "power":
            product = self.power(operands[0], self.literals[operands[1]], dtype)
            if product is not None:
                return product
            exponent = self.samples[operands[1]]
            if dtype.kind == "i" and exponent is None and self.strong(operands[1]).kind == "i":
                self.deferrable = False
            elif dtype.kind == "i" and exponent is not None:
                # Packed as unsigned, so that a negative exponent fails and goes to NumPy.
                count = self.emit("cast", dtype, self.cast(operands[1], numpy.dtype("u1")))
                if dtype.itemsize > 1:
                    return self.emit(name, dtype, self.cast(operands[0], dtype), count)
                self.deferrable = False
        casts = [self.operand(term, each) for term, each in zip(operands, wanted, strict=True)]
        return self.emit(name, dtype, *casts)

    def operand(self, term: int, dtype: DType) -> int:
        if dtype == _BOOL and type(self.samples[term]) is int:
            # NumPy's logical functions refuse an integer that does not fit 64 bits.
            return self.emit("cast", dtype, self.cast(term, numpy.dtype(int)))
        return self.cast(term, dtype)

    def build(self) -> Typed:
        for place, term in enumerate(self.terms):
            if self.samples[place] is not None:
                continue
            if term.name == "argument":
                self.values[place] = self.source("tensor", term.payload, self.kinds[term.payload])
            else:
                self.values[place] = self.apply(term.name, term.operands)
        last = len(self.terms) - 1
        result = self.cast(last, self.strong(last))
        # A term that served only for its dtype leaves nothing in the body.
        used = {result}
        for value in reversed(range(len(self.instructions))):
            used.update(self.instructions[value].operands if value in used else ())
        inputs = sorted((value for value in used if value < 0), reverse=True)
        computed = sorted(value for value in used if value >= 0)
        numbers = {value: number for number, value in enumerate(inputs + computed)}
        sources = tuple(self.sources[-value - 1] for value in inputs)
        instructions = tuple(
            each._replace(operands=tuple(numbers[operand] for operand in each.operands))
            for each in [self.instructions[value] for value in computed]
        )
        body = Body(tuple(each.dtype for each in sources), instructions, (numbers[result],))
        return Typed(body, sources, self.deferrable)


def type_expression(expression: Expression, kinds: Sequence[Any]) -> Typed:
    """Type an expression whose arguments are tensors, given as dtypes, or numbers, as types."""
    return _Builder(expression, kinds).build()


def type_cast(source: DType, target: DType) -> Typed:
    instructions = () if source == target else (Instruction("cast", target, (0,)),)
    body = Body((source,), instructions, (len(instructions),))
    return Typed(body, (Source("tensor", 0, source),), True)
