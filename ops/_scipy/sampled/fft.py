"""`scipy.fft`: the Fourier transforms by those of `ops.fft`, and the cosine and sine transforms."""

from __future__ import annotations

import functools
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_index
from scipy import fft, fftpack

from ops import fft as ours
from ops._core.base import Tensor
from ops._primitives.index_kernels import along
from ops._scipy.border import constant, form
from ops._scipy.operators import Array, arguments_of, inexact, linear, resized


def _lengths_and_axes(x: Tensor, named: dict[str, Any]) -> tuple[Any, Any]:
    """Those of a transform over several axes. Either may be one number."""
    lengths, axes = (
        None if each is None else numpy.ravel(each).tolist() for each in (named["s"], named["axes"])
    )
    return lengths, range(-len(lengths or x.shape), 0) if axes is None else axes


def _fourier(name: str, /, *args: Any, **options: Any) -> Any:
    named = arguments_of(getattr(fft, name), args, options)
    x = inexact(named.pop("x"))
    named = constant(named)
    where = (named["n"], named["axis"]) if "n" in named else _lengths_and_axes(x, named)
    return getattr(ours, name)(x, *where, named["norm"])


def _trigonometric(name: str, x: Tensor, n: Any, axis: int, named: dict[str, Any]) -> Any:
    """Each is a multiple of an orthogonal matrix, but for the weights of the ends. So its adjoint
    is a multiple of its inverse, with those weights undone."""
    axis = normalize_axis_index(axis, x.ndim)
    x = x if n in (None, -1) else resized(x, n, axis)
    kind, norm, size = named["type"], named["norm"] or "backward", x.shape[axis]
    is_inverse, is_cosine = name.startswith("i"), name.endswith("ct")
    is_orthogonal = norm == "ortho" if named["orthogonalize"] is None else named["orthogonalize"]
    options = {"type": kind, "axis": axis, "norm": norm, "orthogonalize": is_orthogonal}
    period = 2 * (size + (kind == 1) * (-1 if is_cosine else 1))
    power = 0 if norm == "ortho" else 1 if (norm == "backward") != is_inverse else -1
    # An inverse of type 2 is a transform of type 3.
    acting = {2: 3, 3: 2}.get(kind, kind) if is_inverse else kind
    ends = [0, -1] if (kind, is_cosine) == (1, True) else [is_cosine - 1] if kind in (2, 3) else []
    at_ends = along(axis, [] if is_orthogonal else ends)

    def adjoint(grad: Array) -> Any:
        grad = grad * period**power
        grad[at_ends] *= 1 if acting == 3 else 2
        result = getattr(fft, name[1:] if is_inverse else f"i{name}")(grad, **options)
        result[at_ends] /= 1 if acting == 2 else 2
        return result

    return linear(x, functools.partial(getattr(fft, name), **options), adjoint)


def _over_axes(name: str, /, *args: Any, **options: Any) -> Any:
    named = arguments_of(getattr(fft, name), args, options)
    x = inexact(named.pop("x"))
    named = constant(named)
    if "n" in named:
        return _trigonometric(name, x, named["n"], named["axis"], named)
    lengths, axes = _lengths_and_axes(x, named)
    for n, axis in zip(lengths or [None] * len(axes), axes, strict=True):
        x = _trigonometric(name[:-1], x, n, axis, named)
    return x


def _packed(name: str, /, *args: Any, **options: Any) -> Any:
    """`fftpack` has other names for the same first arguments."""
    x, *where, _ = arguments_of(getattr(fftpack, name), args, options).values()
    return _fourier(name, x, *where)


for _name in ("fft", "ifft", "fft2", "ifft2", "fftn", "ifftn"):
    form(getattr(fftpack, _name))(functools.partial(_packed, _name))
for _name in ours.__all__:
    if _name.endswith(("shift", "freq")):
        form(getattr(fft, _name))(getattr(ours, _name))
    else:
        form(getattr(fft, _name))(functools.partial(_fourier, _name))
for _name in ("dct", "dst", "idct", "idst", "dctn", "dstn", "idctn", "idstn"):
    form(getattr(fft, _name))(functools.partial(_over_axes, _name))
