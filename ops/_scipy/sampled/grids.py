"""The interpolation of `scipy.interpolate` in several dimensions."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy
from scipy import interpolate

from ops._core.convert import as_tensor, asarray
from ops._matrices.lapack import refusing
from ops._scipy.border import Function, constant, form, refuse_replay, run_in_scipy
from ops._scipy.operators import along, inexact
from ops._scipy.standins import Tracked, adopt_instances


def _read(grid: Any, values: Any, xi: Any, method: str | None) -> Any:
    """What the interpolator `grid` would give with these values, on its increasing axes."""
    method, count = method or grid.method, len(grid.grid)
    if method not in ("linear", "nearest"):
        return NotImplemented
    refuse_replay("RegularGridInterpolator")
    if isinstance(xi, tuple):
        xi = xi[0] if len(xi) == 1 else numpy.stack(numpy.broadcast_arrays(*map(as_tensor, xi)), -1)
    xi, values = asarray(xi, float), as_tensor(values)
    xi = xi.reshape(-1, count) if xi.ndim < 2 else xi
    if xi.shape[-1] != count:
        raise ValueError(f"places of shape {xi.shape} do not fit a grid of {count} dimensions")
    is_outside: Any = False
    taps, spread = [], (..., *[None] * (values.ndim - count))
    for x, line in zip(numpy.unstack(xi, axis=-1), map(as_tensor, grid.grid), strict=True):
        is_outside = is_outside | (x < line[0]) | (x > line[-1])
        low = (line.searchsorted(x, "right") - 1).clip(0, max(len(line) - 2, 0))
        high = (low + 1).clip(None, len(line) - 1)
        part = numpy.where(high == low, 0, (x - line[low]) / (line[high] - line[low]))
        nearest = [(numpy.where(part <= 0.5, low, high), 0 * part + 1)]
        taps.append([(low, 1 - part), (high, part)] if method == "linear" else nearest)
    total: Any = sum(
        values[tuple(index for index, _ in corner)]
        * as_tensor(math.prod(w for _, w in corner))[spread]
        for corner in itertools.product(*taps)
    )
    if method == "nearest" and values.dtype.kind in "fc":
        total = total.astype(values.dtype, copy=False)
    if grid.bounds_error:
        is_bad = is_outside | numpy.isnan(xi).any(-1)
        return refusing(total, is_bad, "one of the requested xi is out of bounds", 0)
    if grid.fill_value is None:
        return total
    return numpy.where(as_tensor(is_outside)[spread], grid.fill_value, total)


class Grid(Tracked):
    _kind = interpolate.RegularGridInterpolator

    def __init__(self, points: Any, values: Any, *args: Any, **options: Any) -> None:
        points, args, options = constant((points, args, options))
        self._given: Any = inexact(values)
        self._build: Function = lambda values: self._kind(points, values, *args, **options)
        self._model = self._build(numpy.broadcast_to(0.0, self._given.shape))
        self._falling = tuple(axis for axis, line in enumerate(points) if line[0] > line[-1])

    @property
    def values(self) -> Any:
        """As in SciPy, a view in which every axis increases."""
        return numpy.flip(self._given, self._falling)

    def _tensors(self) -> tuple[Any, ...]:
        return (self._given,)

    def _lowered(self, lower: Function) -> Any:
        return self._build(lower(self._given))

    def __call__(self, xi: Any, method: str | None = None) -> Any:
        found = _read(self._model, self.values, xi, method)
        if found is NotImplemented:
            return run_in_scipy(self._kind.__call__, self, xi, method)
        return found


form(interpolate.RegularGridInterpolator)(Grid)
adopt_instances(
    interpolate.RegularGridInterpolator,
    {"__call__": lambda grid, xi, method=None: _read(grid, grid.values, xi, method)},
)


@form(interpolate.interpn)
def interpn(points: Any, values: Any, xi: Any, *args: Any, **options: Any) -> Any:
    if (args[0] if args else options.get("method")) == "splinef2d":
        return NotImplemented
    return Grid(points, values, *args, **options)(xi)


@form(interpolate.griddata)
def griddata(
    points: Any, values: Any, xi: Any, method: str = "linear", fill_value: Any = math.nan,
    rescale: bool = False,
) -> Any:  # fmt: skip
    """The cubic method finds its slopes only roughly, and so is not linear."""
    if method == "cubic":
        return NotImplemented
    (points, xi), values = constant((points, xi)), inexact(values)
    routine = functools.partial(interpolate.griddata, points, xi=xi, method=method, rescale=rescale)
    inside = along(values, 0, functools.partial(routine, fill_value=0))
    return numpy.where(numpy.isnan(routine(numpy.zeros(values.shape))), fill_value, inside)
