"""The linear filters of `scipy.ndimage`.

Each is a convolution of its input, once that is extended by the filter's reach. With zeros beyond,
a convolution's adjoint is the same convolution of the mirror image.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import ndimage

from dispatch.tools.lazy import LazyModule
from ops._core.base import Tensor
from ops._core.convert import as_tensor
from ops._numpy.padding import pad
from ops._scipy.border import Function, constant, form, is_live
from ops._scipy.operators import Array, arguments_of, linear
from ops._ufunc import deliver

# It imports `scipy.signal`, which is slow to load.
_convolution = LazyModule("ops._scipy.sampled.convolution")

# What `pad` calls each way to extend.
EDGES = {
    "reflect": "symmetric", "grid-mirror": "symmetric", "mirror": "reflect", "nearest": "edge",
    "wrap": "wrap", "grid-wrap": "wrap", "constant": "constant", "grid-constant": "constant",
}  # fmt: skip


def delivered(result: Any, output: Any) -> Any:
    """`output` is None, a dtype or an array."""
    if isinstance(output, Tensor | numpy.ndarray):
        return deliver("ndimage", result, output, "unsafe")
    return result if output is None else result.astype(output, copy=False)


def _axes(routine: Function, x: Tensor, named: dict[str, Any]) -> tuple[int, ...]:
    chosen = named["axis"] if routine.__name__.endswith("1d") else named.get("axes")
    return tuple(range(x.ndim)) if chosen is None else normalize_axis_tuple(chosen, x.ndim)


def _extended(x: Tensor, axes: tuple[int, ...], widths: Any, mode: Any, cval: Any = 0) -> Any:
    modes = [mode] * len(axes) if isinstance(mode, str) else mode
    for axis, width, each in zip(axes, widths, modes, strict=True):
        if each not in EDGES:
            raise RuntimeError(f"boundary mode {each!r} is not supported")
        options = {"constant_values": cval} if EDGES[each] == "constant" else {}
        x = pad(x, {axis: width}, EDGES[each], **options)
    return x


def _gaussian_reach(named: dict[str, Any]) -> Any:
    usual = named.get("truncate", 4.0) * numpy.asarray(named["sigma"]) + 1
    radius = numpy.array(named.get("radius"), float)
    return numpy.where(numpy.isnan(radius), usual, radius)


def _filtered(routine: Function, reach: Function, /, *args: Any, **options: Any) -> Any:
    named = arguments_of(routine, args, options)
    x, output = as_tensor(named.pop("input")), named.pop("output")
    if x.dtype.kind not in "fc":
        return NotImplemented
    if not x.size:
        return delivered(x.copy(), output)
    if is_live(named.get("weights")):
        return delivered(_by_weights(routine, x, named), output)
    named = constant(named)
    if "laplace" in routine.__name__ and not isinstance(named["mode"], str):
        return NotImplemented
    axes = _axes(routine, x, named)
    widths = numpy.broadcast_to(reach(named), len(axes)).astype(int).tolist()
    plain = functools.partial(routine, **named | {"mode": "constant", "cval": 0})
    inside = [slice(None)] * x.ndim
    for axis, width in zip(axes, widths, strict=True):
        inside[axis] = slice(width, width + x.shape[axis])
    wide = _extended(x, axes, widths, named["mode"])
    shape = wide.shape

    def adjoint(grad: Array) -> Any:
        whole = numpy.zeros(shape, grad.dtype)
        whole[tuple(inside)] = grad.conj()
        return numpy.flip(plain(numpy.flip(whole))).conj()

    result = linear(wide, lambda wide: plain(wide)[tuple(inside)], adjoint)
    if named["cval"]:
        result = result + routine(numpy.zeros(x.shape, x.dtype), **named)
    return delivered(result, output)


def _by_weights(routine: Function, x: Tensor, named: dict[str, Any]) -> Any:
    """A convolution or a correlation whose weights are live."""
    weights: Any = as_tensor(named["weights"])
    axes = _axes(routine, x, named)
    if list(axes) != sorted(axes) or weights.ndim != len(axes):
        raise RuntimeError(f"weights of shape {weights.shape} do not fit the sorted axes {axes}")
    widths = []
    for size, origin in zip(
        weights.shape, numpy.broadcast_to(named["origin"], len(axes)), strict=True
    ):
        if not 0 <= (before := size // 2 + int(origin)) < size:
            raise ValueError(f"origin {origin} lies outside weights of length {size}")
        widths.append((before, size - 1 - before))
    weights = numpy.expand_dims(weights, [axis for axis in range(x.ndim) if axis not in axes])
    if routine.__name__.startswith("correlate"):
        weights = _convolution.turned(weights)
    else:
        widths = [each[::-1] for each in widths]
    wide = _extended(x, axes, widths, named["mode"], named["cval"])
    dtype = numpy.result_type(x.dtype, 1j) if weights.dtype.kind == "c" else x.dtype
    return _convolution.convolved(wide, weights, "valid").astype(dtype, copy=False)


# How far each filter reaches at most, along each of its axes.
_REACHES: dict[str, Function] = {
    "convolve correlate convolve1d correlate1d": lambda named: numpy.shape(named["weights"]),
    "gaussian_filter gaussian_filter1d gaussian_laplace": _gaussian_reach,
    "uniform_filter uniform_filter1d": lambda named: named["size"],
    "laplace sobel prewitt": lambda named: 1,
}
for _names, _reach in _REACHES.items():
    for _routine in [getattr(ndimage, name) for name in _names.split()]:
        form(_routine)(functools.partial(_filtered, _routine, _reach))

convolve1d = functools.partial(_filtered, ndimage.convolve1d, lambda named: len(named["weights"]))


@form(ndimage.gaussian_gradient_magnitude)
def gaussian_gradient_magnitude(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    **options: Any,
) -> Any:
    input = as_tensor(input)
    if options.get("axes") is not None or not isinstance(mode, str) or input.dtype.kind not in "fc":
        return NotImplemented
    smoothed = functools.partial(_filtered, ndimage.gaussian_filter, _gaussian_reach, input, sigma)
    orders = numpy.eye(numpy.ndim(input), dtype=int).tolist()
    slopes = numpy.stack([smoothed(order, None, mode, cval, **options) for order in orders])
    if slopes.dtype.kind == "c":
        # SciPy squares them with no conjugate.
        return delivered(numpy.sqrt((slopes * slopes).sum(0)), output)
    return delivered(numpy.linalg.norm(slopes, axis=0), output)
