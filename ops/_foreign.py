"""Any other ufunc, NumPy's or another library's, becomes a fused operator when first used."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy

from dispatch import Library
from dispatch.expression import register_primitive
from dispatch.keys import registry_lock
from ops import _elementwise as e
from ops._tensor import Tensor
from ops._ufunc import UFUNCS, Ufunc

_library = Library("ufuncs", trusted=True)
_known: dict[numpy.ufunc, Ufunc | None] = {}


def _zero() -> int:
    return 0


def _if_chosen(grad: Tensor, x: Any, y: Any, out: Tensor) -> Any:
    return e.select_where(x == out, e.select_where(y == out, 0.5 * grad, grad), 0)


def _special(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(sys.modules["scipy.special"], name)
    return function


def _density(x: Tensor) -> Any:
    return e.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


_SELECTION = {"x": _if_chosen, "y": lambda grad, x, y, out: _if_chosen(grad, y, x, out)}
_DERIVATIVES: dict[tuple[str, str], Any] = {
    ("numpy", "fmax"): _SELECTION,
    ("numpy", "fmin"): _SELECTION,
    ("numpy", "float_power"): {
        "x": lambda x, y: e.chain(y, numpy.float_power(x, y - 1)),
        "y": lambda x, out: e.chain(out, e.log(x, dtype=out.dtype)),
    },
    ("numpy", "heaviside"): {"x": _zero, "y": lambda grad, x: e.select_where(x == 0, grad, 0)},
    ("numpy", "ldexp"): {"x": lambda grad, y: numpy.ldexp(grad, y)},
    ("numpy", "logaddexp2"): {
        "x": lambda x, out: e.exp2(x - out),
        "y": lambda y, out: e.exp2(y - out),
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
    ("scipy", "j0"): lambda x: -_special("j1")(x),
    ("scipy", "log_expit"): lambda x: e.sigmoid(-x),
    ("scipy", "logit"): lambda x: 1 / (x * (1 - x)),
    ("scipy", "ndtr"): _density,
    ("scipy", "ndtri"): lambda out: 1 / _density(out),
    ("scipy", "xlogy"): {"x": lambda y: e.log(y), "y": lambda x, y: e.chain(x, e.divide(1, y))},
}


def _home(ufunc: numpy.ufunc) -> str:
    for home, module in (("numpy", numpy), ("scipy", sys.modules.get("scipy.special"))):
        # In its array API mode, SciPy wraps its ufuncs.
        found = getattr(module, ufunc.__name__, None)
        if getattr(found, "__wrapped__", found) is ufunc:
            return home
    return "other"


def _define(ufunc: numpy.ufunc) -> Ufunc | None:
    name, home = ufunc.__name__, _home(ufunc)
    if home == "numpy" and name in UFUNCS:
        return UFUNCS[name]
    is_numeric = any("O" not in loop for loop in ufunc.types)
    is_named = name.isascii() and name.isidentifier()
    if ufunc.nout != 1 or ufunc.signature or ufunc.nin > 6 or not (is_numeric and is_named):
        return None
    derivative, operands = _DERIVATIVES.get((home, name)), "xyzuvw"[: ufunc.nin]
    if home != "numpy":
        name = f"scipy_{name}" if home == "scipy" else f"{name}_{len(_known)}"
    op = _library.define(
        f"{name}({', '.join(f'Tensor {each}' for each in operands)}) -> Tensor",
        expression=f"{register_primitive(ufunc)}({', '.join(operands)})",
        derivative=derivative,
    )
    return Ufunc(op, ufunc)


def fused(ufunc: numpy.ufunc) -> Ufunc | None:
    """The operator for a ufunc, or None if it is not elementwise with one numeric result."""
    if ufunc not in _known:
        with registry_lock:
            if ufunc not in _known:
                _known[ufunc] = _define(ufunc)
    return _known[ufunc]


def is_real_erf(ufunc: numpy.ufunc, inputs: tuple[Any, ...]) -> bool:
    """Whether this is SciPy's erf on a dtype for which ours, which has a CUDA form, is the same."""
    return (
        ufunc.__name__ == "erf"
        and _home(ufunc) == "scipy"
        and getattr(inputs[0], "dtype", None) in ("f4", "f8")
    )
