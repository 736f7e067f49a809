"""`numpy.emath` on tensors: functions that turn complex where a real result would not exist."""

from __future__ import annotations

from typing import Any

import numpy

from ops import _elementwise as elementwise
from ops._core.base import Tensor
from ops._core.convert import as_tensor, cast
from ops._core.public import publish

__all__ = ["arccos", "arcsin", "arctanh", "log", "log2", "log10", "logn", "power", "sqrt"]


def _complex_if(x: Tensor, is_outside: Tensor) -> Tensor:
    if not is_outside.any():
        return x
    return cast(x, numpy.dtype("c8" if x.dtype.char in "bBhHfF" else "c16"))


def _unless_negative(x: Any) -> Tensor:
    x = as_tensor(x)
    return x if x.dtype.kind == "c" else _complex_if(x, x < 0)


def _unless_beyond_one(x: Any) -> Tensor:
    x = as_tensor(x)
    return x if x.dtype.kind == "c" else _complex_if(x, abs(x) > 1)


def sqrt(x: Any) -> Tensor:
    return elementwise.sqrt(_unless_negative(x))


def log(x: Any) -> Tensor:
    return elementwise.log(_unless_negative(x))


def log2(x: Any) -> Tensor:
    return elementwise.log2(_unless_negative(x))


def log10(x: Any) -> Tensor:
    return elementwise.log10(_unless_negative(x))


def logn(n: Any, x: Any) -> Tensor:
    return log(x) / log(n)


def power(x: Any, p: Any) -> Tensor:
    p = as_tensor(p)
    is_negative = p.dtype.kind == "i" and (p < 0).any()
    return elementwise.power(_unless_negative(x), p * 1.0 if is_negative else p)


def arccos(x: Any) -> Tensor:
    return elementwise.arccos(_unless_beyond_one(x))


def arcsin(x: Any) -> Tensor:
    return elementwise.arcsin(_unless_beyond_one(x))


def arctanh(x: Any) -> Tensor:
    return elementwise.arctanh(_unless_beyond_one(x))


publish(globals(), __all__, numpy.emath)
