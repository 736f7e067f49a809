"""The primitives of dense linear algebra, on stacks of square matrices."""

from __future__ import annotations

from typing import Any

import numpy

from dispatch import Operator
from ops._convert import asarray
from ops._library import define
from ops._products import conjugated
from ops._tensor import Tensor


def lapack_dtype(*matrices: Tensor) -> numpy.dtype[Any]:
    """Checks that the arguments are matrices, and gives the dtype of results."""
    if any(each.ndim < 2 for each in matrices):
        shapes = [each.shape for each in matrices]
        raise numpy.linalg.LinAlgError(f"expected matrices, got shapes {shapes}")
    if any(each.dtype == "f2" for each in matrices):
        raise TypeError("array type float16 is unsupported in linalg")
    return numpy.result_type(*[a.dtype if a.dtype.kind in "fc" else "f8" for a in matrices])


def _dtype(a: Tensor, *others: Tensor) -> numpy.dtype[Any]:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise numpy.linalg.LinAlgError(f"expected square matrices, got shape {a.shape}")
    return lapack_dtype(a, *others)


def square_layout(a: Tensor) -> Any:
    return a.shape, _dtype(a)


def adjoint(a: Tensor) -> Tensor:
    return conjugated(a.mT)


def halved_lower(a: Tensor) -> Any:
    size = a.shape[-1]
    below = numpy.tri(size, k=-1) + 0.5 * numpy.eye(size)
    return a * asarray(below, a.real.dtype, a.device)


def to_lower(grad: Tensor) -> Any:
    """From the gradient of a Hermitian matrix, that of the triangle which LAPACK reads."""
    return halved_lower(grad + adjoint(grad))


def _solution_layout(a: Tensor, b: Tensor) -> Any:
    dtype = _dtype(a, b)
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not make a system of equations")
    return numpy.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:], dtype


def _by_system(grad: Tensor, a: Tensor, out: Tensor, needs: tuple[bool, bool]) -> Any:
    by_b = solve(adjoint(a), grad)
    return -(by_b @ adjoint(out)) if needs[0] else None, by_b


solve: Operator = define(
    "solve(Tensor a, Tensor b) -> Tensor",
    kernel=lambda xp, a, b: xp.linalg.solve(a, b),
    meta=_solution_layout,
    derivative=_by_system,
)
inv = define(
    "inv(Tensor a) -> Tensor",
    kernel=lambda xp, a: xp.linalg.inv(a),
    meta=square_layout,
    derivative=lambda grad, out: -(adjoint(out) @ grad @ adjoint(out)),
)


def _by_factor(grad: Tensor, out: Tensor) -> Any:
    upper = adjoint(out)
    return to_lower(solve(upper, adjoint(solve(upper, halved_lower(upper @ grad)))))


cholesky = define(
    "cholesky(Tensor a) -> Tensor",
    kernel=lambda xp, a: xp.linalg.cholesky(a),
    meta=square_layout,
    derivative=_by_factor,
)


def _cofactors(xp: Any, a: Any) -> Any:
    determinant = xp.linalg.det(a)
    if (determinant != 0).all() or not xp.isfinite(a).all():
        return determinant[..., None, None] * xp.linalg.inv(a).swapaxes(-1, -2)
    u, values, vh = xp.linalg.svd(a)
    others = xp.where(xp.eye(a.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)
    phase = xp.linalg.det(u) * xp.linalg.det(vh)
    return phase[..., None, None] * ((u * others[..., None, :]) @ vh).conj()


def _by_cofactors(grad: Tensor, a: Tensor, out: Tensor) -> Any:
    inverse, out = adjoint(inv(a)), conjugated(out)
    return (grad * out).sum((-2, -1), keepdims=True) * inverse - inverse @ grad.mT @ out


# The determinant's derivative, which a singular matrix has too.
cofactors = define(
    "cofactors(Tensor a) -> Tensor", kernel=_cofactors, meta=square_layout, derivative=_by_cofactors
)
det = define(
    "det(Tensor a) -> Tensor",
    kernel=lambda xp, a: xp.linalg.det(a),
    meta=lambda a: (a.shape[:-2] or None, _dtype(a)),
    derivative=lambda grad, a: grad[..., None, None] * conjugated(cofactors(a)),
)


def _by_logarithm(grad: tuple[Tensor, Tensor], a: Tensor, out: tuple[Tensor, Tensor]) -> Any:
    scale = grad[1]
    if a.dtype.kind == "c":
        scale = scale + 1j * (grad[0] * conjugated(out[0])).imag
    return scale[..., None, None] * adjoint(inv(a))


slogdet = define(
    "slogdet(Tensor a) -> (Tensor, Tensor)",
    kernel=lambda xp, a: tuple(xp.linalg.slogdet(a)),
    meta=lambda a: [(a.shape[:-2] or None, each) for each in (_dtype(a), _dtype(a).char.lower())],
    derivative=_by_logarithm,
)
