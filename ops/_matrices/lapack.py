"""The primitives of dense linear algebra, on stacks of square matrices."""

from __future__ import annotations

from typing import Any

import numpy
from numpy.linalg import LinAlgError

from dispatch import DispatchKey, Operator, get_op, local_state
from dispatch.autograd.node import cut
from dispatch.kernels.transforming import is_batched
from dispatch.rules.transforming import with_rank
from dispatch.tensor import device_of
from dispatch.tools.watch import watcher
from functionalize.handles import has_users_kernel, is_users_key_on
from ops._core import gpu
from ops._core.base import Tensor
from ops._core.library import define
from ops._elementwise import chain, isfinite, isnan, select_where
from ops._matrices.products import chain_product, conjugated, on_host, sandwiched
from ops._primitives.creation import arange, eye, zeros_like
from ops._primitives.joining import concatenate
from ops._primitives.views import broadcast_to, moveaxis

MATRIX = (-2, -1)
_SMALL_TRIANGLE, _SMALL_FACTOR = 32, 128


def lapack_dtype(*matrices: Tensor) -> numpy.dtype[Any]:
    """Checks that the arguments are matrices, and gives the dtype of results."""
    if any(each.ndim < 2 for each in matrices):
        shapes = [each.shape for each in matrices]
        raise LinAlgError(f"expected matrices, got shapes {shapes}")
    if any(each.dtype == "f2" for each in matrices):
        raise TypeError("array type float16 is unsupported in linalg")
    return numpy.result_type(*[a.dtype if a.dtype.kind in "fc" else "f8" for a in matrices])


def _dtype(a: Tensor, *others: Tensor) -> numpy.dtype[Any]:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"expected square matrices, got shape {a.shape}")
    return lapack_dtype(a, *others)


def square_layout(a: Tensor) -> Any:
    return a.shape, _dtype(a)


def adjoint(a: Tensor) -> Tensor:
    return conjugated(a.mT)


def identity_like(a: Tensor, dtype: Any = bool) -> Tensor:
    return eye(a.shape[-1], dtype=dtype, device=a.device)


def halved_lower(a: Tensor) -> Any:
    places = arange(a.shape[-1], device=a.device)
    return select_where(places[:, None] == places, 0.5 * a, triangle(a, True))


def to_lower(grad: Tensor) -> Any:
    """From the gradient of a Hermitian matrix, that of the triangle which LAPACK reads."""
    return halved_lower(grad + adjoint(grad))


def unless_left_out(result: Tensor, is_used: Tensor) -> Any:
    """Zeros for the NaNs of each system that had no gradient, as if `where` left it out."""
    return select_where(isnan(result) & ~is_used, 0, result)


def finite_part(x: Tensor) -> Any:
    return select_where(isfinite(x), x, 0)


def chain_solve(a: Tensor, grad: Tensor) -> Any:
    """`solve`, in which a column of zeros stays one whatever the matrix holds."""
    return unless_left_out(solve_quickly(a, grad), (grad != 0).any(-2, keepdims=True))


def _refuse(xp: Any, x: Any, is_bad: Any, reason: str, order: int) -> Any:
    if not order and is_bad.any():
        raise LinAlgError(reason)
    return x.copy()


def _refusing_batches(batched: tuple[bool, ...], x: Tensor, is_bad: Tensor, *rest: Any) -> Any:
    return refusing(x if batched[0] else broadcast_to(x, (len(is_bad), *x.shape)), is_bad, *rest)


# Gives `x`. If any of `is_bad` is set, its derivative of that order raises, or with 0 the call.
refusing: Operator = define(
    "refusing(Tensor x, Tensor is_bad, str reason, int order) -> Tensor",
    batching=_refusing_batches,
    kernel=_refuse,
    meta=lambda x, is_bad, reason, order: (x.shape, x.dtype),
    derivative={
        "x": lambda grad, is_bad, reason, order: refusing(grad, is_bad, reason, max(order - 1, 0))
    },
)


def may_be_zero(x: Any) -> bool:
    """Whether any element is. A trace or a batch cannot be asked, and a GPU is not waited for."""
    if watcher() is not None or is_batched(x) or x.device != "cpu":
        return True
    return bool((x == 0).any())


def _solution_layout(a: Tensor, b: Tensor) -> Any:
    dtype = _dtype(a, b)
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not make a system of equations")
    return numpy.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:], dtype


