"""The scalar expressions that define elementwise operators.

An expression is Python syntax over the operator's arguments, numbers, NumPy's ufuncs by name, and
a few other functions. Assignments before it name values, and other operators' expressions can be
called. It is parsed into terms and never pasted anywhere.
"""

import ast
import inspect
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy

from dispatch.schemas.schema import REQUIRED

MAX_LENGTH = 4096
MAX_TERMS = 4096
MAX_DEPTH = 100
MAX_INTEGER_BITS = 1024
NUMBERS = (bool, int, float, complex)
# From a call's namespace, which is empty for a bare name, and its name: the operator, or None.
Finder = Callable[[str, str], Any]


def _by_numpy(name: str, *numbers: Any) -> Any:
    with numpy.errstate(all="ignore"):
        return numpy.asarray(PRIMITIVES[name](*numbers)).item()


def _check_size(bits: int) -> None:
    if bits > MAX_INTEGER_BITS:
        raise OverflowError(f"an integer of more than {MAX_INTEGER_BITS} bits")


def _power(base: Any, exponent: Any) -> Any:
    """Unlike Python's, the type of the result depends only on the types of the operands."""
    if not (isinstance(base, int) and isinstance(exponent, int)):
        return _by_numpy("power", base * 1.0, exponent * 1.0)
    if exponent < 0:
        raise ValueError("integers to negative integer powers are not allowed")
    _check_size((base.bit_length() - 1) * exponent)
    return base**exponent


def _float_power(base: Any, exponent: Any) -> Any:
    return _power(base * 1.0, exponent)


def _left_shift(number: Any, count: Any) -> Any:
    _check_size(count)
    return number << count


def _invert(number: Any) -> Any:
    """A boolean is negated, as in a tensor. Python's ~True is -2, which is true too."""
    return not number if isinstance(number, bool) else ~number


