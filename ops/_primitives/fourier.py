"""The four Fourier transforms along one axis. Each is linear, so its derivative is its adjoint."""

from __future__ import annotations

from typing import Any

import numpy

from dispatch import Layout, Operator
from dispatch.rules.transforming import along_axis
from ops._core import gpu
from ops._core.base import Tensor
from ops._core.library import define
from ops._primitives.creation import zeros
from ops._primitives.joining import join
from ops._primitives.spectral_lines import transformed

# Each scaling, and the one that gives the opposite transform the same factor.
OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _resized(grad: Tensor, layout: Layout, axis: int) -> Any:
    """Undoes the padding or cropping of a transform's input."""
    size = layout.shape[axis]
    if size <= grad.shape[axis]:
        return grad[(*[slice(None)] * axis, slice(size))]
    shape = list(layout.shape)
    shape[axis] -= grad.shape[axis]
    return join([grad, zeros(shape, grad.dtype, device=grad.device)], axis)


def _with_mirror_images(half: Tensor, n: int, axis: int) -> Tensor:
    half[(*[slice(None)] * axis, slice(1, (n + 1) // 2))] *= 2
    return half


def _transform(name: str, adjoint: Any) -> Operator:
    def layout(x: Tensor, n: int, axis: int, norm: str) -> Any:
        if n < 1 or norm not in OPPOSITE:
            raise ValueError(f"needs n >= 1 and a norm from {list(OPPOSITE)}, got {n}, {norm!r}")
        if name == "rfft" and x.dtype.kind == "c":
            raise TypeError(f"takes real values, got {x.dtype}")
        shape = list(x.shape)
        shape[axis] = n // 2 + 1 if name == "rfft" else n
        if name == "irfft":
            return shape, numpy.result_type(x.dtype.type().real.dtype, 1.0)
        return shape, numpy.result_type(x.dtype, 1j)

    return define(
        f"{name}(Tensor x, int n, int axis, str norm) -> Tensor",
        kernel=lambda xp, x, n, axis, norm: transformed(name, x, n, axis, norm),
        cuda=gpu.libraries.checked(name),
        meta=layout,
        linear="x",
        batching=along_axis(f"ops::{name}"),
        derivative=lambda grad, x_layout, n, axis, norm: _resized(
            adjoint(grad, n, axis, OPPOSITE[norm]), x_layout, axis
        ),
    )


fft: Operator = _transform("fft", lambda *args: ifft(*args))
ifft: Operator = _transform("ifft", fft)
rfft: Operator = _transform("rfft", lambda *args: ifft(*args).real)
irfft: Operator = _transform(
    "irfft", lambda grad, n, axis, norm: _with_mirror_images(rfft(grad, n, axis, norm), n, axis)
)
