"""The convolution of two tensors of any number of dimensions, by a routine of SciPy's."""

from __future__ import annotations

import functools
from typing import Any

import numpy
from scipy import signal

from dispatch import Layout, Operator
from ops._core.base import Tensor
from ops._matrices.products import conjugated
from ops._scipy.border import Function
from ops._scipy.operators import define

Axes = tuple[int, ...] | None


def turned(x: Any, axes: Axes = None) -> Any:
    """What to convolve with in order to correlate with `x`."""
    return conjugated(numpy.flip(x, axes))


def _by_operand(grad: Tensor, own: Layout, other: Tensor, axes: Axes) -> Any:
    sizes = [
        a + b - 1 if axes is None or axis in axes else max(a, b)
        for axis, (a, b) in enumerate(zip(own.shape, other.shape, strict=True))
    ]
    spare = [size - kept for size, kept in zip(sizes, grad.shape, strict=True)]
    whole = numpy.pad(grad, [(each // 2, each - each // 2) for each in spare] or 0)
    return convolved(whole, turned(other, axes), "valid", axes)


# `routine` gives the middle of the full convolution over `axes`. The other axes broadcast.
convolution: Operator = define(
    "convolution(Tensor a, Tensor b, Any routine, Any axes) -> Tensor",
    lambda a, b, routine, axes: routine(a, b),
    linear="a, b",
    derivative={
        "a": lambda grad, a_layout, b, axes: _by_operand(grad, a_layout, b, axes),
        "b": lambda grad, b_layout, a, axes: _by_operand(grad, b_layout, a, axes),
    },
)


def _by_best_method(a: Any, b: Any, mode: str) -> Any:
    """A Fourier transform would spread one NaN over all of the result."""
    is_finite = numpy.isfinite(a).all() and numpy.isfinite(b).all()
    return signal.convolve(a, b, mode, "auto" if is_finite else "direct")


def convolved(a: Any, b: Any, mode: str, axes: Axes = None) -> Any:
    routine: Function = functools.partial(_by_best_method, mode=mode)
    if axes is not None:
        routine = functools.partial(signal.fftconvolve, mode=mode, axes=axes)
    return convolution(a, b, routine, axes)
