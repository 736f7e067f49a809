"""Elementwise composites, and comparisons of whole tensors."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy

from dispatch.expression import NUMBERS
from dispatch.tensor import is_scalar
from ops import _elementwise as e
from ops._convert import array, as_tensor, cast, unboxed
from ops._fallback import run_in_numpy
from ops._joining import as_tensors
from ops._tensor import Tensor
from ops._ufunc import deliver

__all__ = [
    "allclose", "angle", "around", "array_equal", "divmod", "fix", "isclose", "iscomplex",
    "isneginf", "isposinf", "isreal", "nan_to_num", "round", "sinc",
]  # fmt: skip


def _by_parts(x: Tensor, function: Any) -> Tensor:
    result: Any = array(x)
    result.real, result.imag = function(x.real), function(x.imag)
    return unboxed(result)


def round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    a, decimals = as_tensor(a), operator.index(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        result = e.positive(a)
    elif not decimals:
        result = e.rint(a)
    elif a.dtype.kind == "c":
        result = _by_parts(a, lambda part: round(part, decimals))
    elif a.dtype.kind == "b" or abs(decimals) > 22:
        result = run_in_numpy(numpy.round, (a, decimals), {})
    else:
        scale = 10.0 ** abs(decimals)
        result = e.rint(a * scale) / scale if decimals > 0 else e.rint(a / scale) * scale
        result = cast(result, a.dtype)
    return deliver("round", result, out)


around = round


def fix(x: Any, out: Any = None) -> Any:
    return e.trunc(x, out=out)


def divmod(x1: Any, x2: Any, /, *outputs: Any, **options: Any) -> Any:
    if outputs or options:
        return run_in_numpy(numpy.divmod, (x1, x2), {"out": outputs or None, **options})
    return e.floor_divide(x1, x2), e.remainder(x1, x2)


def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    tensor = as_tensor(x)
    if tensor.dtype.kind == "c":
        result = _by_parts(tensor, lambda part: nan_to_num(part, True, nan, posinf, neginf))
    elif tensor.dtype.kind != "f":
        result = tensor.copy("K")
    else:
        result, largest = tensor, float(numpy.finfo(tensor.dtype).max)
        for is_odd, value in (
            (e.isnan(tensor), nan),
            (tensor == math.inf, largest if posinf is None else posinf),
            (tensor == -math.inf, -largest if neginf is None else neginf),
        ):
            result = cast(e.select_where(is_odd, value, result), tensor.dtype)
    if copy or not isinstance(x, Tensor | numpy.ndarray) or is_scalar(tensor):
        return unboxed(result)
    return deliver("nan_to_num", result, x)


def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    x, y = as_tensors((a, b))
    if type(b) in NUMBERS and type(a) not in NUMBERS:
        y = b + 0.0
    else:
        x, y = a if type(a) in NUMBERS else x, cast(y, numpy.result_type(y.dtype, 1.0))
    close = (e.less_equal(abs(x - y), atol + rtol * abs(y)) & (abs(y) < math.inf)) | (x == y)
    return close | ((x != x) & (y != y)) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> bool:
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    if a1 is None or a2 is None:
        return a1 is a2
    x, y = as_tensors((a1, a2))
    if x.shape != y.shape:
        return False
    return bool(((x == y) | ((x != x) & (y != y)) if equal_nan else x == y).all())


def isposinf(x: Any, out: Any = None) -> Any:
    return e.logical_and(e.isinf(x), ~e.signbit(x), out=out)


def isneginf(x: Any, out: Any = None) -> Any:
    return e.logical_and(e.isinf(x), e.signbit(x), out=out)


def iscomplex(x: Any) -> Any:
    return as_tensor(x).imag != 0


def isreal(x: Any) -> Any:
    return as_tensor(x).imag == 0


def angle(z: Any, deg: bool = False) -> Any:
    z = as_tensor(z)
    radians = e.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / math.pi) if deg else radians


def sinc(x: Any) -> Any:
    y = math.pi * as_tensor(x)
    # The series keeps the first two derivatives right at zero.
    return unboxed(e.select_where(y == 0, 1 - y * y / 6, e.sin(y) / y))
