"""The distances of `scipy.spatial`, on which kernels and potentials are built."""

from __future__ import annotations

from typing import Any

import numpy
from scipy import spatial
from scipy.spatial import distance

from ops._scipy.border import Function, form
from ops._scipy.operators import computed, dtype_from, inexact, rearranged


def _norm(u: Any, v: Any, p: Any = 2) -> Any:
    return numpy.linalg.norm(u - v, p, axis=-1)


def _cosine(u: Any, v: Any) -> Any:
    return 1 - (u * v).sum(-1) / (_norm(u, 0) * _norm(v, 0))


_METRICS: dict[str, Function] = {
    "euclidean": _norm,
    "minkowski": _norm,
    "sqeuclidean": lambda u, v: ((u - v) ** 2).sum(-1),
    "cityblock": lambda u, v: _norm(u, v, 1),
    "chebyshev": lambda u, v: _norm(u, v, numpy.inf),
    "cosine": _cosine,
}


def _points(*tables: Any) -> list[Any]:
    given = [inexact(each).astype(float, casting="same_kind", copy=False) for each in tables]
    if any(each.ndim != 2 or each.shape[1] != given[0].shape[1] for each in given):
        raise ValueError(f"expected points in rows of one length, got {[x.shape for x in given]}")
    return given


def _is_known(metric: Any, options: dict[str, Any]) -> bool:
    return metric in _METRICS and options.keys() <= ({"p"} if metric == "minkowski" else set())


@form(distance.cdist)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Any:
    if not _is_known(metric, options):
        return NotImplemented
    a, b = _points(XA, XB)
    return _METRICS[metric](a[:, None], b, **options)


@form(distance.pdist)
def pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Any:
    if not _is_known(metric, options):
        return NotImplemented
    (x,) = _points(X)
    return _METRICS[metric](*[x[each] for each in numpy.triu_indices(len(x), 1)], **options)


@form(distance.squareform)
def squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    if checks and numpy.ndim(X) == 2:
        computed(lambda x: [distance.squareform(x, force)], X)
    return rearranged(lambda labels: distance.squareform(labels, force, False), X)


@form(distance.euclidean)
def euclidean(u: Any, v: Any, w: Any = None) -> Any:
    if w is not None:
        return NotImplemented
    step = inexact(u) - inexact(v)
    dtype = numpy.result_type(step.dtype, dtype_from(distance.euclidean, step, step))
    return _norm(step.astype(dtype, copy=False), 0)


@form(spatial.distance_matrix)
def distance_matrix(x: Any, y: Any, p: Any = 2, threshold: Any = None) -> Any:
    return cdist(x, y, "minkowski", p=p)
