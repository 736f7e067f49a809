"""The scalar expressions that define elementwise operators.

An expression is Python syntax over the operator's arguments, numbers, NumPy's ufuncs by name,
`where(c, a, b)`, `inexact(x)` and `astype(x, like)`. It is parsed into terms and never pasted
anywhere.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

MAX_LENGTH = 4096
MAX_DEPTH = 100
NUMBERS = (bool, int, float, complex)

_OPERATORS: dict[type, tuple[str, Callable[..., Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("subtract", operator.sub),
    ast.Mult: ("multiply", operator.mul),
    ast.Div: ("divide", operator.truediv),
    ast.FloorDiv: ("floor_divide", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.Pow: ("power", lambda base, exponent: _bounded("power", base, exponent)),
    ast.LShift: ("left_shift", lambda base, count: _bounded("left_shift", base, count)),
    ast.RShift: ("right_shift", operator.rshift),
    ast.BitAnd: ("bitwise_and", operator.and_),
    ast.BitOr: ("bitwise_or", operator.or_),
    ast.BitXor: ("bitwise_xor", operator.xor),
    ast.USub: ("negative", operator.neg),
    ast.UAdd: ("positive", operator.pos),
    ast.Invert: ("invert", operator.invert),
    ast.Lt: ("less", operator.lt),
    ast.LtE: ("less_equal", operator.le),
    ast.Gt: ("greater", operator.gt),
    ast.GtE: ("greater_equal", operator.ge),
    ast.Eq: ("equal", operator.eq),
    ast.NotEq: ("not_equal", operator.ne),
}
_CONSTANTS = {"pi": numpy.pi, "e": numpy.e, "inf": numpy.inf, "nan": numpy.nan}
_SPECIAL_ARITY = {"where": 3, "inexact": 1, "astype": 2}

PRIMITIVES: dict[str, numpy.ufunc] = {
    name: ufunc
    for name, ufunc in vars(numpy).items()
    if isinstance(ufunc, numpy.ufunc) and ufunc.nout == 1 and ufunc.signature is None
}


class ExpressionError(ValueError):
    """An expression that cannot be parsed."""


def _bounded(name: str, base: Any, amount: Any) -> Any:
    """NumPy's arithmetic, as a Python number: Python's own could build an enormous integer."""
    with numpy.errstate(all="ignore"):
        negative = name == "power" and not isinstance(amount, complex) and amount < 0
        return PRIMITIVES[name](base * 1.0 if negative else base, amount).item()


def register_primitive(ufunc: numpy.ufunc) -> str:
    """Let expressions call another ufunc, and return the name to call it by."""
    if ufunc.nout != 1 or ufunc.signature is not None:
        raise ValueError(f"{ufunc.__name__} is not an elementwise ufunc with one result")
    name = ufunc.__name__
    while PRIMITIVES.setdefault(name, ufunc) is not ufunc:
        name += "_"
    return name


def inexact_dtype(dtype: Any) -> numpy.dtype[Any]:
    """The dtype in which NumPy's math functions compute on `dtype`."""
    return numpy.result_type(dtype, numpy.float16)


class Term(NamedTuple):
    """An "argument" by position, a "literal", or a primitive applied to earlier terms."""

    name: str
    operands: tuple[int, ...] = ()
    payload: Any = None
    # For terms spelled with an operator: what Python does when every operand is a number.
    on_numbers: Callable[..., Any] | None = None


