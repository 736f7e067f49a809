"""Calls, for compiled code, a function of NumPy's or `ops`' that it has no loops of its own for."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from dispatch import Tensor
from dispatch.data.scalars import is_own_scalar
from dispatch.tensor import is_scalar, read
from dispatch.tools.user_calls import call_for_user
from fusers.loops.terms import NUMPY, OURS, PYTHON, PYTHON_TYPES

# These change nothing, and depend only on the values of their arguments.
NAMES = frozenset(
    """allclose angle append argsort around array_equal average bincount cholesky column_stack cond
    convolve corrcoef correlate cov cross cumprod cumsum delete det diag digitize einsum eigvalsh
    eye fft fft2 flatnonzero gradient identity ifft ifft2 inner insert interp inv irfft isclose kron
    linspace matrix_power max mean median min nan_to_num nanmax nanmean nanmin nansum norm pad
    percentile pinv polyfit polyval prod ptp quantile repeat rfft roll round searchsorted sinc solve
    sort stack std sum take tensordot tile trace trapezoid tril triu unique var vdot""".split()  # noqa: SIM905
)


class Form(NamedTuple):
    """What a call gives. A number has no `ndim`."""

    flavour: str
    type: str
    ndim: int | None


class Signature(NamedTuple):
    """Of the arguments, the last are passed by these `keywords`. Those at the places in `constants`
    are known, and compiled code gives the others."""

    keywords: tuple[str, ...]
    constants: tuple[tuple[int, Any], ...]


def called(
    function: Callable[..., Any], signature: Signature, given: tuple[Any, ...]
) -> tuple[Form, Any] | None:
    """The result as an array. None unless it is a number, or a new array in C order."""
    args = [*given]
    for place, value in signature.constants:
        args.insert(place, value)
    count = len(args) - len(signature.keywords)
    options = dict(zip(signature.keywords, args[count:], strict=True))
    result = call_for_user(function, tuple(args[:count]), options)
    if type(result) in PYTHON_TYPES:
        type_ = PYTHON_TYPES[type(result)]
        return Form(PYTHON, type_, None), numpy.array(result, type_)
    if not (isinstance(result, Tensor | numpy.generic) or type(result) is numpy.ndarray):
        return None
    is_array = not (is_scalar(result) if isinstance(result, Tensor) else numpy.isscalar(result))
    is_view = is_array and any(each is result or each is result.base for each in args)
    is_dense = result.layout.contiguous if isinstance(result, Tensor) else result.flags.c_contiguous
    if is_view or not is_dense or result.dtype.char not in "?bhilqBHILQefdFD":
        return None
    is_ours = isinstance(result, Tensor) and (is_array or result.dtype.kind != "b")
    flavour = OURS if is_ours or is_own_scalar(result) else NUMPY
    form = Form(flavour, result.dtype.str[1:], result.ndim if is_array else None)
    return form, read(result) if isinstance(result, Tensor) else result


def packed(
    function: Callable[..., Any], signature: Signature, form: Form, given: tuple[Any, ...]
) -> bytes:
    """The result's shape, and then its elements."""
    found = called(function, signature, given)
    if found is None or found[0] != form:
        raise ValueError("the result is of another kind")
    return struct.pack(f"{form.ndim or 0}q", *found[1].shape) + bytes(found[1].tobytes())
