"""Learns the type of a call's result by making the call on small values of the same kinds. So the
rules of NumPy, of Python and of `ops` are not written again here."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from dispatch import Tensor
from dispatch.data.scalars import boxed, is_own_scalar, own_scalar
from dispatch.storage import get_device
from dispatch.tensor import from_array, is_scalar
from dispatch.tools.user_calls import call_for_user
from fusers.loops.back.builder import is_inexact, tag
from fusers.loops.front.values import Array, Lazy, Number, Thing, Value, described
from fusers.loops.front.writer import Unreachable, Writer
from fusers.loops.terms import NUMPY, OURS, PYTHON, PYTHON_TYPES, Refusal

WEAK = {type: kind for kind, type in PYTHON_TYPES.items()} | {"u8": int}


class Result(NamedTuple):
    type: str
    flavour: str
    is_array: bool


def sample(w: Writer, value: Value) -> Any:
    if isinstance(value, Thing):
        return value.value
    if isinstance(value, Array | Lazy):
        array = numpy.ones((1,) * len(value.shape), value.type)
        return from_array(array, get_device("cpu"), False) if value.flavour == OURS else array
    if not isinstance(value, Number):
        raise Refusal(f"it computes with {described(value)}")
    if value.flavour == PYTHON:
        return WEAK[value.type](1) if value.known is None else value.known
    number = numpy.dtype(value.type).type(1)
    if value.flavour == NUMPY:
        return number
    # A number that needs a gradient is a tensor.
    return boxed(number) if w.is_taped and is_inexact(value.type) else own_scalar(number)


def result_of(w: Writer, function: Callable[..., Any], *values: Value, **options: Any) -> Result:
    samples = tuple([sample(w, each) for each in values])
    try:
        with warnings.catch_warnings(action="error"), numpy.errstate(all="ignore"):
            result = call_for_user(function, samples, options)
    except Warning as warning:
        raise Refusal(f"it could give a {type(warning).__name__}") from None
    except Exception:
        raise Unreachable from None
    if type(result) in PYTHON_TYPES:
        return Result(PYTHON_TYPES[type(result)], PYTHON, False)
    if isinstance(result, Tensor):
        is_array, is_ours = not is_scalar(result), True
    elif (
        isinstance(result, numpy.ndarray | numpy.generic)
        and result.dtype.char in "?bhilqBHILQefdFD"
    ):
        is_array, is_ours = isinstance(result, numpy.ndarray), is_own_scalar(result)
    else:
        raise Refusal(f"it makes a {type(result).__name__}")
    type_ = tag(result.dtype)
    return Result(type_, OURS if is_ours and (is_array or type_ != "b1") else NUMPY, is_array)
