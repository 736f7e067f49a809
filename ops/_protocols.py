"""The protocols by which NumPy's own functions take tensors."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Collection
from typing import Any

import numpy

import ops
from ops._fallback import run_in_numpy
from ops._foreign import fused, is_real_erf
from ops._tensor import Tensor

_MODULES = {
    "numpy": "ops",
    "numpy.fft": "ops.fft",
    "numpy.lib.stride_tricks": "ops.lib.stride_tricks",
    "numpy.linalg": "ops.linalg",
}
_USUAL = frozenset({Tensor, numpy.ndarray, numpy.float64, numpy.float32, numpy.int64, float, int})
_ours: dict[Callable[..., Any], Callable[..., Any] | None] = {}


def _counterpart(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """Our function of the same name in the same module."""
    if function not in _ours:
        home, name = getattr(function, "__module__", "numpy"), function.__name__
        found = None
        if home in _MODULES and getattr(importlib.import_module(home), name, None) is function:
            found = getattr(importlib.import_module(_MODULES[home]), name, None)
        _ours[function] = found
    return _ours[function]


def _has_its_own_rules(operand: Any) -> bool:
    """Whether another library's array should get the call. Columns of pandas are only data."""
    return (
        not isinstance(operand, Tensor | numpy.ndarray)
        and hasattr(operand, "__array_ufunc__")
        and not hasattr(operand, "__array__")
    )


def array_ufunc(x: Tensor, ufunc: numpy.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if not _USUAL.issuperset(map(type, inputs)) and any(map(_has_its_own_rules, inputs)):
        return NotImplemented
    if ours := ops.erf if is_real_erf(ufunc, inputs) else fused(ufunc):
        return (ours if method == "__call__" else getattr(ours, method))(*inputs, **options)
    if method == "__call__" and (function := _counterpart(ufunc)):
        if ufunc.nout == 1 and "out" in options:
            (options["out"],) = options["out"]
        return function(*inputs, **options)
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    return run_in_numpy(function, inputs, options, writes_first=method == "at")


def array_function(
    x: Tensor,
    function: Callable[..., Any],
    types: Collection[type],
    args: tuple[Any, ...],
    options: dict[str, Any],
) -> Any:
    if not all(issubclass(kind, Tensor | numpy.ndarray) for kind in types):
        return NotImplemented
    try:
        if ours := _counterpart(function):
            return ours(*args, **options)
        return run_in_numpy(function, args, options)
    except TypeError:
        # Libraries such as matplotlib pass a tensor along with labels, None or masked arrays.
        with contextlib.suppress(TypeError, ValueError):
            return run_in_numpy(function, args, options, is_raw=True)
        raise
