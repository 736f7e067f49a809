"""Dense `scipy.linalg`. `overwrite_a` only permits, and no form does so. See `_left_in` for `b`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy
from scipy import linalg

from dispatch import Operator
from dispatch.autograd.node import cut
from dispatch.data.aliasing import root_of
from dispatch.tensor import is_readonly
from ops import linalg as ours
from ops._core.base import Tensor
from ops._core.convert import as_tensor, cast, is_fortran, is_in_shared_memory, unboxed
from ops._matrices import lapack
from ops._matrices.eigen import by_factors, tracked
from ops._matrices.lapack import MATRIX, adjoint, chain_solve_triangular, identity_like, triangle
from ops._matrices.products import chain_product, conjugated
from ops._scipy.border import Function, constant, form
from ops._scipy.operators import Array, computed, define, finite, inexact, rearranged

_TRANSPOSITIONS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def matrix(data: Any, check_finite: bool = False) -> Tensor:
    return numpy.atleast_2d(finite(data, check_finite))  # type: ignore[return-value]


def for_columns(solve: Function, b: Tensor) -> Any:
    return solve(b[:, None])[..., 0] if b.ndim == 1 else solve(b)


def _left_in(b: Any, solution: Any, overwrite_b: bool) -> Any:
    """LAPACK leaves a solution in `b` if that is laid out for it, and programs count on it."""
    if not (overwrite_b and isinstance(b, Tensor) and b.ndim <= 2 and is_fortran(b)):
        return solution
    root: Any = root_of(b)
    is_kept = is_readonly(b) or is_in_shared_memory(b) or (root.requires_grad and root.is_leaf)
    if is_kept or (b.shape, b.dtype) != (solution.shape, solution.dtype):
        return solution
    return b.copy_(solution)


def _whole(a: Tensor, lower: bool, is_hermitian: bool = True) -> Any:
    """The matrix that one triangle stands for."""
    half = lapack.halved_lower(a) if lower else lapack.halved_lower(a.mT).mT
    return half + (adjoint(half) if is_hermitian else half.mT)


def _rows(a: Tensor, order: Any) -> Any:
    batch = numpy.broadcast_shapes(a.shape[:-2], order.shape[:-1])
    order = numpy.broadcast_to(order, (*batch, order.shape[-1]))[..., None]
    return numpy.take_along_axis(numpy.broadcast_to(a, batch + a.shape[-2:]), order, -2)


def _unit_triangle(a: Tensor, lower: bool) -> Any:
    return triangle(a, lower, 1) + numpy.eye(*a.shape[-2:], dtype=numpy.bool)


# Solves and factors


@form(linalg.solve_triangular)
def solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False,
    overwrite_b: bool = False, check_finite: bool = True,
) -> Any:  # fmt: skip
    a, lower = finite(a, check_finite), bool(lower)
    a = _unit_triangle(a, lower) if unit_diagonal else a
    if _TRANSPOSITIONS[trans] != "N":
        a, lower = a.mT if _TRANSPOSITIONS[trans] == "T" else adjoint(a), not lower
    x = for_columns(lambda b: lapack.solve_triangular(a, b, lower), finite(b, check_finite))
    return _left_in(b, x, overwrite_b)


@form(linalg.cholesky)
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    a = matrix(a, check_finite)
    return lapack.cholesky(a) if lower else lapack.cholesky(a.mT).mT


@form(linalg.cho_factor)
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    # SciPy promises nothing of the other triangle.
    return cholesky(a, lower, check_finite=check_finite), lower


@form(linalg.cho_solve)
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factor, lower = c_and_lower
    factor, lower = finite(factor, check_finite), bool(numpy.all(constant(lower)))
    first, second = (factor, adjoint(factor)) if lower else (adjoint(factor), factor)
    x = for_columns(
        lambda b: lapack.solve_triangular(second, lapack.solve_triangular(first, b, True), False),
        finite(b, check_finite),
    )
    return _left_in(b, x, overwrite_b)


def _assumed(a: Tensor, assume_a: str | None, lower: bool) -> Any:
    """The matrix that SciPy reads."""
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        return _whole(a, lower, assume_a.startswith("h"))
    if assume_a in ("pos", "positive definite"):
        return _whole(a, lower)
    if assume_a in ("lower triangular", "upper triangular"):
        return triangle(a, assume_a.startswith("l"))
    if assume_a in ("diagonal", "tridiagonal"):
        width = int(assume_a == "tridiagonal")
        return triangle(triangle(a, True, -width), False, -width)
    if assume_a not in (None, "gen", "general", "banded"):
        raise ValueError(f"{assume_a} is not a recognized matrix structure")
    return a


@form(linalg.solve)
def solve(
    a: Any, b: Any, lower: bool = False, overwrite_a: bool = False, overwrite_b: bool = False,
    check_finite: bool = True, assume_a: str | None = None, transposed: bool = False,
) -> Any:  # fmt: skip
    a, b = _assumed(matrix(a, check_finite), assume_a, lower), finite(b, check_finite)
    a, b = a.mT if transposed else a, numpy.atleast_1d(b)
    if assume_a in ("pos", "positive definite"):
        return cho_solve((lapack.cholesky(a), True), b, check_finite=False)
    return ours.solve(a, b)


@form(linalg.inv)
def inv(
    a: Any, overwrite_a: bool = False, check_finite: bool = True, *,
    assume_a: str | None = None, lower: bool = False,
) -> Any:  # fmt: skip
    return lapack.inv(_assumed(finite(a, check_finite), assume_a, lower))


@form(linalg.det)
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    a = finite(a, check_finite)
    return lapack.det(cast(a, numpy.result_type(a.dtype, float)))


def _row_order(pivots: Array, size: int) -> Array:
    """Where each row has come from, after LAPACK's swaps."""
    orders = []
    for swaps in pivots.reshape(math.prod(pivots.shape[:-1]), pivots.shape[-1]).tolist():
        orders.append(order := list(range(size)))
        for row, other in enumerate(swaps):
            order[row], order[other] = order[other], order[row]
    return numpy.array(orders, numpy.intp).reshape(*pivots.shape[:-1], size)


