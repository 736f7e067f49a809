"""The elementwise operators, each with its derivative.

A derivative without `grad` gives the partial derivative, which autograd multiplies by `chain`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy

from dispatch import Layout
from dispatch.autograd import readers
from dispatch.data.scalars import as_numbers
from dispatch.operators import Operator
from dispatch.rules.clipping import CLIPS, form_between
from dispatch.rules.expression import NUMBERS, register_primitive
from dispatch.rules.powers import cheaper_powers
from dispatch.tensor import is_scalar
from ops._core import above
from ops._core.base import Tensor
from ops._core.convert import as_tensor, cast
from ops._core.library import define
from ops._core.versions import NUMPY
from ops._direct import doubles
from ops._primitives import special
from ops._ufunc import Ufunc, cast_operand, ufunc

_CLIP: numpy.ufunc = vars(numpy)["_core"].umath.clip

_NOT_GIVEN = object()


def _zero() -> int:
    return 0


def _one() -> int:
    return 1


def as_operand(operand: Any, out: Tensor) -> Tensor:
    """An operand, which may be a number or of a narrower dtype, as the operator saw it."""
    return cast(as_tensor(operand, out), out.dtype)


def _divisor(x: Tensor, dtype: numpy.dtype[Any]) -> Tensor:
    """A reciprocal overflows in float16 long before its product with a gradient does."""
    return cast(x, "f4" if dtype.char == "e" else dtype)


def _over(y: Any, out_layout: Layout) -> Any:
    if isinstance(y, Tensor):
        return 1 / _divisor(y, out_layout.dtype)
    return 1 / y if y else math.copysign(math.inf, y.real)


def _share_of_length(x: Any, length: Tensor) -> Any:
    return select_where(length == 0, 0, x / length)


# A zero gradient times NaN or infinity is zero, so a branch that was not selected does no harm.
chain = define(
    "chain(Tensor gradient, Tensor factor) -> Tensor",
    role="chain",
    expression="where(gradient == 0, 0, gradient * factor)",
    derivative={
        "gradient": lambda factor: factor,
        "factor": lambda grad, gradient: chain_both(grad, gradient.conjugate()),
    },
)
# At higher orders both operands are gradients, and either may be that of such a branch.
chain_both: Operator = define(
    "chain_both(Tensor x, Tensor y) -> Tensor",
    expression="where(x == 0 or y == 0, 0, x * y)",
    derivative={
        "x": lambda grad, y: chain_both(grad, y.conjugate()),
        "y": lambda grad, x: chain_both(grad, x.conjugate()),
    },
)
add = Ufunc(
    define(
        "add(Tensor x, Tensor y) -> Tensor",
        role="add",
        expression="x + y",
        derivative={"x": _one, "y": _one},
    )
)
conjugate: Ufunc = Ufunc(
    define(
        "conjugate(Tensor x) -> Tensor",
        role="conjugate",
        expression="conjugate(x)",
        derivative=lambda grad: conjugate(grad),
    )
)
select_where: Ufunc = ufunc(
    "where",
    {
        "condition": _zero,
        "x": lambda grad, condition: select_where(condition, grad, 0),
        "y": lambda grad, condition: select_where(condition, 0, grad),
    },
    operands="condition, x, y",
)

# Arithmetic
subtract = ufunc("subtract", {"x": _one, "y": lambda grad: -grad})
multiply = ufunc("multiply", {"x": lambda y: y, "y": lambda x: x})
divide = ufunc("divide", {"x": _over, "y": lambda y, out: -out / _divisor(y, out.dtype)})
floor_divide = ufunc("floor_divide", {"x": _zero, "y": _zero})
remainder = ufunc("remainder", {"x": _one, "y": lambda x, y: -floor_divide(x, y)})
fmod = ufunc("fmod", {"x": _one, "y": lambda x, y, out: -rint((x - out) / y)})
negative = ufunc("negative", lambda grad: -grad)
positive = ufunc("positive", _one)
reciprocal = ufunc("reciprocal", lambda out: -out * out)
square = ufunc("square", lambda x: 2 * x)
doubles.spell_out(add.op, subtract.op, multiply.op, divide.op, negative.op, square.op)
sqrt = ufunc("sqrt", lambda out: 0.5 / out)
# A scalar's `x ** 0.5`: the root, but for the power's own values at -0.0 and -inf.
half_power = ufunc(
    "half_power", lambda out: 0.5 / out, "absolute(sqrt(where(isinf(x), absolute(x), x)))"
)
cbrt = ufunc("cbrt", lambda out: 1 / (3 * out * out))
hypot = ufunc(
    "hypot",
    {"x": lambda x, out: _share_of_length(x, out), "y": lambda y, out: _share_of_length(y, out)},
)
# The root of a sum of squares, which has a kink at zero as `absolute` has.
root_of_squares = ufunc("root_of_squares", lambda out: _share_of_length(0.5, out), "sqrt(x)")
absolute = ufunc("absolute", lambda grad, x: chain(grad, sign(x)))
fabs = ufunc("fabs", lambda x: sign(x))
copysign = ufunc("copysign", {"x": lambda x, out: sign(x) * sign(out), "y": _zero})
# Each length, with the slot of what is zero where it is: an operand, or after those the result.
LENGTHS: dict[Any, int] = {absolute.op: 0, fabs.op: 0, hypot.op: 2, root_of_squares.op: 1}


def _may_pass_length(node: Any, fed: list[bool]) -> bool:
    """Wider than what lengths.py follows, which a first derivative need not load."""
    if node.op.reduction is not None:
        return any(edge.layout.size == node.layouts[0].size for edge in node.edges)
    return bool(node.op.name != "ops::matmul")


readers.trails |= dict.fromkeys(
    LENGTHS,
    readers.Trail(
        lambda node: above.lengths.may_start(node), passes=_may_pass_length, when_recorded=True
    ),
)
readers.when_recorded |= dict.fromkeys(LENGTHS, lambda *args: above.lengths.reroute(*args))
readers.followers |= dict.fromkeys(LENGTHS, lambda: above.lengths.Forward())


def _sign_derivative(grad: Tensor, x: Tensor, out: Tensor) -> Any:
    if x.dtype.kind != "c":
        return chain(0, grad)
    across = grad - chain(conjugate(grad), out * out)
    return select_where(x == 0, 0, chain(across, 0.5 / absolute(x)))


sign: Ufunc = ufunc("sign", _sign_derivative)

cube = ufunc("cube", lambda x: 3 * square(x), "x ** 3")
fourth_power = ufunc("fourth_power", lambda x: 4 * x**3, "x ** 4")
_POWERS = {
    each.__name__: each
    for each in (square, cube, fourth_power, positive, sqrt, half_power, reciprocal)
}
_PLACES = {"out", "where"}
# In 2.2 only `**` takes a root, and it takes any number that it has a shortcut for as Python's.
_ONLY_THE_SIGN_TAKES_ROOTS = NUMPY < (2, 3)


def _is_one_for_all(y: Any, x: Tensor) -> bool:
    is_float = (isinstance(y, Tensor) or type(y) is numpy.ndarray) and y.dtype.char in "efd"
    return is_float and (not y.ndim or y.size == 1 < x.size)


def _weak_exponent(x: Tensor, y: Any) -> Any:
    given = as_numbers(y[()]) if isinstance(y, Tensor) and not y.ndim else y
    is_number = isinstance(given, numpy.generic | numpy.ndarray) and not given.ndim
    shortcuts = (-1, 0, 0.5, 1, 2) if x.dtype.kind in "fc" else (2,)
    is_taken = is_number and given.dtype.kind in "iuf" and given.item() in shortcuts
    return given.item() if is_taken else y


class _Power(Ufunc):
    """As in NumPy, a Python exponent can select a cheaper operator with the same dtype."""

    def __call__(self, *args: Any, **options: Any) -> Any:
        if len(args) == 2 and isinstance(x := args[0], Tensor) and options.keys() <= _PLACES:
            y, kind = args[1], x.dtype.kind
            takes_roots = not _ONLY_THE_SIGN_TAKES_ROOTS
            if type(y) in (int, float):
                name = cheaper_powers(kind, False, False).get(y)
                is_cheaper = kind in "fc" or type(y) is int
                if name and is_cheaper and (y != 0.5 or (takes_roots and x.dtype.char != "e")):
                    return _POWERS[name](x, **options)
            # A root differs from a power at -0.0 and -inf. NumPy takes it for any one exponent.
            if takes_roots and isinstance(y, float | numpy.floating) and y == 0.5:
                dtype = numpy.result_type(x.dtype, y)
                if dtype.char in "fd":
                    return sqrt(cast_operand(x, dtype), **options)
            elif takes_roots and _is_one_for_all(y, x):
                y = as_tensor(y, x)
                dtype = numpy.result_type(x.dtype, y.dtype)
                if dtype.char in "fd":
                    return _power_or_root(cast_operand(x, dtype), y, **options)
        return super().__call__(*args, **options)

    def selected(self, operands: list[Any], mask: Tensor) -> list[Any]:
        """A negative power of an integer raises, but not one that `where` leaves out."""
        x, y = operands
        exponents = as_tensor(y, mask) if type(y) not in NUMBERS else None
        if exponents is None or exponents.dtype.kind != "i":
            return operands
        return [x, select_where(mask, exponents, 0)]

    def as_operator(self, x: Any, y: Any, **options: Any) -> Any:
        """`x ** y`. Unlike `power`, it squares booleans to int8, takes a root of float16, and takes
        a root or a reciprocal of a complex array."""
        if _ONLY_THE_SIGN_TAKES_ROOTS and not is_scalar(x):
            y = _weak_exponent(x, y)
            if type(y) is float and y == 0.5 and x.dtype.kind == "f":
                return sqrt(x, **options)
            y = -1 if type(y) is float and y == -1 and x.dtype.kind == "c" else y
        kind = x.dtype.kind
        if type(y) is int or (type(y) is float and (kind == "f" or (kind == "c" and y != -1))):
            name = cheaper_powers(kind, is_scalar(x), True).get(y)
            if name and (x.ndim or kind != "b"):
                return _POWERS[name](x, **options)
        if is_scalar(x) and (
            is_scalar(y) if isinstance(y, Tensor) else isinstance(y, numpy.generic)
        ):
            # Between scalars, NumPy never takes a root.
            return super().__call__(x, y, **options)
        return self(x, y, **options)


def power_by_base(x: Tensor, y: Any, out: Tensor) -> Any:
    if type(y) in NUMBERS:
        return y and y * power(as_operand(x, out), y - 1)
    return chain(y, power(x, as_operand(y, out) - 1))


def power_by_exponent(x: Any, out: Tensor) -> Any:
    return chain(select_where((x == 0) & isfinite(out), 0, out), log(as_operand(x, out)))


power = _Power(
    define(
        "power(Tensor x, Tensor y) -> Tensor",
        expression="power(x, y)",
        derivative={"x": power_by_base, "y": power_by_exponent},
    )
)
# For one exponent whose value is not known at the call. `where` alone would give no scalars.
_power_or_root = ufunc(
    "power_or_root",
    {"x": power_by_base, "y": power_by_exponent},
    "positive(where(y == 0.5, astype(sqrt(1.0 * x), power(x, y)), power(x, y)))",
    "x, y",
)

# Exponentials and logarithms
exp = ufunc("exp", lambda out: out)
exp2 = ufunc("exp2", lambda out: out * math.log(2))
expm1 = ufunc("expm1", lambda x: exp(x))
log: Ufunc = ufunc("log", lambda x: 1 / _divisor(x, x.dtype))
log2 = ufunc("log2", lambda x: (1 / math.log(2)) / _divisor(x, x.dtype))
log10 = ufunc("log10", lambda x: (1 / math.log(10)) / _divisor(x, x.dtype))
log1p = ufunc("log1p", lambda x: 1 / (1 + x))


def lead(x: Any, y: Any, out: Tensor) -> Any:
    """`x - y` for `logaddexp`, where equal infinities tie as in `maximum`."""
    return select_where(isinf(out) & (x == y), 0, x - y)


logaddexp = ufunc(
    "logaddexp",
    {
        "x": lambda x, y, out: sigmoid(lead(x, y, out)),
        "y": lambda x, y, out: sigmoid(lead(y, x, out)),
    },
)
erf = ufunc(
    "erf",
    lambda x: exp(-x * x) * (2 / math.sqrt(math.pi)),
    f"astype({register_primitive(special.erf)}(x), inexact(x))",
)
sigmoid: Ufunc = ufunc("sigmoid", lambda out: out * (1 - out))

# Trigonometry
sin = ufunc("sin", lambda x: cos(x))
cos: Ufunc = ufunc("cos", lambda x: -sin(x))
tan = ufunc("tan", lambda out: 1 + out * out)


def _one_more(x: Tensor) -> Any:
    """`x + 1`, keeping the sign of an imaginary zero, which tells the side of a branch cut."""
    return x - -1


def _cosine_of_arcsine(x: Tensor) -> Any:
    if x.dtype.kind == "c":
        return sqrt(-(x - 1)) * sqrt(_one_more(x))
    return sqrt((1 - x) * (1 + x))


arcsin = ufunc("arcsin", lambda x: 1 / _cosine_of_arcsine(x))
arccos = ufunc("arccos", lambda x: -1 / _cosine_of_arcsine(x))
arctan = ufunc("arctan", lambda x: 1 / (1 + x * x))


def _turning(x: Any, y: Any) -> Any:
    """`y / (x * x + y * y)` with no overflow. It vanishes at infinity, and is 0 at the origin."""
    length = hypot(x, y)
    return select_where((length == 0) | isinf(length), 0, y / length / length)


def _slope_of_sine_ratio(x: Tensor, out: Tensor) -> Any:
    """Near zero the closed form cancels, and more at each order, so a series takes over."""
    squared = x * x
    series: Any = 1.0
    for k in range(_SERIES_TERMS, 0, -1):
        series = 1 - squared * series * (1 / (2 * k * (2 * k + 3)))
    return select_where(absolute(x) < 1, x * series * (-1 / 3), (cos(x) - out) / x)


_SERIES_TERMS = 10
arctan2 = ufunc("arctan2", {"x": _turning, "y": lambda x, y: -_turning(y, x)})
sine_ratio = ufunc("sine_ratio", _slope_of_sine_ratio, "where(x == 0, 1, sin(x) / x)")
sinh = ufunc("sinh", lambda x: cosh(x))
cosh: Ufunc = ufunc("cosh", lambda x: sinh(x))
tanh = ufunc("tanh", lambda out: 1 - out * out)
arcsinh = ufunc(
    "arcsinh", lambda x: 1 / (sqrt(_one_more(x * x)) if x.dtype.kind == "c" else hypot(x, 1))
)
arccosh = ufunc("arccosh", lambda x: 1 / (sqrt(x - 1) * sqrt(_one_more(x))))
arctanh = ufunc("arctanh", lambda x: 1 / ((1 - x) * (1 + x)))
deg2rad = ufunc("deg2rad", lambda: math.pi / 180)
rad2deg = ufunc("rad2deg", lambda: 180 / math.pi)

# Rounding
floor = ufunc("floor", _zero)
ceil = ufunc("ceil", _zero)
trunc = ufunc("trunc", _zero)
rint: Ufunc = ufunc("rint", _zero)


def _share(grad: Tensor, loses: Tensor, ties: Tensor) -> Any:
    return select_where(loses, 0, select_where(ties, 0.5 * grad, grad))


# Extremes. Ties share the gradient equally.
maximum = ufunc(
    "maximum",
    {
        "x": lambda grad, x, y: _share(grad, x < y, x == y),
        "y": lambda grad, x, y: _share(grad, y < x, x == y),
    },
)
minimum = ufunc(
    "minimum",
    {
        "x": lambda grad, x, y: _share(grad, x > y, x == y),
        "y": lambda grad, x, y: _share(grad, y > x, x == y),
    },
)
relu = ufunc("relu", lambda grad, out: select_where(out <= 0, 0, grad))


def _clipping(name: str, original: numpy.ufunc, **derivative: Any) -> Ufunc:
    schema = f"{name}({', '.join(f'Tensor {each}' for each in derivative)}) -> Tensor"
    return Ufunc(define(schema, expression=CLIPS[name], derivative=derivative), original)


# Unlike in `maximum`, a value that ties with its bound keeps the whole gradient.
_clip_below = _clipping(
    "clip_below",
    numpy.maximum,
    x=lambda grad, x, low: select_where(x >= low, grad, 0),
    low=lambda grad, x, low: select_where(x < low, grad, 0),
)
_clip_above = _clipping(
    "clip_above",
    numpy.minimum,
    x=lambda grad, x, high: select_where(x <= high, grad, 0),
    high=lambda grad, x, high: select_where(x > high, grad, 0),
)
_CLIPS_BETWEEN = {
    name: _clipping(
        name,
        _CLIP,
        x=lambda grad, x, low, high: select_where((x >= low) & (x <= high), grad, 0),
        low=lambda grad, x, low, high: select_where((x < low) & (low <= high), grad, 0),
        high=lambda grad, x, low, high: select_where((x > high) | (low > high), grad, 0),
    )
    for name in ("clip_between", "clip_between_swapped")
}

# Comparisons, logic and bits
equal = ufunc("equal")
not_equal = ufunc("not_equal")
less = ufunc("less")
less_equal = ufunc("less_equal")
greater = ufunc("greater")
greater_equal = ufunc("greater_equal")
isnan = ufunc("isnan")
isinf: Ufunc = ufunc("isinf")
isfinite = ufunc("isfinite")
signbit = ufunc("signbit")
logical_and = ufunc("logical_and")
logical_or = ufunc("logical_or")
logical_xor = ufunc("logical_xor")
logical_not = ufunc("logical_not")
bitwise_and = ufunc("bitwise_and")
bitwise_or = ufunc("bitwise_or")
bitwise_xor = ufunc("bitwise_xor")
invert = ufunc("invert")
left_shift = ufunc("left_shift")
right_shift = ufunc("right_shift")

abs, conj, mod, pow, true_divide = absolute, conjugate, remainder, power, divide
radians, degrees = deg2rad, rad2deg


def where(condition: Any, x: Any = _NOT_GIVEN, y: Any = _NOT_GIVEN, /) -> Any:
    if x is y is _NOT_GIVEN:
        return as_tensor(condition).nonzero()
    if x is _NOT_GIVEN or y is _NOT_GIVEN:
        raise ValueError("where: either both or neither of x and y should be given")
    return select_where(condition, x, y)


def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    **options: Any,
) -> Any:
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise ValueError("clip: a bound is given twice, by position and as min= or max=")
    a = as_tensor(a)
    low, high = (a_min if min is None else min), (a_max if max is None else max)
    if a.dtype.kind in "iu":
        # A Python integer beyond the dtype's range clips nothing.
        limits = numpy.iinfo(a.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    if out is not None:
        options["out"] = out
    if high is None:
        return positive(a, **options) if low is None else _clip_below(a, low, **options)
    if low is None:
        return _clip_above(a, high, **options)
    if a.dtype.kind == "f" and type(low) in (int, float) and type(high) in (int, float):
        return _CLIPS_BETWEEN[form_between(a.dtype, True)](a, low, high, **options)
    bounds = [each if type(each) in NUMBERS else as_tensor(each, a) for each in (low, high)]
    if options.keys() <= {"out", "where", "order"}:
        # The three are promoted together, not two by two.
        a = cast_operand(a, numpy.result_type(a.dtype, *[getattr(x, "dtype", x) for x in bounds]))
    is_constant = not any(getattr(each, "ndim", 0) for each in bounds)
    return _CLIPS_BETWEEN[form_between(a.dtype, is_constant)](a, *bounds, **options)


__all__ = [
    "abs", "absolute", "add", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2",
    "arctanh", "bitwise_and", "bitwise_or", "bitwise_xor", "cbrt", "ceil", "clip", "conj",
    "conjugate", "copysign", "cos", "cosh", "deg2rad", "degrees", "divide", "equal", "erf", "exp",
    "exp2", "expm1", "fabs", "floor", "floor_divide", "fmod", "greater", "greater_equal", "hypot",
    "invert", "isfinite", "isinf", "isnan", "left_shift", "less", "less_equal", "log", "log1p",
    "log2", "log10", "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor",
    "maximum", "minimum", "mod", "multiply", "negative", "not_equal", "positive", "pow", "power",
    "rad2deg", "radians", "reciprocal", "relu", "remainder", "right_shift", "rint", "sigmoid",
    "sign", "signbit", "sin", "sinh", "sqrt", "square", "subtract", "tan", "tanh", "true_divide",
    "trunc", "where",
]  # fmt: skip
