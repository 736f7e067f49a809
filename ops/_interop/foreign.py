"""Any other ufunc, NumPy's or another library's, becomes a fused operator when first used."""

from __future__ import annotations

import sys
from typing import Any

import numpy

from dispatch import Library
from dispatch.kernels.errstate import ask_also
from dispatch.keys import registry_lock
from dispatch.rules.expression import register_primitive
from ops._interop import foreign_derivatives, special_derivatives
from ops._ufunc import UFUNCS, Ufunc

_library = Library("ufuncs", trusted=True)
_known: dict[numpy.ufunc, Ufunc] = {}
_NUMPYS = frozenset(each for each in vars(numpy).values() if isinstance(each, numpy.ufunc))
# Some of SciPy's functions, such as `zeta`, hand their arguments to a private ufunc.
_HOMES = (("numpy", "numpy"), ("scipy", "scipy.special"), ("scipy", "scipy.special._ufuncs"))
_DERIVATIVES = {"numpy": foreign_derivatives.DERIVATIVES, "scipy": special_derivatives.DERIVATIVES}


def _home(ufunc: numpy.ufunc) -> str:
    for home, module in _HOMES:
        # In its array API mode, SciPy wraps its ufuncs.
        found = getattr(sys.modules.get(module), ufunc.__name__, None)
        if getattr(found, "__wrapped__", found) is ufunc:
            return home
    return "other"


def scipy_is_strict() -> bool:
    """Whether `scipy.special.errstate` or `seterr` asks for errors, beyond a lack of memory."""
    state = sys.modules["scipy.special"].geterr()
    state.pop("memory", None)
    return "raise" in state.values()


def _define(ufunc: numpy.ufunc) -> Ufunc | None:
    name, home = ufunc.__name__, _home(ufunc)
    if home == "numpy" and name in UFUNCS:
        return UFUNCS[name]
    is_numeric = any("O" not in loop for loop in ufunc.types)
    is_named = name.isascii() and name.isidentifier()
    if ufunc.nout != 1 or ufunc.signature or ufunc.nin > 6 or not (is_numeric and is_named):
        return None
    derivative, operands = _DERIVATIVES.get(home, {}).get(name), "xyzuvw"[: ufunc.nin]
    if home == "scipy" and "scipy" not in map(_home, _known):
        ask_also(scipy_is_strict)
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
            # Only an operator is kept: a ufunc from `frompyfunc` holds all that it closes over.
            if ufunc not in _known and (defined := _define(ufunc)) is not None:
                _known[ufunc] = defined
    return _known.get(ufunc)


def is_scipys(ufunc: numpy.ufunc) -> bool:
    return ufunc not in _NUMPYS and _home(ufunc) == "scipy"


def is_real_erf(ufunc: numpy.ufunc, inputs: tuple[Any, ...]) -> bool:
    """Whether this is SciPy's erf on a dtype for which ours, which has a CUDA form, is the same."""
    return (
        ufunc.__name__ == "erf"
        and _home(ufunc) == "scipy"
        and getattr(inputs[0], "dtype", None) in ("f4", "f8")
    )