def _factored(a: Array) -> Any:
    factor: Function = functools.partial(linalg.lu_factor, check_finite=False)
    if a.ndim > 2 and a.size:
        # Before 1.16, SciPy takes a stack for one matrix.
        factor = numpy.vectorize(factor, signature="(m,n)->(m,n),(k)")
    packed, pivots = factor(a)
    return packed, pivots, _row_order(pivots, a.shape[-2])


def _by_lu(grad: tuple[Tensor, ...], out: tuple[Tensor, ...]) -> Any:
    """The rows or columns beyond the square part are solutions of its triangles."""
    packed, by_packed, k = out[0], grad[0], min(out[0].shape[-2:])
    lower, upper = _unit_triangle(packed[..., :k, :k], True), triangle(packed[..., :k, :k], False)

    def from_left(x: Tensor) -> Any:
        return chain_solve_triangular(adjoint(lower), x, False)

    def from_right(x: Tensor) -> Any:
        return adjoint(chain_solve_triangular(upper, adjoint(x), False))

    by_right, by_below = from_left(by_packed[..., :k, k:]), from_right(by_packed[..., k:, :k])
    by_lower = by_packed[..., :k, :k] - chain_product(by_right, adjoint(packed[..., :k, k:]), "a")
    by_upper = by_packed[..., :k, :k] - chain_product(adjoint(packed[..., k:, :k]), by_below, "b")
    inner = triangle(chain_product(adjoint(lower), triangle(by_lower, True, 1), "b"), True, 1)
    inner = inner + triangle(chain_product(triangle(by_upper, False), adjoint(upper), "a"), False)
    rest, axis = (by_right, -1) if packed.shape[-1] > k else (by_below, -2)
    total = numpy.concatenate([from_left(from_right(inner)), rest], axis)
    return _rows(total, out[2].argsort())  # type: ignore[arg-type]


