"""The derivatives of NumPy's ufuncs that become operators on first use."""

from __future__ import annotations

import math
from typing import Any

import numpy

from ops import _elementwise as e

_LN2 = math.log(2)


def _zero() -> int:
    return 0


# Of equal operands, the first has the whole gradient.
_SELECTION = {
    "x": lambda grad, x, out: e.select_where(x == out, grad, 0),
    "y": lambda grad, x, y, out: e.select_where((y == out) & (x != out), grad, 0),
}
# By the name of the ufunc, whose operands are called x, y and so on.
DERIVATIVES: dict[str, Any] = {
    "degrees": lambda: 180 / math.pi,
    "radians": lambda: math.pi / 180,
    "fmax": _SELECTION,
    "fmin": _SELECTION,
    "float_power": {"x": e.power_by_base, "y": e.power_by_exponent},
    "heaviside": {"x": _zero, "y": lambda grad, x: e.select_where(x == 0, grad, 0)},
    "ldexp": {"x": lambda grad, y: numpy.ldexp(grad, y)},
    "logaddexp2": {
        "x": lambda x, y, out: e.sigmoid(_LN2 * e.lead(x, y, out)),
        "y": lambda x, y, out: e.sigmoid(_LN2 * e.lead(y, x, out)),
    },
    "nextafter": {"x": lambda grad: grad, "y": _zero},
    "spacing": _zero,
}