def _by_system(grad: Tensor, a: Tensor, out: Tensor, needs: tuple[bool, bool]) -> Any:
    by_b = chain_solve(adjoint(a), grad)
    # At higher orders the solution is itself a gradient.
    return -chain_product(by_b, adjoint(out), "ab") if needs[0] else None, by_b


def _solving_batches(name: str) -> Any:
    """Samples that share a matrix become its columns, so that it is factored once."""

    def rule(batched: tuple[bool, ...], a: Tensor, b: Tensor, *options: Any) -> Any:
        op, ranks = get_op(f"ops::{name}"), (a.ndim - batched[0], b.ndim - batched[1])
        if min(ranks) < 2:
            return NotImplemented
        if batched[0]:
            b = with_rank(b, max(ranks)) if batched[1] else b
            return op(with_rank(a, max(ranks)), b, *options)
        count, width = len(b), b.shape[-1]
        found = op(a, moveaxis(b, 0, -2).reshape(*b.shape[1:-1], count * width), *options)
        return moveaxis(found.reshape(*found.shape[:-1], count, width), -2, 0)

    return rule


solve: Operator = define(
    "solve(Tensor a, Tensor b) -> Tensor",
    batching=_solving_batches("solve"),
    linear="b",
    kernel=lambda xp, a, b: xp.linalg.solve(a, b),
    cuda=gpu.libraries.checked("solve"),
    meta=_solution_layout,
    derivative=_by_system,
)
inv = define(
    "inv(Tensor a) -> Tensor",
    signature="(n,n)->(n,n)",
    kernel=lambda xp, a: xp.linalg.inv(a),
    cuda=gpu.libraries.checked("inv"),
    meta=square_layout,
    derivative=lambda grad, out: -sandwiched(adjoint(out), grad, adjoint(out)),
)


