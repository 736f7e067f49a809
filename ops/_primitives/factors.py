"""The derivatives of `prod` and `cumprod`, in a form that holds at zeros, to any order.

For running products `p[j] = x[0] * ... * x[j]` with gradients `g[j]`, that of `x[i]` is

    before[i] * after[i],  where  before[i] = x[i - 1] * before[i - 1]
                                  after[i] = x[i + 1] * after[i + 1] + g[i]

On the CPU one loop finds this with no overflow on the way. Other devices, and higher derivatives,
solve the two recurrences in other operators.
"""

from __future__ import annotations

import math
from typing import Any

import numpy

from dispatch import DispatchKey, Operator
from ops._core.base import Tensor
from ops._core.convert import cast
from ops._core.library import define, library
from ops._elementwise import chain_both, conjugate
from ops._primitives import wide_products
from ops._primitives.creation import zeros
from ops._primitives.stacks import as_stacks
from ops._primitives.views import moveaxis, reshape


def _later(x: Tensor, places: int, length: int | None = None) -> Tensor:
    """Each line moved towards its end, with zeros in front."""
    length = x.shape[-1] if length is None else length
    result = zeros((*x.shape[:-1], length), x.dtype, device=x.device)
    result[..., places:] = x[..., : max(length - places, 0)]
    return result


def _recurrence(factors: Tensor, terms: Tensor) -> Tensor:
    """`y[i] = factors[i] * y[i - 1] + terms[i]`, by doubling the span that each `y` covers."""
    span = 1
    while span < terms.shape[-1]:
        terms = terms + chain_both(factors, _later(terms, span))
        factors = chain_both(factors, _later(factors, span))
        span *= 2
    return terms


def _before(x: Tensor) -> Tensor:
    start = zeros(x.shape, x.dtype, device=x.device)
    start[..., :1] = 1
    return _recurrence(_later(x, 1), start)


def _after(grad: Tensor, x: Tensor) -> Tensor:
    terms = _later(grad, x.shape[-1] - grad.shape[-1], x.shape[-1])
    return _recurrence(_later(x[..., ::-1], 1), terms[..., ::-1])[..., ::-1]


def _gradient_layout(weights: Tensor, x: Tensor) -> Any:
    is_alike = weights.ndim == x.ndim > 0 and weights.shape[:-1] == x.shape[:-1]
    if not is_alike or weights.shape[-1] > x.shape[-1]:
        raise ValueError(f"a gradient of shape {weights.shape} does not fit factors {x.shape}")
    return x.shape, numpy.result_type(weights.dtype, x.dtype, numpy.float16)


def _curvature(grad: Tensor, weights: Tensor, x: Tensor) -> Any:
    if grad.dtype.kind == "c":
        weights, x = conjugate(weights), conjugate(x)
    before, after = _before(x), _after(weights, x)
    # How each running product, and each `after`, changes as `x` moves along `grad`.
    rise = _recurrence(x, chain_both(grad, before))
    passed_back = _later(chain_both(grad, after)[..., ::-1], 1)[..., ::-1]
    by_x = chain_both(_later(rise, 1), after) + chain_both(before, _after(passed_back, x))
    return rise[..., x.shape[-1] - weights.shape[-1] :], by_x


# Along the last axis. `weights` are the gradients of the last few running products.
product_gradient: Operator = define(
    "product_gradient(Tensor weights, Tensor x) -> Tensor",
    batching=as_stacks("ops::product_gradient"),
    meta=_gradient_layout,
    derivative=_curvature,
)
library.impl(product_gradient, DispatchKey.CPU, wide_products.product_gradient)


@library.impl(product_gradient, DispatchKey.Composite)
def _by_recurrences(weights: Tensor, x: Tensor) -> Any:
    x = cast(x, _gradient_layout(weights, x)[1])
    return chain_both(_before(x), _after(weights, x))


def _as_factors(x: Tensor, grad: Tensor) -> Any:
    x = cast(x, grad.dtype)
    return conjugate(x) if x.dtype.kind == "c" else x


def to_factors(grad: Tensor, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The derivative of `prod`."""
    if not x.size:
        return zeros(x.shape, grad.dtype, device=x.device)
    ends, kept = range(-len(axes), 0), x.ndim - len(axes)
    moved = moveaxis(_as_factors(x, grad), axes, ends)
    lines = reshape(moved, (-1, math.prod(moved.shape[kept:])))
    found = product_gradient(reshape(grad, (-1, 1)), lines)
    return moveaxis(reshape(found, moved.shape), ends, axes)


def to_running_factors(grad: Tensor, x: Tensor, axis: int) -> Tensor:
    """The derivative of `cumprod`."""
    found = product_gradient(moveaxis(grad, axis, -1), moveaxis(_as_factors(x, grad), axis, -1))
    return moveaxis(found, -1, axis)
