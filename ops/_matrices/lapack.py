"""The primitives of dense linear algebra, on stacks of square matrices."""

from __future__ import annotations

from typing import Any

import numpy
from numpy.linalg import LinAlgError

from dispatch import Operator
from dispatch.autograd.node import cut
from ops._core import gpu
from ops._core.base import Tensor
from ops._core.convert import asarray
from ops._core.library import define
from ops._elementwise import chain, isfinite, isnan, select_where
from ops._matrices.products import chain_product, conjugated, on_host, sandwiched
from ops._primitives.creation import eye

MATRIX = (-2, -1)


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
    size = a.shape[-1]
    below = numpy.tri(size, k=-1) + 0.5 * numpy.eye(size)
    return chain(asarray(below, a.real.dtype, device=a.device), a)


def to_lower(grad: Tensor) -> Any:
    """From the gradient of a Hermitian matrix, that of the triangle which LAPACK reads."""
    return halved_lower(grad + adjoint(grad))


def unless_left_out(result: Tensor, is_used: Tensor) -> Any:
    """Zeros for the NaNs of each system that had no gradient, as if `where` left it out."""
    return select_where(isnan(result) & ~is_used, 0, result)


def chain_solve(a: Tensor, grad: Tensor) -> Any:
    """`solve`, in which a column of zeros stays one whatever the matrix holds."""
    return unless_left_out(solve(a, grad), (grad != 0).any(-2, keepdims=True))


def _refuse(xp: Any, x: Any, is_bad: Any, reason: str, order: int) -> Any:
    if not order and is_bad.any():
        raise LinAlgError(reason)
    return x.copy()


# Gives `x`. If any of `is_bad` is set, its derivative of that order raises, or with 0 the call.
refusing: Operator = define(
    "refusing(Tensor x, Tensor is_bad, str reason, int order) -> Tensor",
    kernel=_refuse,
    meta=lambda x, is_bad, reason, order: (x.shape, x.dtype),
    derivative={
        "x": lambda grad, is_bad, reason, order: refusing(grad, is_bad, reason, max(order - 1, 0))
    },
)


def _solution_layout(a: Tensor, b: Tensor) -> Any:
    dtype = _dtype(a, b)
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not make a system of equations")
    return numpy.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:], dtype


def _by_system(grad: Tensor, a: Tensor, out: Tensor, needs: tuple[bool, bool]) -> Any:
    by_b = chain_solve(adjoint(a), grad)
    # At higher orders the solution is itself a gradient.
    return -chain_product(by_b, adjoint(out), "ab") if needs[0] else None, by_b


solve: Operator = define(
    "solve(Tensor a, Tensor b) -> Tensor",
    kernel=lambda xp, a, b: xp.linalg.solve(a, b),
    cuda=gpu.libraries.checked("solve"),
    meta=_solution_layout,
    derivative=_by_system,
)
inv = define(
    "inv(Tensor a) -> Tensor",
    kernel=lambda xp, a: xp.linalg.inv(a),
    cuda=gpu.libraries.checked("inv"),
    meta=square_layout,
    derivative=lambda grad, out: -sandwiched(adjoint(out), grad, adjoint(out)),
)


def _by_factor(grad: Tensor, out: Tensor) -> Any:
    upper = adjoint(out)
    inner = halved_lower(chain_product(upper, grad, "b"))
    return to_lower(chain_solve(upper, adjoint(chain_solve(upper, inner))))


cholesky = define(
    "cholesky(Tensor a) -> Tensor",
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
    "cofactors(Tensor a) -> Tensor", kernel=_cofactors, meta=square_layout, derivative=_by_cofactors
)
cofactor_slopes: Operator = define(
    "cofactor_slopes(Tensor a, Tensor step) -> Tensor",
    kernel=on_host(_cofactor_slopes),
    meta=lambda a, step: (numpy.broadcast_shapes(a.shape, step.shape), _dtype(a, step)),
    derivative={"a": _by_slopes, "step": _by_cofactors},
)
det = define(
    "det(Tensor a) -> Tensor",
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
    kernel=lambda xp, a: tuple(xp.linalg.slogdet(a)),
    cuda=gpu.libraries.checked("slogdet"),
    meta=lambda a: [(a.shape[:-2] or None, each) for each in (_dtype(a), _dtype(a).char.lower())],
    derivative=_by_logarithm,
)
