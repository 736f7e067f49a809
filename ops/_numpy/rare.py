"""Formulas for functions that run in NumPy unless an argument needs a gradient.

They gain nothing from fusion, and NumPy knows their every case. So each formula here need only
take numbers, of which some are floating.
"""

from __future__ import annotations

import math
from typing import Any

import numpy

from dispatch.autograd.node import cut
from ops._core import above
from ops._core.base import Tensor
from ops._core.convert import as_tensor, as_tensors, asarray, cast, unboxed
from ops._elementwise import exp, isfinite, log, select_where, trunc
from ops._interop.crossing import peek, values_of
from ops._interop.fallback import formula
from ops._numpy.ordering import sort
from ops._numpy.selection import take
from ops._primitives.creation import eye


@formula
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Tensor:
    a = asarray(a, dtype, order)
    if not isfinite(a).all():
        raise ValueError("array must not contain infs or NaNs")
    return a


@formula
def real_if_close(a: Any, tol: float = 100) -> Tensor:
    a = asarray(a)
    return a if numpy.real_if_close(peek(a), tol).dtype == a.dtype else a.real


@formula
def sort_complex(a: Any) -> Tensor:
    a = sort(a)
    return a if a.dtype.kind == "c" else cast(a, complex)


@formula
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    **options: Any,
) -> Any:
    """Of equal elements, the first has the gradient."""
    ar = as_tensor(ar)
    _, first, *rest = numpy.unique(peek(ar), True, return_inverse, return_counts, axis, **options)  # type: ignore[call-overload]
    rest = [asarray(each, device=ar.device) for each in (first, *rest)]
    values, rest = take(ar, rest[0], None if axis is None else int(axis)), rest[not return_index :]
    return (values, *rest) if rest else values


@formula
def tensorinv(a: Any, ind: int = 2) -> Tensor:
    a = as_tensor(a)
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    inverse = above.ops.linalg.inv(a.reshape(math.prod(a.shape[ind:]), -1))
    return inverse.reshape(a.shape[ind:] + a.shape[:ind])


@formula
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Tensor:
    a, b = as_tensor(a), as_tensor(b)
    if axes is not None:
        a = a.transpose([*(each for each in range(a.ndim) if each not in axes), *axes])
    shape = a.shape[b.ndim :]
    if a.size != math.prod(shape) ** 2:
        raise numpy.linalg.LinAlgError(f"tensorsolve: shape {a.shape} is not square at {b.ndim}")
    return above.ops.linalg.solve(a.reshape(math.prod(shape), -1), b.ravel()).reshape(shape)


def _valued(values: Any, change: Tensor) -> Any:
    """NumPy's values, with the derivatives of `change`."""
    return asarray(values, device=change.device) - (cut(change) - change)


@formula
def cond(x: Any, p: Any = None) -> Any:
    x, linalg = as_tensor(x), above.ops.linalg
    values = numpy.linalg.cond(peek(x), p)
    # A singular matrix stays at infinity.
    is_finite = asarray(numpy.isfinite(values), device=x.device)
    one = eye(x.shape[-2], x.shape[-1], dtype=bool, device=x.device)
    x = select_where(is_finite[..., None, None], x, one)
    if p in (None, 2, -2):
        singular = linalg.svdvals(x)
        ratio = singular[..., 0] / singular[..., -1]
        return unboxed(_valued(values, 1 / ratio if p == -2 else ratio))
    norms = [linalg.matrix_norm(each, ord=p) for each in (x, linalg.inv(x))]
    return unboxed(_valued(values, norms[0] * norms[1]))


@formula
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = math.tau) -> Any:
    p = as_tensor(p)
    values = numpy.unwrap(peek(p), values_of(discont), axis, period=values_of(period))
    turns = asarray(numpy.round((values - peek(p)) / values_of(period)), device=p.device)
    return _valued(values, cast(p + turns * period, values.dtype))


@formula
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    ends = as_tensors((start, stop))
    values = numpy.geomspace(values_of(start), values_of(stop), num, endpoint, dtype, axis)
    result = asarray(values, device=ends[0].device)
    if values.dtype.kind not in "fc":
        return result
    # Relative to their own values, the ends are far from the logarithm's cut.
    logs = above.ops.linspace(*[log(x / cut(x)) for x in ends], num, endpoint, axis=axis)
    return cast(result * exp(logs - cut(logs)), values.dtype)


@formula
def modf(x: Any) -> tuple[Any, Any]:
    x = as_tensor(x)
    part = _valued(numpy.modf(peek(x))[0], select_where(isfinite(x), x, 0))
    return (part, trunc(x)) if x.ndim else (unboxed(part), trunc(x))


@formula
def frexp(x: Any) -> tuple[Any, Any]:
    x = as_tensor(x)
    exponent = asarray(numpy.frexp(peek(x))[1], device=x.device)
    return above.ops.ldexp(x, -exponent), unboxed(exponent)
