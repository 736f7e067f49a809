"""Formulas, as in `rare.py`, for histograms. NumPy finds the edges, and so each sample's bin.

The gradient reaches the weights, and whatever placed the edges.
"""

from __future__ import annotations

import math
from typing import Any

import numpy

from dispatch.autograd.node import cut
from ops._core import above
from ops._core.base import Tensor
from ops._core.convert import as_tensor, asarray, cast
from ops._interop.crossing import peek, values_of
from ops._interop.fallback import formula
from ops._primitives.creation import zeros
from ops._primitives.indexing import update_at


def _edges(values: Any, line: Tensor, bins: Any, span: Any) -> Any:
    """NumPy's `values`, with the derivatives of the given edges, or of the ends of equal bins."""
    edges = asarray(values, device=line.device)
    if edges.dtype.kind != "f":
        return edges
    if numpy.ndim(values_of(bins)):
        change = as_tensor(bins, line)
    elif span is not None or line.size:
        ends = (line.min(), line.max()) if span is None else span
        change = as_tensor(above.ops.linspace(*ends, len(edges)), line)
    else:
        return edges
    return edges + cast(change - cut(change), edges.dtype)


def _totals(lines: list[Tensor], edges: list[Tensor], weights: Any, dtype: Any) -> Any:
    """The first and last bins on each axis take what lies outside."""
    places = []
    for line, each in zip(map(peek, lines), map(peek, edges), strict=True):
        places.append(numpy.searchsorted(each, line, "right") - (line == each[-1]))
    shape, device = [len(each) + 1 for each in edges], lines[0].device
    totals = zeros(math.prod(shape), dtype, device=device)
    flat = asarray(numpy.ravel_multi_index(places, shape), device=device)
    update_at("add", totals, flat, 1 if weights is None else as_tensor(weights, totals).ravel())
    return totals.reshape(shape)[(slice(1, -1),) * len(edges)].copy()


def _density(totals: Tensor, edges: list[Tensor]) -> Any:
    sizes = above.ops.meshgrid(*map(above.ops.diff, edges), indexing="ij", sparse=True)
    return totals / math.prod(sizes) / totals.sum()


@formula
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    values = numpy.histogram_bin_edges(*values_of((a, bins, range, weights)))
    return _edges(values, as_tensor(a), bins, range)


@formula
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    a, edges = as_tensor(a), histogram_bin_edges(a, bins, range, weights)
    dtype = numpy.intp if weights is None else as_tensor(weights).dtype
    totals = _totals([a.ravel()], [edges], weights, dtype)
    return _density(totals, [cast(edges, numpy.dtype(float))]) if density else totals, edges


@formula
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    _, found = numpy.histogramdd(*values_of((sample, bins, range, density, weights)))
    table = as_tensor(sample)
    lines = [table] if table.ndim == 1 else list(table.T if hasattr(sample, "shape") else table)
    bins = bins if numpy.iterable(bins) else [bins] * len(lines)
    spans = [None] * len(lines) if range is None else range
    edges = [_edges(*each) for each in zip(found, lines, bins, spans, strict=True)]
    totals = _totals(lines, edges, weights, float)
    return _density(totals, edges) if density else totals, edges


@formula
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    bins = [bins, bins] if numpy.iterable(bins) and len([*bins]) > 2 else bins
    totals, edges = histogramdd([x, y], bins, range, density, weights)
    return totals, *edges
