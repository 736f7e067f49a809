"""`numpy.fft` on tensors. Every transform differentiates."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dispatch import Operator
from ops._core.base import Tensor
from ops._core.convert import as_tensor, asarray
from ops._core.public import publish
from ops._core.versions import NUMPY
from ops._matrices.products import conjugated
from ops._numpy.rearranging import roll
from ops._primitives import fourier
from ops._primitives.creation import as_integer
from ops._ufunc import deliver

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

Sizes = Sequence[int] | None


def _along(op: Operator, a: Any, n: int | None, axis: int, norm: str | None, out: Any) -> Any:
    a, name = as_tensor(a), op.schema.name
    axis = normalize_axis_index(axis, a.ndim, name)
    if n is None:
        n = 2 * (a.shape[axis] - 1) if op is fourier.irfft else a.shape[axis]
    return deliver(name, op(a, as_integer(n), axis, "backward" if norm is None else norm), out)


def fft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Any:
    return _along(fourier.fft, a, n, axis, norm, out)


def ifft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Any:
    return _along(fourier.ifft, a, n, axis, norm, out)


def rfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Any:
    return _along(fourier.rfft, a, n, axis, norm, out)


def irfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Any:
    return _along(fourier.irfft, a, n, axis, norm, out)


def _opposite(norm: str | None) -> str | None:
    return fourier.OPPOSITE.get("backward" if norm is None else norm, norm)


def hfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Any:
    return irfft(conjugated(as_tensor(a)), n, axis, _opposite(norm), out)


def ihfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Any:
    return deliver("ihfft", conjugated(rfft(a, n, axis, _opposite(norm))), out)


def _over(last: Operator, a: Any, s: Sizes, axes: Sizes, norm: Any, out: Any) -> Any:
    """One axis after another, in NumPy's order, since that decides the rounding."""
    a, name = asarray(a), f"{last.schema.name}n"
    if axes is None:
        axes = range(-(a.ndim if s is None else len(s)), 0)
    if s is not None and len(s) != len(axes):
        raise ValueError(f"{name}: s and axes have different lengths")
    sizes = [a.shape[axis] for axis in axes] if s is None else list(s)
    if not sizes and (last is fourier.irfft or (last is fourier.rfft and NUMPY < (2, 6))):
        raise (IndexError if NUMPY < (2, 6) else ValueError)(f"{name}: needs at least one axis")
    if s is None and last is fourier.irfft:
        sizes[-1] = 2 * (sizes[-1] - 1)
    other = fourier.fft if last in (fourier.fft, fourier.rfft) else fourier.ifft
    steps = [
        (last if k == len(axes) - 1 else other, a.shape[axis] if n == -1 else n, axis)
        for k, (n, axis) in enumerate(zip(sizes, axes, strict=True))
    ]
    for op, n, axis in steps if last is fourier.irfft else reversed(steps):
        a = _along(op, a, n, axis, norm, None)
    return deliver(name, a, out)


def fftn(a: Any, s: Sizes = None, axes: Sizes = None, norm: Any = None, out: Any = None) -> Any:
    return _over(fourier.fft, a, s, axes, norm, out)


def ifftn(a: Any, s: Sizes = None, axes: Sizes = None, norm: Any = None, out: Any = None) -> Any:
    return _over(fourier.ifft, a, s, axes, norm, out)


def rfftn(a: Any, s: Sizes = None, axes: Sizes = None, norm: Any = None, out: Any = None) -> Any:
    return _over(fourier.rfft, a, s, axes, norm, out)


def irfftn(a: Any, s: Sizes = None, axes: Sizes = None, norm: Any = None, out: Any = None) -> Any:
    return _over(fourier.irfft, a, s, axes, norm, out)


def fft2(a: Any, s: Sizes = None, axes: Sizes = (-2, -1), norm: Any = None, out: Any = None) -> Any:
    return fftn(a, s, axes, norm, out)


def ifft2(
    a: Any, s: Sizes = None, axes: Sizes = (-2, -1), norm: Any = None, out: Any = None
) -> Any:
    return ifftn(a, s, axes, norm, out)


def rfft2(
    a: Any, s: Sizes = None, axes: Sizes = (-2, -1), norm: Any = None, out: Any = None
) -> Any:
    return rfftn(a, s, axes, norm, out)


def irfft2(
    a: Any, s: Sizes = None, axes: Sizes = (-2, -1), norm: Any = None, out: Any = None
) -> Any:
    return irfftn(a, s, axes, norm, out)


def _frequencies(cycles: Any, n: int, d: Any, device: Any, dtype: Any) -> Tensor:
    device = d.device if device is None and isinstance(d, Tensor) else device
    return asarray(asarray(cycles, device=device) * (1.0 / (n * d)), dtype)


def _count(n: Any) -> int:
    try:
        return operator.index(n)
    except TypeError:
        raise ValueError(f"fftfreq: n must be an integer, got {n!r}") from None


def fftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Tensor:
    n = _count(n)
    return _frequencies(numpy.fft.ifftshift(numpy.arange(n) - n // 2), n, d, device, dtype)


def rfftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Tensor:
    n = _count(n)
    return _frequencies(numpy.arange(n // 2 + 1), n, d, device, dtype)


def _shift(x: Any, axes: Any, sign: int) -> Tensor:
    x = as_tensor(x)
    axes = range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim, None, True)
    return roll(x, [sign * (x.shape[axis] // 2) for axis in axes], tuple(axes))


def fftshift(x: Any, axes: Any = None) -> Tensor:
    return _shift(x, axes, 1)


def ifftshift(x: Any, axes: Any = None) -> Tensor:
    return _shift(x, axes, -1)


publish(globals(), __all__, numpy.fft)
