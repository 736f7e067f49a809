"""Elementwise composites, and comparisons of whole tensors."""

from __future__ import annotations

import cmath
import math
import operator
from typing import Any

import numpy

from dispatch.rules.expression import NUMBERS, broadcast_shape
from dispatch.tensor import is_readonly, is_scalar
from ops import _elementwise as e
from ops._core.base import Tensor
from ops._core.convert import array, as_tensor, as_tensors, cast, copy, unboxed
from ops._core.versions import NUMPY
from ops._interop.fallback import run_in_numpy
from ops._primitives.creation import in_c_order, zeros
from ops._primitives.views import broadcast_to, imag
from ops._ufunc import as_mask, check_cast, check_output, deliver, laid_out_like, writable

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
        if NUMPY < (2, 4) and out is None and a.ndim:
            return a
        result = e.positive(a)
    elif not decimals:
        result = e.rint(a)
    elif a.dtype.kind == "c":
        result = _by_parts(a, lambda part: round(part, decimals))
    elif a.dtype.kind == "b" or abs(decimals) > 22:
        result = run_in_numpy(numpy.round, (a, decimals), {})
    else:
        scale = 10.0 ** abs(decimals)
        scaled = a * scale if decimals > 0 else a / scale
        if out is not None:
            # NumPy takes the later steps in `out`.
            dtype = writable("round", out, a).dtype
            check_output("round", scaled.dtype, dtype, "same_kind")
            scaled = cast(scaled, dtype)
        result = e.rint(scaled) / scale if decimals > 0 else e.rint(scaled) * scale
        result = result if out is not None else cast(result, a.dtype)
    if NUMPY < (2, 4) and a.dtype.kind == "c":
        result = in_c_order(result)
    return deliver("round", result, out)


around = round


def fix(x: Any, out: Any = None) -> Any:
    return e.trunc(x, out=out)


def divmod(x1: Any, x2: Any, /, *outputs: Any, out: Any = None, **options: Any) -> Any:
    if len(outputs) > 2 or (outputs and out is not None):
        raise TypeError("divmod: takes two outputs, by position or as out=")
    if out is None or out is Ellipsis:
        out = (*outputs, out, out)[:2]
    if not isinstance(out, tuple):
        raise TypeError(f"divmod: out must be a tuple, got a {type(out).__name__}")
    if len(out) != 2:
        raise ValueError(f"divmod: the out tuple must have two entries, got {len(out)}")
    if "signature" in options:
        return run_in_numpy(numpy.divmod, (x1, x2), {"out": out, **options})
    targets = [None if x is None or x is Ellipsis else writable("divmod", x, x1, x2) for x in out]
    if given := [each for each in targets if each is not None]:
        if any(map(is_readonly, given)):
            raise ValueError("divmod: cannot write to a read-only output")
        # An output's shape counts for both results.
        shape = broadcast_shape(*[each.shape for each in given])
        options["where"] = broadcast_to(
            as_mask("divmod", options.get("where", True), given[0]), shape
        )
    # Neither output is written until both are known, as one may be an operand.
    results = [
        ufunc(x1, x2, out=each if target is None else copy(target), **options)
        for ufunc, each, target in zip((e.floor_divide, e.remainder), out, targets, strict=True)
    ]
    return tuple(
        result if target is None else deliver("divmod", result, each)
        for result, each, target in zip(results, out, targets, strict=True)
    )


def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    tensor = as_tensor(x)
    if copy is False and not isinstance(x, Tensor | numpy.ndarray):
        raise ValueError(f"nan_to_num: copy=False needs an array, got a {type(x).__name__}")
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
            if type(value) not in (int, float):
                value = broadcast_to(as_tensor(value, tensor), tensor.shape)
                check_cast("nan_to_num", value.dtype, tensor.dtype, "same_kind")
            result = cast(e.select_where(is_odd, value, result), tensor.dtype)
        result = laid_out_like(result, tensor)
    if copy or not isinstance(x, Tensor | numpy.ndarray) or is_scalar(tensor):
        return unboxed(result)
    if tensor.dtype.kind in "fc":
        deliver("nan_to_num", result, x)
    return x if tensor.ndim else unboxed(result)


def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    x, y = as_tensors((a, b))
    if type(b) in NUMBERS and type(a) not in NUMBERS:
        y = b + 0.0
    else:
        x, y = a if type(a) in NUMBERS else x, cast(y, numpy.result_type(y.dtype, 1.0))
    like = x if isinstance(x, Tensor) else y
    rtol, atol = (each if type(each) in NUMBERS else as_tensor(each, like) for each in (rtol, atol))
    is_finite = e.isfinite(y) if isinstance(y, Tensor) else cmath.isfinite(y)
    close = (e.less_equal(abs(x - y), atol + rtol * abs(y)) & is_finite) | (x == y)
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
    x = as_tensor(x)
    return x.imag != 0 if x.dtype.kind == "c" else unboxed(zeros(x.shape, bool, device=x.device))


def isreal(x: Any) -> Any:
    return imag(x) == 0


def angle(z: Any, deg: bool = False) -> Any:
    z = as_tensor(z)
    radians = e.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / math.pi) if deg else radians


def sinc(x: Any) -> Any:
    return unboxed(e.sine_ratio(math.pi * as_tensor(x)))