_lu = define(
    "lu(Tensor a) -> (Tensor, Tensor, Tensor)",
    _factored,
    derivative=_by_lu,
    signature="(m,n)->(m,n),(k),(m)",
)


@form(linalg.lu_factor)
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _lu(finite(a, check_finite))[:2]


@form(linalg.lu)
def lu(
    a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True,
    p_indices: bool = False,
) -> Any:  # fmt: skip
    if not numpy.size(a):
        return NotImplemented
    packed, _, order = _lu(finite(a, check_finite))
    k, places = min(packed.shape[-2:]), order.argsort()
    lower, upper = _unit_triangle(packed[..., :k], True), triangle(packed[..., :k, :], False)
    if permute_l:
        return _rows(lower, places), upper
    swaps = cast(places[..., None] == numpy.arange(places.shape[-1]), packed.real.dtype)
    return cast(places, numpy.dtype("i4")) if p_indices else swaps, lower, upper


@form(linalg.lu_solve)
def lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    packed = inexact(lu_and_piv[0])
    (order,) = computed(lambda pivots: [_row_order(pivots, pivots.shape[-1])], lu_and_piv[1])

    def by(lower: bool, b: Tensor) -> Any:
        return solve_triangular(packed, b, trans, lower, lower, check_finite=False)

    def solved(b: Tensor) -> Any:
        if b.shape[-2] != packed.shape[-1]:
            raise ValueError(f"shapes of lu {packed.shape} and b {b.shape} are incompatible")
        if trans:
            return _rows(by(True, by(False, b)), order.argsort())
        return by(False, by(True, _rows(b, order)))

    return _left_in(b, for_columns(solved, finite(b, check_finite)), overwrite_b)


# Functions of a matrix


def _by_function(grad: Tensor, a: Tensor, name: str) -> Any:
    """The function of `[[A, E], [0, A]]` has its derivative along `E` in the corner."""
    size, turned = a.shape[-1], a.mT
    heights = [abs(cut(each)).max(MATRIX, keepdims=True, initial=0) for each in (a, grad)]
    scale = numpy.where(heights[0] == 0, 1, heights[0]) / numpy.where(
        heights[1] == 0, 1, heights[1]
    )
    block = numpy.block([[turned, conjugated(grad) * scale], [numpy.zeros_like(turned), turned]])
    return conjugated(_function(block, name)[..., :size, size:]) / scale


_function: Operator = define(
    "matrix_function(Tensor a, str name) -> Tensor",
    lambda a, name: getattr(linalg, name)(a),
    derivative=_by_function,
    signature="(n,n)->(n,n)",
)


def _by_sylvester(grad: Tensor, a: Tensor, b: Tensor, out: Tensor) -> Any:
    by_q = _sylvester(adjoint(a), adjoint(b), grad)
    return -chain_product(by_q, adjoint(out), "ab"), -chain_product(adjoint(out), by_q, "ab"), by_q


def _solve_sylvester(*operands: Array) -> Any:
    # With a real `a` and a complex `q`, SciPy takes real Schur forms for triangular ones.
    dtype = numpy.result_type(*operands)
    return linalg.solve_sylvester(*[each.astype(dtype) for each in operands])


_sylvester: Operator = define(
    "sylvester(Tensor a, Tensor b, Tensor q) -> Tensor",
    _solve_sylvester,
    derivative=_by_sylvester,
    linear="q",
)
_sqrtm = define(
    "sqrtm(Tensor a) -> Tensor",
    linalg.sqrtm,
    derivative=lambda grad, out: _sylvester(adjoint(out), adjoint(out), grad),
)


@form(linalg.expm)
def expm(A: Any) -> Any:
    return _function(matrix(A), "expm")


@form(linalg.logm)
def logm(A: Any) -> Any:
    return _function(matrix(A), "logm")


