"""The iterative solvers of `scipy.sparse.linalg`. Backward solves by the adjoint in the same way.

SciPy solves on the values alone. What is then added is the solution for the residual less its own
value: zero, with all the derivatives of an exact solve.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy
from scipy import sparse
from scipy.sparse import linalg

from dispatch.autograd import no_grad
from dispatch.autograd.node import cut
from ops._core.base import Tensor
from ops._core.convert import ARRAYS, as_tensor, asarray
from ops._matrices.lapack import refusing
from ops._scipy.border import Function, form, has_derivative, is_live, lowered, run_in_scipy
from ops._scipy.implicit import as_root
from ops._scipy.operators import Array, arguments_of, inexact, linear
from ops._scipy.samples import for_each_sample
from ops._scipy.sparse.direct import square
from ops._scipy.sparse.entries import System, as_precise_as, solve

_HERMITIAN = (linalg.cg, linalg.minres)
# These describe the first solve alone.
_NOT_REUSED = ("A", "b", "x0", "M", "atol", "callback", "maxiter", "outer_v", "CU", "show")


def _solver(routine: Function, named: dict[str, Any], x: Tensor) -> Function:
    """Solves by a matrix or its adjoint, as closely as the first solve was asked to."""
    options = {key: each for key, each in named.items() if key not in _NOT_REUSED}
    options["maxiter"] = named["maxiter"] and max(named["maxiter"], 10 * len(x))
    # An absolute tolerance means nothing for another right side.
    options["rtol"] = named["rtol"] or numpy.finfo(x.dtype).eps ** 0.75
    with no_grad():
        first_helper = None if is_live(named.get("M")) else lowered(named.get("M"))

    @no_grad()
    def solved(matrix: Any, b: Array, is_adjoint: bool) -> Any:
        scale, helper = numpy.linalg.norm(b), first_helper
        if not scale:
            return numpy.zeros_like(b)
        matrix = linalg.aslinearoperator(matrix)
        if is_adjoint and routine not in _HERMITIAN:
            matrix, helper = matrix.H, _adjoint_if_known(helper)
        x, info = routine(matrix, b / scale, **options, **{} if helper is None else {"M": helper})
        if info:
            raise numpy.linalg.LinAlgError(
                f"{routine.__name__}: the solve for a derivative did not converge (info {info})"
            )
        return x * scale

    return solved


def _adjoint_if_known(helper: Any) -> Any:
    """A preconditioner changes only the speed, and many have no `rmatvec`."""
    if helper is None:
        return None
    helper = linalg.aslinearoperator(helper)
    try:
        helper.rmatvec(numpy.zeros(helper.shape[0], helper.dtype))
    except NotImplementedError:
        return None
    return helper.H


def _by_matrix(A: Any, b: Any, x: Any, solved: Function) -> Any:
    matrix = square(A)
    pattern, values, *_ = matrix._entries

    def factor(held: Any) -> Function:
        held = held.tocsr(copy=True)

        def one(b: Array, is_transposed: bool) -> Any:
            return solved(held, b.conj(), True).conj() if is_transposed else solved(held, b, False)

        return lambda b, is_transposed: numpy.apply_along_axis(one, 0, b, is_transposed)

    residual = b - matrix @ x
    values = as_precise_as(values, x)
    return x + solve(values, residual - cut(residual), System(pattern, factor), False)


def _by_operator(operator: Any, times: Function | None, b: Any, x: Any, solved: Function) -> Any:
    """`times` is the user's own `matvec`, if that closes over live tensors."""
    probe = numpy.cos(numpy.arange(len(b))).astype(x.dtype)
    with no_grad():
        image = numpy.array(operator.matvec(probe))

    @no_grad()
    def inverse(is_adjoint: bool, b: Array) -> Any:
        if not numpy.allclose(operator.matvec(probe), image, 1e3 * numpy.finfo(b.dtype).eps, 0):
            raise RuntimeError("a LinearOperator has changed between its solve and backward")
        return solved(operator, b.astype(numpy.result_type(b, image)), is_adjoint)

    ways = [functools.partial(inverse, is_adjoint) for is_adjoint in (False, True)]
    if times is None:
        return x + linear(b - cut(b), *ways)
    return as_root(x, lambda x: asarray(times(x)).ravel() - b, lambda r: linear(r, *ways))


def _iterated(routine: Function, /, *args: Any, **options: Any) -> Any:
    named = arguments_of(routine, args, options)
    A, b = named["A"], named["b"]
    times = None if sparse.issparse(A) else getattr(A, "_given_matvec", None)
    if times is not None and not has_derivative(times(numpy.zeros(A.shape[1], A.dtype))):
        times = None
    is_differentiated = times is not None or has_derivative(A, b)
    if is_differentiated and (
        named.get("shift") or any(named.get(key) is not None for key in ("M1", "M2"))
    ):
        return NotImplemented
    with no_grad():
        x, info = for_each_sample(lambda: run_in_scipy(routine, **named))
    if not is_differentiated:
        return x, info
    b, solved = inexact(b).ravel(), _solver(routine, named, x := as_tensor(x))
    if sparse.issparse(A) or isinstance(A, ARRAYS):
        x = _by_matrix(A, b, x, solved)
    else:
        x = _by_operator(linalg.aslinearoperator(A), times, b, x, solved)
    reason = f"{routine.__name__} did not converge, so its result has no known derivative"
    return refusing(x, as_tensor(info != 0), reason, 1), info


for _name in ("bicg", "bicgstab", "cg", "cgs", "gcrotmk", "gmres", "lgmres", "minres", "qmr"):
    form(getattr(linalg, _name), always=True)(functools.partial(_iterated, getattr(linalg, _name)))


@form(linalg.LinearOperator, always=True)
def _operator(shape: Any, matvec: Function, *args: Any, **options: Any) -> Any:
    """SciPy calls `matvec` only to learn its dtype."""
    with no_grad():
        made = run_in_scipy(linalg.LinearOperator, shape, matvec, *args, **options)
    made._given_matvec = matvec
    return made