_OPERATORS: dict[type, tuple[str, Callable[..., Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("subtract", operator.sub),
    ast.Mult: ("multiply", operator.mul),
    ast.Div: ("divide", operator.truediv),
    ast.FloorDiv: ("floor_divide", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.Pow: ("power", _power),
    ast.LShift: ("left_shift", _left_shift),
    ast.RShift: ("right_shift", operator.rshift),
    ast.BitAnd: ("bitwise_and", operator.and_),
    ast.BitOr: ("bitwise_or", operator.or_),
    ast.BitXor: ("bitwise_xor", operator.xor),
    ast.USub: ("negative", operator.neg),
    ast.UAdd: ("positive", operator.pos),
    ast.Invert: ("invert", _invert),
    ast.Lt: ("less", operator.lt),
    ast.LtE: ("less_equal", operator.le),
    ast.Gt: ("greater", operator.gt),
    ast.GtE: ("greater_equal", operator.ge),
    ast.Eq: ("equal", operator.eq),
    ast.NotEq: ("not_equal", operator.ne),
}
_LOGIC = {ast.And: "logical_and", ast.Or: "logical_or", ast.Not: "logical_not"}
_MODULES = ("numpy", "np", "ops", "math")
_SHORTHANDS = {
    "max": ("a b", "maximum(a, b)"),
    "min": ("a b", "minimum(a, b)"),
    "clip": ("x low high", "minimum(maximum(x, low), high)"),
    "relu": ("x", "maximum(x, 0)"),
    "sigmoid": ("x", "1 / (1 + exp(-inexact(x)))"),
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


def broadcast_shape(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """NumPy's `broadcast_shapes`, which stops at 32 dimensions where arrays have up to 64."""
    axes = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(sizes) > 1 for sizes in axes):
        raise ValueError(f"operands could not be broadcast together with shapes {shapes}")
    return tuple(max(sizes, default=1) for sizes in reversed(axes))


class Term(NamedTuple):
    """An "argument" by position, a "literal", or a primitive applied to earlier terms."""

    name: str
    operands: tuple[int, ...] = ()
    payload: Any = None
    # What it gives when every operand is a Python number: another, which is as weak as they are.
    on_numbers: Callable[..., Any] | None = None

    def compute(self, *numbers: Any) -> Any:
        assert self.on_numbers
        try:
            return self.on_numbers(*numbers)
        except ZeroDivisionError:
            return _by_numpy(self.name, *numbers)


class Expression:
    """A parsed expression. Its last term is the result."""

    def __init__(
        self,
        text: str,
        names: Sequence[str],
        owner: str = "",
        find: Finder = lambda namespace, name: None,
    ) -> None:
        self.text = text
        self.terms: list[Term] = []
        self._owner, self._find = owner, find
        self._names = list(names)
        self._known: dict[tuple[Any, ...], int] = {}
        if len(text) > MAX_LENGTH:
            raise self._error(f"over {MAX_LENGTH} characters")
        try:
            tree = ast.parse(inspect.cleandoc(text))
        except (RecursionError, MemoryError):
            raise self._error("nested too deeply") from None
        except (SyntaxError, ValueError) as error:
            cause = f'{getattr(error, "msg", error)}; it is Python, such as "where(x > 0, x, 0)"'
            raise self._error(cause) from None
        del self.terms[self._run(tree.body) + 1 :]

    def _run(self, statements: list[ast.stmt]) -> int:
        bound: dict[str, int] = {}
        for statement in statements:
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    bound[name] = self._visit(value, bound, 0)
                case ast.Expr(value) if statement is statements[-1]:
                    return self._visit(value, bound, 0)
                case _:
                    break
        raise self._error('it is Python, any assignments and then the result: "t = exp(x); t + 1"')

    def _error(self, cause: str) -> ExpressionError:
        owner = f"{self._owner}: " if self._owner else ""
        return ExpressionError(f"{owner}bad expression {self.text[:80]!r}: {cause:.300}")

    def _add(self, term: Term) -> int:
        key = (term.name, term.operands, repr(term.payload), isinstance(term.on_numbers, partial))
        if key not in self._known:
            if len(self.terms) == MAX_TERMS:
                raise self._error(f"over {MAX_TERMS} terms, with those of the operators it calls")
            self._known[key] = len(self.terms)
            self.terms.append(term)
        return self._known[key]

    def _literal(self, number: Any) -> int:
        if isinstance(number, int) and number.bit_length() > MAX_INTEGER_BITS:
            raise self._error(f"an integer of more than {MAX_INTEGER_BITS} bits")
        return self._add(Term("literal", payload=number))

    def _apply(self, name: str, operands: Sequence[int], on_numbers: Any = None) -> int:
        """A primitive on earlier terms; or a literal, if they are all literals."""
        if on_numbers is None and name in PRIMITIVES:
            on_numbers = partial(_by_numpy, name)
        given = [self.terms[each] for each in operands]
        literals = [term.payload for term in given if term.name == "literal"]
        if on_numbers is _power and given[1].name == "literal" and given[1].payload.real < 0:
            on_numbers = _float_power
        term = Term(name, tuple(operands), on_numbers=on_numbers)
        if on_numbers is None or len(literals) < len(given):
            return self._add(term)
        try:
            number = term.compute(*literals)
        except (ArithmeticError, TypeError, ValueError) as error:
            raise self._error(f"{name} of numbers fails: {error}") from None
        return self._literal(number)

    def _inline(self, op: Any, operands: list[int], named: dict[Any, int]) -> int:
        """The terms of another operator's expression, on these operands."""
        if op.pointwise is None:
            raise self._error(f"{op.name} has no expression=, so it cannot be called here")
        for argument in op.schema.arguments[len(operands) :]:
            if argument.name in named:
                operands.append(named.pop(argument.name))
            elif argument.default is not REQUIRED:
                operands.append(self._literal(argument.default))
        if named or len(operands) != len(op.schema.arguments):
            raise self._error(f"the call of {op.name} does not fit {op.schema}")
        for place, argument in enumerate(op.schema.arguments):
            # A call would make a float of an integer.
            if argument.type == "float":
                widened = operands[place], self._literal(1.0)
                operands[place] = self._apply("multiply", widened, operator.mul)
        places: list[int] = []
        for term in op.pointwise.expression.terms:
            if term.name == "argument":
                places.append(operands[term.payload])
            elif term.name == "literal":
                places.append(self._literal(term.payload))
            else:
                given = [places[each] for each in term.operands]
                places.append(self._apply(term.name, given, term.on_numbers))
        return places[-1]

    def _call(self, module: str, name: str, operands: list[int], named: dict[Any, int]) -> int:
        is_own = name in _SHORTHANDS or name in PRIMITIVES or name in _SPECIAL_ARITY
        if not is_own or module not in ("", *_MODULES):
            if op := self._find("ops" if module in _MODULES else module, name):
                return self._inline(op, operands, named)
            others = ", ".join([*_SPECIAL_ARITY, *_SHORTHANDS])
            raise self._error(
                f"unknown function {f'{module}.{name}'.lstrip('.')!r}; use NumPy's ufuncs, an "
                f"operator that has an expression, or {others}"
            )
        if named:
            raise self._error(f"{name} takes no operands by name")
        if name in _SHORTHANDS:
            parameters = _SHORTHANDS[name][0].split()
            arity = len(parameters)
        else:
            arity = _SPECIAL_ARITY.get(name) or PRIMITIVES[name].nin
        if len(operands) != arity:
            raise self._error(f"{name} takes {arity} operands, got {len(operands)}")
        if name in _SHORTHANDS:
            body = ast.parse(_SHORTHANDS[name][1], mode="eval").body
            return self._visit(body, dict(zip(parameters, operands, strict=True)), 0)
        if getattr(numpy, name, None) is PRIMITIVES.get(name, self):
            name = PRIMITIVES[name].__name__
        return self._apply(name, operands)

    def _visit(self, node: ast.expr, bound: dict[str, int], depth: int) -> int:
        if depth > MAX_DEPTH:
            raise self._error(f"nested more than {MAX_DEPTH} deep")

        def visit(*nodes: ast.expr) -> list[int]:
            return [self._visit(each, bound, depth + 1) for each in nodes]

        def operate(sign: ast.AST, operands: Sequence[int]) -> int:
            name, on_numbers = _OPERATORS[type(sign)]
            return self._apply(name, operands, on_numbers)

        def join(name: str, operands: list[int]) -> int:
            return reduce(lambda left, right: self._apply(name, (left, right)), operands)

        def call(module: str, name: str, node: ast.Call) -> int:
            operands = visit(*node.args)
            named = {each.arg: visit(each.value)[0] for each in node.keywords}
            return self._call(module, name, operands, named)

        match node:
            case ast.Constant(value) if type(value) in NUMBERS:
                return self._literal(value)
            case ast.Name(name) if name in bound:
                return bound[name]
            case ast.Name(name) if name in self._names:
                return self._add(Term("argument", payload=self._names.index(name)))
            case ast.Name(name) if name in _CONSTANTS:
                return self._literal(_CONSTANTS[name])
            case ast.Attribute(ast.Name(module), name) if module in _MODULES and name in _CONSTANTS:
                return self._literal(_CONSTANTS[name])
            case ast.Name(name):
                raise self._error(f"{name!r} is not an argument; those are {self._names}")
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return operate(sign, visit(left, right))
            case ast.UnaryOp(ast.Not(), operand):
                return self._apply(_LOGIC[ast.Not], visit(operand))
            case ast.UnaryOp(unary, operand):
                return operate(unary, visit(operand))
            case ast.Compare(left, tests, rest) if all(type(test) in _OPERATORS for test in tests):
                pairs = zip(tests, pairwise(visit(left, *rest)), strict=True)
                return join("logical_and", [operate(test, pair) for test, pair in pairs])
            case ast.BoolOp(logic, values):
                return join(_LOGIC[type(logic)], visit(*values))
            case ast.IfExp(condition, chosen, other):
                return self._apply("where", visit(condition, chosen, other))
            case ast.NamedExpr(ast.Name(name), value):
                (bound[name],) = visit(value)
                return bound[name]
            case ast.Call(ast.Name(name)):
                return call("", name, node)
            case ast.Call(ast.Attribute(ast.Name(module), name)) if module not in self._names or (
                module in _MODULES
            ):
                return call(module, name, node)
        raise self._error(
            f"this {type(node).__name__} is not part of a scalar expression, which has only "
            "arguments, numbers, operators and calls such as exp(x)"
        )

    def numbers(self, args: Sequence[Any], types_only: bool = False) -> list[Any]:
        """The value of each term that is a Python number for these arguments, else None.

        With `types_only` a computed term is any number of the right type, and cannot fail by value.
        """
        values: list[Any] = []
        for term in self.terms:
            value = args[term.payload] if term.name == "argument" else term.payload
            operands = [values[operand] for operand in term.operands]
            if term.on_numbers and None not in operands:
                value = term.compute(*[type(each)(1) if types_only else each for each in operands])
            values.append(value if type(value) in NUMBERS else None)
        return values

    def evaluate(self, args: Sequence[Any], function: Callable[[str], Callable[..., Any]]) -> Any:
        """The result, where `function(name)` implements each primitive."""
        values = self.numbers(args)
        for place, term in enumerate(self.terms):
            if term.name == "argument":
                values[place] = args[term.payload]
            elif values[place] is None:
                values[place] = function(term.name)(*[values[each] for each in term.operands])
        return values[-1]

    def kernel(self, namespace: Any = numpy) -> Callable[..., Any]:
        """The expression as a function of arrays, using the functions of NumPy or a look-alike."""

        def function(name: str) -> Callable[..., Any]:
            if name == "inexact":
                return lambda x: namespace.asarray(x, inexact_dtype(namespace.result_type(x)))
            if name == "astype":
                return lambda x, like: namespace.asarray(
                    namespace.asarray(x), namespace.result_type(like)
                )
            found: Callable[..., Any] | None = PRIMITIVES.get(name) if namespace is numpy else None
            return found or getattr(namespace, name)

        last = self.terms[-1]
        in_order = [Term("argument", payload=place) for place in range(len(self._names))]
        is_one_call = self.terms[:-1] == in_order and last.operands == tuple(range(len(in_order)))
        if is_one_call and last.name not in ("inexact", "astype"):
            return function(last.name)

        def evaluate(*args: Any) -> Any:
            result = self.evaluate(args, function)
            arrays = [arg for arg in args if type(arg) not in NUMBERS]
            shape = broadcast_shape(*[array.shape for array in arrays])
            if getattr(result, "shape", None) != shape:
                result = namespace.broadcast_to(namespace.asarray(result), shape)
            return result[()] if last.name != "where" and not shape else result

        return evaluate
