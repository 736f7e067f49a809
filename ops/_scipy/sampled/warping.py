"""The resamplers of `scipy.ndimage`, in the image and in the places at which it is sampled."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import numpy
from scipy import ndimage, special

from dispatch.autograd.node import cut
from ops._core.base import Tensor
from ops._core.convert import as_tensor
from ops._numpy.padding import pad
from ops._scipy.border import constant, form
from ops._scipy.operators import in_place_of, inexact
from ops._scipy.sampled.ndimage import EDGES, delivered

# How far SciPy extends an image where its prefilter has no exact condition at the edge.
_MARGIN = 12


@form(ndimage.spline_filter1d)
def spline_filter1d(
    input: Any, order: int = 3, axis: int = -1, output: Any = None, mode: str = "mirror"
) -> Any:
    def routine(x: Any) -> Any:
        return ndimage.spline_filter1d(x, order, 0, numpy.result_type(x.dtype, float), mode)

    return delivered(in_place_of(inexact(input), axis, routine), output)


@form(ndimage.spline_filter)
def spline_filter(input: Any, order: int = 3, output: Any = None, mode: str = "mirror") -> Any:
    for axis in range(numpy.ndim(input)):
        input = spline_filter1d(input, order, axis, None, mode)
    return delivered(input, output)


def _weights(part: Any, order: int) -> list[Any]:
    """The B-splines on whole numbers that are not 0 at this part of a cell, by their recurrence."""
    weights = [1.0]
    for degree in range(1, order + 1):
        pairs = enumerate(itertools.pairwise([0.0, *weights, 0.0]))
        weights = [((part + degree - k) * a + (k + 1 - part) * b) / degree for k, (a, b) in pairs]
    return weights


def _within(index: Any, size: int, mode: str) -> Any:
    """The sample that stands at an index, which may lie outside."""
    if mode in ("nearest", "grid-constant") or size == 1:
        return index.clip(0, size - 1)
    if mode == "grid-wrap":
        return index % size
    period = 2 * size if EDGES[mode] == "symmetric" else 2 * size - 2
    return numpy.minimum(index % period, period - (period == 2 * size) - index % period)


def _sampled(
    x: Tensor, places: list[Any], order: int, mode: str, cval: Any, prefilter: bool
) -> Any:
    if mode not in EDGES or mode == "wrap" or not 0 <= order <= 5 or x.dtype.kind not in "fc":
        return NotImplemented
    if len(places) != x.ndim:
        raise RuntimeError(f"{len(places)} coordinates do not fit an image of shape {x.shape}")
    dtype, places = x.dtype, [as_tensor(each).astype(float, copy=False) for each in places]
    if prefilter and order > 1:
        if mode in ("nearest", "grid-constant"):
            options = {} if mode == "nearest" else {"constant_values": cval}
            x, places = pad(x, _MARGIN, EDGES[mode], **options), [each + _MARGIN for each in places]
        x = spline_filter(x, order, None, mode)
    if mode == "grid-constant":
        x, places = pad(x, 1, constant_values=cval), [each + 1 for each in places]
    taps, is_inside = [], True
    for place, size in zip(places, x.shape, strict=True):
        is_inside = is_inside & (place >= 0) & (place <= size - 1)
        shifted = place if order % 2 else place + 0.5
        cell = numpy.floor(cut(shifted))
        first, weights = cell.astype(numpy.intp) - order // 2, _weights(shifted - cell, order)
        taps.append([(_within(first + k, size, mode), each) for k, each in enumerate(weights)])
    total: Any = sum(
        x[tuple(index for index, _ in corner)] * math.prod(weight for _, weight in corner)
        for corner in itertools.product(*taps)
    )
    return (numpy.where(is_inside, total, cval) if mode == "constant" else total).astype(dtype)


@form(ndimage.map_coordinates)
def map_coordinates(
    input: Any, coordinates: Any, output: Any = None, order: int = 3, mode: str = "constant",
    cval: Any = 0.0, prefilter: bool = True,
) -> Any:  # fmt: skip
    result = _sampled(as_tensor(input), list(coordinates), order, mode, cval, prefilter)
    return result if result is NotImplemented else delivered(result, output)


@form(ndimage.shift)
def shift(input: Any, shift: Any, *args: Any, **options: Any) -> Any:
    grid = numpy.indices(numpy.shape(input), sparse=True)
    steps = numpy.broadcast_to(as_tensor(shift), len(grid))
    return map_coordinates(input, list(map(operator.sub, grid, steps)), *args, **options)


@form(ndimage.zoom)
def zoom(input: Any, zoom: Any, *args: Any, grid_mode: bool = False, **options: Any) -> Any:
    old = numpy.shape(input)
    new = [round(each) for each in numpy.multiply(old, constant(zoom)).tolist()]
    places = [
        (grid + 0.5) * (size / count) - 0.5
        if grid_mode
        else grid * ((size - 1) / max(count - 1, 1))
        for grid, size, count in zip(numpy.indices(new, sparse=True), old, new, strict=True)
    ]
    return map_coordinates(input, places, *args, **options)


@form(ndimage.affine_transform)
def affine_transform(
    input: Any, matrix: Any, offset: Any = 0.0, output_shape: Any = None, output: Any = None,
    *args: Any, **options: Any,
) -> Any:  # fmt: skip
    matrix, count = inexact(matrix), numpy.ndim(input)
    matrix = numpy.diag(matrix) if matrix.ndim == 1 else matrix
    if matrix.shape in ((count, count + 1), (count + 1, count + 1)):
        matrix, offset = matrix[:count, :count], matrix[:count, count]
    if output_shape is None:
        output_shape = numpy.shape(output if isinstance(output, Tensor) else input)
    grid = numpy.indices(output_shape, sparse=True)
    places = [
        sum(each * index for each, index in zip(row, grid, strict=True)) + start
        for row, start in zip(matrix, numpy.broadcast_to(as_tensor(offset), count), strict=True)
    ]
    return map_coordinates(input, places, output, *args, **options)


@form(ndimage.rotate)
def rotate(
    input: Any, angle: Any, axes: Any = (1, 0), reshape: bool = True, *args: Any, **options: Any
) -> Any:
    if numpy.ndim(input) != 2 or sorted(axis % 2 for axis in axes) != [0, 1]:
        return NotImplemented
    cosine, sine = special.cosdg(as_tensor(angle)), special.sindg(as_tensor(angle))
    matrix, old = as_tensor([[cosine, sine], [-sine, cosine]]), numpy.array(numpy.shape(input))
    new = (abs(constant(cut(matrix))) @ old + 0.5).astype(int) if reshape else old
    offset = (old - 1) / 2 - matrix @ ((new - 1) / 2)
    return affine_transform(input, matrix, offset, tuple(new), *args, **options)
