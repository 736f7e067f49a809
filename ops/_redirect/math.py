"""`math` as redirected code gets it: the same on plain numbers, and differentiable on tensors."""

import math as _math
import typing as _typing

from ops._redirect import numbers as _numbers

_SAME_NAME = """
    acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees erf exp exp2 expm1 fabs
    fmod log10 log1p log2 pow radians sin sinh sqrt tan tanh"""
_named = _numbers.named

_FORMULAS: dict[str, _typing.Any] = {
    "erfc": _named("special.erfc"),
    "fma": lambda x, y, z: x * y + z,
    "gamma": _named("special.gamma"),
    "hypot": lambda *sides: _named("hypot.reduce")(_named("array")([0, *sides])),
    "ldexp": lambda x, power: x * _named("exp2")(power),
    "lgamma": _named("special.gammaln"),
    "log": _numbers.log,
    "modf": lambda x: (x - _named("trunc")(x), _named("trunc")(x)),
    "remainder": lambda x, y: x - _named("rint")(x / y) * y,
}
_OF_ITERABLES: dict[str, _numbers.Function] = {
    "dist": lambda p, q: _named("linalg.norm")(p - q),
    "fsum": _numbers.exact_sum,
}

_numbers.fill(globals(), _math, float, _SAME_NAME, _FORMULAS, _OF_ITERABLES)
