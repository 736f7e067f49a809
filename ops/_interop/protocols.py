"""The protocols by which NumPy's own functions take tensors. Each finds what to call, or gives None
for another library's turn. The tensor makes the call, so that it comes from the user's line."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from functools import lru_cache, reduce
from typing import Any

import numpy

from dispatch.tools.trees import mapped
from ops._core import above
from ops._core.base import Tensor
from ops._core.door import Door
from ops._core.public import public_ufunc
from ops._elementwise import erf
from ops._interop.crossing import peek
from ops._interop.fallback import fallback, run_in_numpy
from ops._interop.foreign import fused, is_real_erf, is_scipys, scipy_is_strict
from ops._interop.handover import defers

# For some of NumPy's modules, the path from `ops` to ours.
_MIRRORED = {
    "numpy": [],
    "numpy.fft": ["fft"],
    "numpy.lib.scimath": ["emath"],
    "numpy.lib.stride_tricks": ["lib", "stride_tricks"],
    "numpy.linalg": ["linalg"],
}
_USUAL = frozenset(
    {above.ops.Tensor, numpy.ndarray, numpy.float64, numpy.float32, numpy.int64, float, int}
)
_ours: dict[Callable[..., Any], Door] = {}
# For a ufunc whose door is the same in any call on arrays and numbers: that door, and what tells if
# its library asks for errors. The tensor looks here first.
usual_doors: dict[numpy.ufunc, tuple[Door, Callable[[], bool] | None]] = {}


def _counterpart(function: Callable[..., Any]) -> Door | None:
    """Our function of the same name in the same module."""
    if function not in _ours:
        home, name = getattr(function, "__module__", "numpy"), function.__name__
        if home not in _MIRRORED or vars(sys.modules[home]).get(name) is not function:
            return None
        found = getattr(reduce(getattr, _MIRRORED[home], above.ops), name, None)
        if not isinstance(found, Door):
            return None
        _ours[function] = found
    return _ours[function]


@lru_cache(maxsize=512)
def _in_numpy(function: Callable[..., Any]) -> Door:
    return fallback(function, "ops", function.__name__)


def for_ufunc(
    ufunc: numpy.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]
) -> Door | None:
    is_usual = not options and _USUAL.issuperset(map(type, inputs))
    if not is_usual and defers("__array_ufunc__", inputs, options):
        return None
    # NumPy passes these by position too.
    for name in ("array", "indices"):
        options.pop(name, None)
    theirs = ufunc if method == "__call__" else getattr(ufunc, method)
    if is_scipys(ufunc) and scipy_is_strict() and method != "at":
        # A fused loop would run too late to raise.
        theirs(*mapped(lambda x: peek(x) if isinstance(x, Tensor) else x, inputs))
    if ours := erf if is_real_erf(ufunc, inputs) else fused(ufunc):
        door = public_ufunc(ours)
        if vars(numpy).get(ufunc.__name__) is ufunc:
            usual_doors[ufunc] = door, None
        elif is_scipys(ufunc) and ufunc.__name__ != "erf":
            usual_doors[ufunc] = door, scipy_is_strict
        return door if method == "__call__" else getattr(door, method)
    if method == "__call__" and (function := _counterpart(ufunc)):
        usual_doors[ufunc] = function, None
        return function
    return Door(
        lambda *args, **options: run_in_numpy(theirs, args, options, method == "at"),
        takes_any=True,
    )


def for_function(
    function: Callable[..., Any],
    types: Collection[type],
    args: tuple[Any, ...],
    options: dict[str, Any],
) -> Door | None:
    if not _USUAL.issuperset(types) and defers("__array_function__", args, options):
        return None
    return _counterpart(function) or _in_numpy(function)