def _substitute(xp: Any, a: Any, x: Any, is_lower: bool) -> None:
    """In place and by halves, so that nearly all of the work is in products."""
    if (size := a.shape[-1]) > _SMALL_TRIANGLE:
        first, last = (slice(size // 2), slice(size // 2, None))[:: 1 if is_lower else -1]
        _substitute(xp, a[..., first, first], x[..., first, :], is_lower)
        x[..., last, :] -= a[..., last, first] @ x[..., first, :]
        _substitute(xp, a[..., last, last], x[..., last, :], is_lower)
        return
    # Elimination finds nothing to do in an upper triangle, and a lower one reversed is such.
    order = slice(None, None, -1 if is_lower else 1)
    upper = xp.triu(a[..., order, order])
    if x.shape[-1] <= 2 * _SMALL_TRIANGLE:
        # CuPy does not broadcast.
        upper = xp.broadcast_to(upper, x.shape[:-1] + upper.shape[-1:])
        x[..., order, :] = xp.linalg.solve(upper, x[..., order, :])
        return
    # For many columns products are quicker. One correction wins back what the inverse loses.
    half, inverse = (each[..., order, order].copy() for each in (upper, xp.linalg.inv(upper)))
    found = inverse @ x
    x -= half @ found
    x[...] = found + inverse @ x


def _triangular_solution(xp: Any, a: Any, b: Any, is_lower: bool) -> Any:
    shape, dtype = _solution_layout(a, b)
    if not a.diagonal(0, -2, -1).all():
        raise LinAlgError("singular matrix: the diagonal has a zero")
    x = xp.broadcast_to(b, shape).astype(dtype, order="C")
    _substitute(xp, a.astype(dtype, copy=False), x, is_lower)
    return x


def _any_solution(xp: Any, a: Any, b: Any) -> Any:
    """Programs with no SciPy hand their Cholesky factors to the general `solve`."""
    for is_lower, upper in ((True, a.swapaxes(-1, -2)), (False, a)):
        is_likely = a.shape[-1] > _SMALL_TRIANGLE and not upper[..., 1:, 0].any()
        if is_likely and not ((upper != 0) & xp.tri(a.shape[-1], k=-1, dtype=bool)).any():
            # NumPy works in double precision.
            dtype = _solution_layout(a, b)[1]
            wide = b.astype(numpy.result_type(dtype, float), copy=False)
            return _triangular_solution(xp, a, wide, is_lower).astype(dtype, copy=False)
    return xp.linalg.solve(a, b)


def solve_quickly(a: Tensor, b: Tensor) -> Any:
    """`solve`, for work on gradients, which need not round as NumPy does."""
    is_watched = is_users_key_on() or has_users_kernel(solve, device_of(a).key)
    is_plain = is_watched or DispatchKey.Fusion in local_state().excluded
    return (solve if is_plain or a.ndim < 2 or a.shape[-1] <= _SMALL_TRIANGLE else _quick)(a, b)


_quick: Operator = define(
    "solve.quick(Tensor a, Tensor b) -> Tensor",
    batching=_solving_batches("solve.quick"),
    linear="b",
    kernel=_any_solution,
    cuda=gpu.libraries.checked("solve"),
    meta=_solution_layout,
    derivative=_by_system,
)


def triangle(a: Tensor, is_lower: bool, skipped: int = 0) -> Any:
    """The lower or upper triangle, less `skipped` diagonals."""
    rows, columns = (arange(size, device=a.device) for size in a.shape[-2:])
    heights = rows[:, None] - columns
    return select_where(heights >= skipped if is_lower else heights <= -skipped, a, 0)


def chain_solve_triangular(a: Tensor, grad: Tensor, is_lower: bool) -> Any:
    is_used = (grad != 0).any(-2, keepdims=True)
    return unless_left_out(solve_triangular(a, grad, is_lower), is_used)


def _by_triangle(
    grad: Tensor, a: Tensor, is_lower: bool, out: Tensor, needs: tuple[bool, bool]
) -> Any:
    by_b = chain_solve_triangular(adjoint(a), grad, not is_lower)
    return triangle(-chain_product(by_b, adjoint(out), "ab"), is_lower) if needs[0] else None, by_b


# It reads only that triangle.
solve_triangular: Operator = define(
    "solve_triangular(Tensor a, Tensor b, bool is_lower) -> Tensor",
    batching=_solving_batches("solve_triangular"),
    linear="b",
    kernel=_triangular_solution,
    meta=lambda a, b, is_lower: _solution_layout(a, b),
    derivative=_by_triangle,
)


def _by_factor(grad: Tensor, out: Tensor) -> Any:
    """A large factor is undone by halves, as it could have been made, in a fifth of the work."""
    if (size := out.shape[-1]) <= _SMALL_FACTOR:
        upper = adjoint(out)
        inner = halved_lower(chain_product(upper, triangle(grad, True), "b"))
        half = adjoint(chain_solve_triangular(upper, inner, False))
        return to_lower(chain_solve_triangular(upper, half, False))
    first, last = slice(size // 2), slice(size // 2, None)
    top, below = out[..., first, first], out[..., last, first]
    by_rest = _by_factor(grad[..., last, last], out[..., last, last])
    by_below = grad[..., last, first] - chain_product(by_rest + adjoint(by_rest), below, "a")
    turned = chain_solve_triangular(adjoint(top), adjoint(by_below), False)
    by_top = _by_factor(grad[..., first, first] - chain_product(turned, below, "a"), top)
    rows = (by_top, zeros_like(turned)), (adjoint(turned), by_rest)
    return concatenate([concatenate(row, -1) for row in rows], -2)


cholesky = define(
    "cholesky(Tensor a) -> Tensor",
    signature="(n,n)->(n,n)",
    kernel=lambda xp, a: xp.linalg.cholesky(a),
    cuda=gpu.libraries.checked("cholesky"),
    meta=square_layout,
    derivative=_by_factor,
)


def _products_of_others(values: Any) -> Any:
    """With no division, and in logarithms, so that no partial product overflows."""
    logs = numpy.log(values)
    total = numpy.zeros_like(logs)
    total[..., 1:] += logs[..., :-1].cumsum(-1)
    total[..., :-1] += logs[..., :0:-1].cumsum(-1)[..., ::-1]
    return numpy.exp(total)


def _unit_factors(a: Any) -> tuple[Any, Any, Any, Any]:
    """The SVD in double precision, and its vectors' determinant: NaN where `a` is not finite."""
    is_finite = numpy.isfinite(a).all(MATRIX, keepdims=True)
    u, values, vh = numpy.linalg.svd(
        numpy.where(is_finite, a, 0).astype(numpy.result_type(a, "f8"))
    )
    phase = (numpy.linalg.det(u) * numpy.linalg.det(vh))[..., None, None]
    return u, values, vh, numpy.where(is_finite, phase, numpy.nan)


def _cofactors_by_svd(a: Any) -> Any:
    u, values, vh, phase = _unit_factors(a)
    return phase * ((u * _products_of_others(values)[..., None, :]) @ vh).conj()


def _cofactors(xp: Any, a: Any) -> Any:
    determinant = xp.linalg.det(a)[..., None, None]
    if (abs(determinant) >= numpy.finfo(determinant.dtype).tiny).all():
        result = determinant * xp.linalg.inv(a).swapaxes(-1, -2)
        if xp.isfinite(result).all():
            return result
    return on_host(_cofactors_by_svd)(xp, a).astype(determinant.dtype)


def _cofactor_slopes(a: Any, step: Any) -> Any:
    """In the basis of the singular vectors, each element is a sum of products of values."""
    u, values, vh, phase = _unit_factors(a)
    on_diagonal = numpy.eye(a.shape[-1], dtype=bool)
    pairs = _products_of_others(numpy.where(on_diagonal, 1, values[..., None, :])) * ~on_diagonal
    turned = u.conj().mT @ step @ vh.conj().mT
    inner = on_diagonal * (pairs @ turned.diagonal(0, -2, -1)[..., None]) - pairs * turned.mT
    slopes = numpy.where(step.any(MATRIX, keepdims=True), phase * (u.conj() @ inner @ vh.conj()), 0)
    return slopes.astype(numpy.result_type(a, step, 1.0))


def _by_slopes(grad: Tensor, a: Tensor, step: Tensor) -> Any:
    """A determinant is linear in each row, so a difference along one row is exact."""
    sizes = [abs(cut(each)).max(MATRIX, keepdims=True, initial=0) for each in (a, grad)]
    scale = select_where(sizes[0] == 0, 1, sizes[0]) / select_where(sizes[1] == 0, 1, sizes[1])
    rows = identity_like(a)[..., None] * (conjugated(grad) * scale)[..., None, :, :]
    ahead, behind = (
        cofactor_slopes(a[..., None, :, :] + each, step[..., None, :, :]) for each in (rows, -rows)
    )
    return conjugated((ahead - behind).sum(-3) / (2 * scale))


def _by_cofactors(grad: Tensor, a: Tensor) -> Any:
    return conjugated(cofactor_slopes(a, conjugated(grad)))


# The determinant's first and second derivatives, which a singular matrix has too.
cofactors = define(
    "cofactors(Tensor a) -> Tensor",
    signature="(n,n)->(n,n)",
    kernel=_cofactors,
    meta=square_layout,
    derivative=_by_cofactors,
)
cofactor_slopes: Operator = define(
    "cofactor_slopes(Tensor a, Tensor step) -> Tensor",
    signature="(n,n),(n,n)->(n,n)",
    linear="step",
    kernel=on_host(_cofactor_slopes),
    meta=lambda a, step: (numpy.broadcast_shapes(a.shape, step.shape), _dtype(a, step)),
    derivative={"a": _by_slopes, "step": _by_cofactors},
)
det = define(
    "det(Tensor a) -> Tensor",
    signature="(n,n)->()",
    kernel=lambda xp, a: xp.linalg.det(a),
    cuda=gpu.libraries.checked("det"),
    meta=lambda a: (a.shape[:-2] or None, _dtype(a)),
    derivative=lambda grad, a: chain(grad[..., None, None], conjugated(cofactors(a))),
)


def _by_logarithm(grad: tuple[Tensor, Tensor], a: Tensor, out: tuple[Tensor, Tensor]) -> Any:
    scale = grad[1]
    if a.dtype.kind == "c":
        scale = scale + 1j * chain(grad[0], conjugated(out[0])).imag
    # A singular matrix raises in `inv`, unless nothing depends on it.
    is_left_out = ((scale == 0) & ~isfinite(out[1]))[..., None, None]
    inverse = inv(select_where(is_left_out, identity_like(a), a))
    return chain(scale[..., None, None], adjoint(inverse))


slogdet = define(
    "slogdet(Tensor a) -> (Tensor, Tensor)",
    signature="(n,n)->(),()",
    kernel=lambda xp, a: tuple(xp.linalg.slogdet(a)),
    cuda=gpu.libraries.checked("slogdet"),
    meta=lambda a: [(a.shape[:-2] or None, each) for each in (_dtype(a), _dtype(a).char.lower())],
    derivative=_by_logarithm,
)