class Expression:
    """A parsed expression. Its last term is the result."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        if not isinstance(text, str):
            raise TypeError(f"an expression is a string, got {type(text).__name__}")
        self.text = text
        self.terms: list[Term] = []
        self._names = list(names)
        self._known: dict[tuple[Any, ...], int] = {}
        if len(text) > MAX_LENGTH:
            raise self._error(f"over {MAX_LENGTH} characters")
        try:
            tree = ast.parse(text.strip(), mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise self._error(str(error) or "nested too deeply") from None
        self._visit(tree.body, 0)

    def _error(self, cause: str) -> ExpressionError:
        return ExpressionError(f"bad expression {self.text[:80]!r}: {cause}")

    def _add(self, term: Term) -> int:
        key = (term.name, term.operands, repr(term.payload), term.on_numbers)
        if key not in self._known:
            self._known[key] = len(self.terms)
            self.terms.append(term)
        return self._known[key]

    def _visit(self, node: ast.expr, depth: int) -> int:
        if depth > MAX_DEPTH:
            raise self._error(f"nested more than {MAX_DEPTH} deep")
        on_numbers = None
        match node:
            case ast.Constant(value) if type(value) in NUMBERS:
                return self._add(Term("literal", payload=value))
            case ast.Name(name) if name in self._names:
                return self._add(Term("argument", payload=self._names.index(name)))
            case ast.Name(name) if name in _CONSTANTS:
                return self._add(Term("literal", payload=_CONSTANTS[name]))
            case ast.Name(name):
                raise self._error(f"{name!r} is not an argument; those are {self._names}")
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                (name, on_numbers), operands = _OPERATORS[type(sign)], [left, right]
            case ast.Compare(left, [test], [right]) if type(test) in _OPERATORS:
                (name, on_numbers), operands = _OPERATORS[type(test)], [left, right]
            case ast.UnaryOp(unary, operand) if type(unary) in _OPERATORS:
                (name, on_numbers), operands = _OPERATORS[type(unary)], [operand]
            case ast.IfExp(condition, chosen, other):
                name, operands = "where", [condition, chosen, other]
            case ast.Call(ast.Name(name), operands, []):
                if name not in PRIMITIVES and name not in _SPECIAL_ARITY:
                    raise self._error(f"unknown function {name!r}")
                arity = _SPECIAL_ARITY.get(name) or PRIMITIVES[name].nin
                if len(operands) != arity:
                    raise self._error(f"{name} takes {arity} operands, got {len(operands)}")
                if getattr(numpy, name, None) is PRIMITIVES.get(name, self):
                    name = PRIMITIVES[name].__name__
            case _:
                raise self._error(f"{type(node).__name__} is not part of a scalar expression")
        visited = tuple(self._visit(operand, depth + 1) for operand in operands)
        return self._add(Term(name, visited, on_numbers=on_numbers))

    def numbers(self, args: Sequence[Any]) -> list[Any]:
        """The value of each term that is a Python number for these arguments, else None."""
        values: list[Any] = []
        for term in self.terms:
            value = args[term.payload] if term.name == "argument" else term.payload
            operands = [values[operand] for operand in term.operands]
            if term.on_numbers and None not in operands:
                try:
                    value = term.on_numbers(*operands)
                except ZeroDivisionError:
                    with numpy.errstate(all="ignore"):
                        value = PRIMITIVES[term.name](*operands).item()
            values.append(value if type(value) in NUMBERS else None)
        return values

    def kernel(self, namespace: Any = numpy) -> Callable[..., Any]:
        """The expression as a function of arrays, using the functions of NumPy or a look-alike."""

        def function(name: str) -> Callable[..., Any]:
            if name == "inexact":
                return lambda x: namespace.asarray(x, inexact_dtype(namespace.result_type(x)))
            if name == "astype":
                return lambda x, like: namespace.asarray(x).astype(namespace.result_type(like))
            found: Callable[..., Any] | None = PRIMITIVES.get(name) if namespace is numpy else None
            return found or getattr(namespace, name)

        last = self.terms[-1]
        in_order = [Term("argument", payload=place) for place in range(len(self._names))]
        is_one_call = self.terms[:-1] == in_order and last.operands == tuple(range(len(in_order)))
        if is_one_call and last.name not in ("inexact", "astype"):
            return function(last.name)

        def evaluate(*args: Any) -> Any:
            values = self.numbers(args)
            for place, term in enumerate(self.terms):
                if term.name == "argument":
                    values[place] = args[term.payload]
                elif values[place] is None:
                    values[place] = function(term.name)(*[values[each] for each in term.operands])
            arrays = [arg for arg in args if type(arg) not in NUMBERS]
            shape = numpy.broadcast_shapes(*[array.shape for array in arrays])
            result = values[-1]
            if getattr(result, "shape", None) != shape:
                result = namespace.broadcast_to(namespace.asarray(result), shape)
            return result[()] if last.name != "where" and not shape else result

        return evaluate