@form(linalg.sqrtm)
def sqrtm(A: Any) -> Any:
    return _sqrtm(matrix(A))


@form(linalg.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    return _sylvester(*map(matrix, (a, b, q)))


@form(linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    return solve_sylvester(a, adjoint(matrix(a)), q)


@form(linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    """By the bilinear transformation to continuous time."""
    a = matrix(a)
    one = identity_like(a := cast(a, numpy.result_type(a.dtype, float)))
    inverse = lapack.inv(a + one)
    return solve_continuous_lyapunov(
        inverse @ (a - one), -2 * inverse @ matrix(q) @ adjoint(inverse)
    )


# Spectra. The factors are SciPy's, so that their signs are those of a call with no gradient.


def _spectrum(a: Array, *b: Array, **options: Any) -> Any:
    """All the values and vectors, with SciPy's choice for those of the subset, and their places."""
    values, vectors = linalg.eigh(a, *b, **options)
    if len(values.T) == a.shape[-1]:
        return values, vectors, numpy.arange(a.shape[-1])
    every, basis = linalg.eigh(a, *b, lower=options["lower"])
    chosen = options["subset_by_index"]
    first = chosen[0] if chosen is not None else (every <= options["subset_by_value"][0]).sum()
    places = first + numpy.arange(values.shape[-1])
    # In a space of equal values, the two calls may choose other bases too.
    weighted = _hermitian(b[0], options["lower"]) @ vectors if b else vectors
    phases = numpy.sign((basis[..., places].conj() * weighted).sum(-2, keepdims=True))
    basis[..., places] *= numpy.where(phases == 0, 1, phases)
    return every, basis, places


def _hermitian(a: Array, lower: bool) -> Any:
    half = numpy.tril(a if lower else a.conj().mT, -1)
    return half + half.conj().mT + a * numpy.eye(a.shape[-1])


# Gives the factors, which are the values of `a` and then any vectors, with their derivatives.
_factors_of = define(
    "factors_of(Tensor a, Tensor[] factors, str kind) -> Tensor[]",
    lambda a, factors, kind: [each.copy() for each in factors],
    derivative={"a": lambda grad, a, kind, out: by_factors(a, kind, out, grad)},
)


def _derived(a: Tensor, kind: str, factors: list[Any]) -> Any:
    return tracked(a, kind, *_factors_of(a, factors, kind))


@form(linalg.eigh)
def eigh(
    a: Any, b: Any = None, *, lower: bool = True, eigvals_only: bool = False,
    overwrite_a: bool = False, overwrite_b: bool = False, type: int = 1, check_finite: bool = True,
    subset_by_index: Any = None, subset_by_value: Any = None, driver: Any = None,
) -> Any:  # fmt: skip
    if type != 1:
        return NotImplemented
    a, others = inexact(a), [] if b is None else [inexact(b)]
    subsets = constant({"subset_by_index": subset_by_index, "subset_by_value": subset_by_value})
    find = functools.partial(_spectrum, lower=lower, check_finite=check_finite, driver=driver)
    values, vectors, places = computed(functools.partial(find, **subsets), a, *others)
    a = _whole(a, lower)
    if others:
        # The ordinary problem, in the basis that makes `b` the identity.
        factor = lapack.cholesky(_whole(others[0], lower))
        a = lapack.solve_triangular(factor, adjoint(lapack.solve_triangular(factor, a, True)), True)
        vectors = adjoint(factor) @ vectors
    if eigvals_only:
        return _derived(a, "L", [values])[0][..., places]
    values, vectors = _derived(a, "L", [values, cut(vectors)])
    if others:
        vectors = lapack.solve_triangular(adjoint(factor), vectors, False)
    return values[..., places], vectors[..., places]


@form(linalg.eigvalsh)
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Any:
    return eigh(a, b, eigvals_only=True, **options)


@form(linalg.eig)
def eig(a: Any, b: Any = None, left: bool = False, right: bool = True, **options: Any) -> Any:
    if b is not None or left or options.get("homogeneous_eigvals"):
        return NotImplemented
    a = finite(a, options.get("check_finite", True))

    def factors(a: Array) -> list[Array]:
        values, *vectors = linalg.eig(a) if right else (linalg.eigvals(a),)
        is_real = a.dtype.kind == "f" and not values.imag.any()
        return [values.real if is_real else values, *vectors]

    values, *vectors = _derived(a, "general", computed(factors, a))
    values = cast(values, numpy.result_type(values.dtype, 1j))
    return (values, *vectors) if right else values


@form(linalg.eigvals)
def eigvals(a: Any, b: Any = None, **options: Any) -> Any:
    return eig(a, b, right=False, **options)


@form(linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, overwrite_a: bool = False,
    check_finite: bool = True, lapack_driver: str = "gesdd",
) -> Any:  # fmt: skip
    a = finite(a, check_finite)
    if not compute_uv:
        return ours.svdvals(a)
    if lapack_driver == "gesdd" and a.dtype.char in "dD":
        # NumPy calls the same routine, and takes a whole batch at once.
        return tuple(ours.svd(a, full_matrices))
    options = {"full_matrices": full_matrices, "lapack_driver": lapack_driver}
    u, values, vh = computed(functools.partial(linalg.svd, check_finite=False, **options), a)
    values, u, vh = _derived(a, "singular", [values, u, vh])
    return u, values, vh


@form(linalg.svdvals)
def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return ours.svdvals(finite(a, check_finite))


@form(linalg.qr)
def qr(
    a: Any, overwrite_a: bool = False, lwork: Any = None, mode: str = "full",
    pivoting: bool = False, check_finite: bool = True,
) -> Any:  # fmt: skip
    if pivoting or mode not in ("full", "economic", "r"):
        return NotImplemented
    q, r = ours.qr(finite(a, check_finite), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@form(linalg.pinv)
def pinv(a: Any, *, rtol: Any = None, check_finite: bool = True, **options: Any) -> Any:
    if any(options.values()):
        return NotImplemented
    return ours.pinv(finite(a, check_finite), rtol=rtol)


@form(linalg.pinvh)
def pinvh(a: Any, atol: Any = None, rtol: Any = None, lower: bool = True, **options: Any) -> Any:
    return pinv(_whole(matrix(a), lower), atol=atol, rtol=rtol, **options)


@form(linalg.lstsq)
def lstsq(a: Any, b: Any, cond: Any = None, *, check_finite: bool = True, **options: Any) -> Any:
    if options.get("lapack_driver") not in (None, "gelsd", "gelss"):
        return NotImplemented
    a, b = finite(a, check_finite), finite(b, check_finite)
    cond = numpy.finfo(numpy.result_type(a.dtype, b.dtype)).eps if cond is None else cond
    x, errors, rank, values = ours.lstsq(a, b, cond)
    errors = errors[0] if b.ndim == 1 and errors.size else errors
    return x, errors, rank.astype(int), values


@form(linalg.norm)
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    a = finite(a, check_finite)
    if a.ndim != 1 or axis is not None or keepdims or ord not in (None, 2):
        return ours.norm(a, ord, axis, keepdims)
    # SciPy takes this one from BLAS, where no square overflows, and gives a double.
    a = cast(a, numpy.result_type(a.dtype, float))
    height = abs(cut(a)).max(initial=0)
    scale = numpy.where((height == 0) | ~numpy.isfinite(height), 1, height)
    return unboxed(ours.norm(a / scale) * scale)


# Special matrices

for _routine in (linalg.block_diag, linalg.circulant):
    form(_routine)(functools.partial(rearranged, _routine))


@form(linalg.toeplitz)
def toeplitz(c: Any, r: Any = None) -> Any:
    return rearranged(linalg.toeplitz, c, conjugated(as_tensor(c)) if r is None else r)


@form(linalg.hankel)
def hankel(c: Any, r: Any = None) -> Any:
    return rearranged(linalg.hankel, c, *[] if r is None else [r])
