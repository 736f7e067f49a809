"""`cmath` as redirected code gets it: the same on plain numbers, and differentiable on tensors."""

import cmath as _cmath

from ops._redirect import numbers as _numbers

_SAME_NAME = "acos acosh asin asinh atan atanh cos cosh exp log10 sin sinh sqrt tan tanh"
_named = _numbers.named

_numbers.fill(
    globals(),
    _cmath,
    complex,
    _SAME_NAME,
    {
        "log": _numbers.log,
        "phase": _named("angle"),
        "polar": lambda z: (abs(z), _named("angle")(z)),
        "rect": lambda r, angle: r * _named("exp")(1j * angle),
    },
    {},
)
