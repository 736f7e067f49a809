"""The derivatives of NumPy's and SciPy's ufuncs that become operators on first use."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy

from ops import _elementwise as e
from ops._core.base import Tensor

_LN2 = math.log(2)


def _zero() -> int:
    return 0


def _special(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(sys.modules["scipy.special"], name)
    return function


def _density(x: Tensor) -> Any:
    return e.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def _bessel(family: str, order: Any, x: Any) -> Any:
    """From the neighbouring orders. The form that divides by `x` would fail at zero."""
    below, above = (_special(family)(order + step, x) for step in (-1, 1))
    return 0.5 * (below + above if family == "iv" else below - above)


def _xlogy_by_factor(x: Any, y: Any, out: Tensor) -> Any:
    y = e.as_operand(y, out)
    return e.select_where((x == 0) & (y == 0), 0, e.log(y))


# Of equal operands, the first has the whole gradient.
_SELECTION = {
    "x": lambda grad, x, out: e.select_where(x == out, grad, 0),
    "y": lambda grad, x, y, out: e.select_where((y == out) & (x != out), grad, 0),
}
# By the library and the name of the ufunc, whose operands are called x, y and so on.
DERIVATIVES: dict[tuple[str, str], Any] = {
    ("numpy", "degrees"): lambda: 180 / math.pi,
    ("numpy", "radians"): lambda: math.pi / 180,
    ("numpy", "fmax"): _SELECTION,
    ("numpy", "fmin"): _SELECTION,
    ("numpy", "float_power"): {"x": e.power_by_base, "y": e.power_by_exponent},
    ("numpy", "heaviside"): {"x": _zero, "y": lambda grad, x: e.select_where(x == 0, grad, 0)},
    ("numpy", "ldexp"): {"x": lambda grad, y: numpy.ldexp(grad, y)},
    ("numpy", "logaddexp2"): {
        "x": lambda x, y, out: e.sigmoid(_LN2 * e.lead(x, y, out)),
        "y": lambda x, y, out: e.sigmoid(_LN2 * e.lead(y, x, out)),
    },
    ("numpy", "nextafter"): {"x": lambda grad: grad, "y": _zero},
    ("numpy", "spacing"): _zero,
    ("scipy", "erf"): lambda x: e.exp(-x * x) * (2 / math.sqrt(math.pi)),
    ("scipy", "erfc"): lambda x: e.exp(-x * x) * (-2 / math.sqrt(math.pi)),
    ("scipy", "erfinv"): lambda out: e.exp(out * out) * (math.sqrt(math.pi) / 2),
    ("scipy", "expit"): lambda out: out * (1 - out),
    ("scipy", "gamma"): lambda x, out: out * _special("psi")(x),
    ("scipy", "gammaln"): lambda x: _special("psi")(x),
    ("scipy", "i0"): lambda x: _special("i1")(x),
    ("scipy", "i1"): lambda x: _bessel("iv", 1.0, x),
    ("scipy", "iv"): {"y": lambda x, y, out: _bessel("iv", e.as_operand(x, out.real), y)},
    ("scipy", "j0"): lambda x: -_special("j1")(x),
    ("scipy", "j1"): lambda x: _bessel("jv", 1.0, x),
    ("scipy", "jv"): {"y": lambda x, y, out: _bessel("jv", e.as_operand(x, out.real), y)},
    ("scipy", "log_expit"): lambda x: e.sigmoid(-x),
    ("scipy", "logit"): lambda x: 1 / (x * (1 - x)),
    ("scipy", "ndtr"): _density,
    ("scipy", "ndtri"): lambda out: 1 / _density(out),
    ("scipy", "psi"): lambda x: _special("zeta")(2.0, x),
    ("scipy", "xlogy"): {
        "x": _xlogy_by_factor,
        "y": lambda x, y, out: e.chain(x, 1 / e.as_operand(y, out)),
    },
}
