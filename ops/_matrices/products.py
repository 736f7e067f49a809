"""Matrix products, and the form of them that derivatives use.

As in `chain`, a zero gradient times NaN or infinity is zero. So `where(is_whole, data @ w, 0)`
gives `w` a finite gradient, whatever the rows that were left out hold.
"""

from __future__ import annotations

import math
import string
from collections.abc import Callable
from typing import Any

import numpy

from dispatch import DispatchKey, Layout, Operator
from dispatch.rules.transforming import with_rank
from dispatch.tensor import device_of
from dispatch.tools import trees
from functionalize.handles import has_users_kernel, is_users_key_on
from ops._core import gpu
from ops._core.base import Tensor
from ops._core.convert import ARRAYS, as_tensors, cast, convert, is_fortran, new_layout
from ops._core.library import define
from ops._elementwise import chain, chain_both, conjugate, multiply
from ops._interop.fallback import run_in_numpy
from ops._primitives.views import broadcast_to, matrix_transpose, moveaxis, reshape
from ops._ufunc import deliver

__all__ = ["dot", "matmul"]


def on_host(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that branches on values, and so works on NumPy's arrays whatever the device."""

    def run(xp: Any, *args: Any) -> Any:
        if xp is not numpy:
            args = trees.mapped(lambda x: xp.asnumpy(x) if isinstance(x, xp.ndarray) else x, args)
        return kernel(*args)

    return run


def _product_layout(a: Tensor, b: Tensor) -> Any:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"shapes {a.shape} and {b.shape} cannot be multiplied")
    batch = numpy.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = batch + a.shape[-2:-1] + b.shape[1:][-1:]
    return shape or None, numpy.result_type(a.dtype, b.dtype)


def conjugated(x: Tensor) -> Tensor:
    result: Tensor = conjugate(x) if x.dtype.kind == "c" else x
    return result


def _rows(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else reshape(x, (x.size // max(x.shape[-1], 1), x.shape[-1]))


def by_left(grad: Tensor, a_layout: Layout, b: Tensor, gradients: str = "") -> Any:
    b, both = conjugated(b), "b" in gradients
    if b.ndim == 1:
        return (chain_both if both else chain)(grad[..., None], b)
    if a_layout.ndim == 1:
        return chain_product(b, grad[..., None], "ab" if both else "b")[..., 0]
    return chain_product(grad, matrix_transpose(b), "ab" if both else "a")


def by_right(grad: Tensor, a: Tensor, b_layout: Layout, gradients: str = "") -> Any:
    a, both = conjugated(a), "a" in gradients
    if a.ndim == 1:
        times = chain_both if both else chain
        return times(grad, a) if b_layout.ndim == 1 else times(grad[..., None, :], a[:, None])
    if b_layout.ndim == 1:
        return chain_product(grad[..., None, :], a, "ab" if both else "a")[..., 0, :]
    if b_layout.ndim == 2 and a.size and grad.size:
        # One product over the whole batch, rather than one for each item and then a sum.
        a, grad = _rows(a), _rows(grad)
    return chain_product(matrix_transpose(a), grad, "ab" if both else "b")


def _for_batch(batched: tuple[bool, ...], a: Tensor, b: Tensor, *gradients: str) -> Any:
    """One product of two matrices wherever the samples share an operand."""
    times, (left, right) = (_chained if gradients else product), batched[:2]
    ranks = a.ndim - left, b.ndim - right
    if not all(ranks) or a.shape[-1] != b.shape[-min(ranks[1], 2)]:
        return NotImplemented
    if not right and ranks[1] <= 2 and a.size:
        return reshape(times(_rows(a), b, *gradients), a.shape[:-1] + b.shape[1:])
    if not left and ranks[0] <= 2 and b.size and (ranks[1] == 1 or b.shape[-1] == 1):
        turned = [{"a": "b", "b": "a"}.get(each, each) for each in gradients]
        rows = times(_rows(b if ranks[1] == 1 else b[..., 0]), a.T, *turned)
        return reshape(rows, b.shape[: -min(ranks[1], 2)] + a.shape[:-1] + (1,) * (ranks[1] > 1))
    a, b = a[..., None, :] if ranks[0] == 1 else a, b[..., None] if ranks[1] == 1 else b
    rank = max(2, *ranks)
    result = times(
        with_rank(a, rank) if left else a, with_rank(b, rank) if right else b, *gradients
    )
    return result[(..., 0 if ranks[0] == 1 else slice(None), 0 if ranks[1] == 1 else slice(None))]


product: Operator = define(
    "matmul(Tensor a, Tensor b) -> Tensor",
    kernel=lambda xp, a, b: xp.matmul(a, b),
    cuda=gpu.libraries.kernel("matmul"),
    meta=_product_layout,
    linear="a, b",
    batching=_for_batch,
    derivative={
        "a": lambda grad, a_layout, b: by_left(grad, a_layout, b),
        "b": lambda grad, a, b_layout: by_right(grad, a, b_layout),
    },
)


def _without_dead_terms(a: Any, b: Any, gradients: str) -> Any:
    """The sum of the finite terms, and of the others that no zero gradient cancels."""
    is_finite_a, is_finite_b = numpy.isfinite(a), numpy.isfinite(b)
    total = numpy.where(is_finite_a, a, 0) @ numpy.where(is_finite_b, b, 0)
    is_clean = is_finite_a.all(tuple(range(a.ndim - 1)))
    is_clean &= is_finite_b.mT.all(tuple(range(b.ndim - 1)))
    a, b = a[..., ~is_clean], b[..., ~is_clean, :]
    is_finite_a, is_finite_b = numpy.isfinite(a), numpy.isfinite(b)

    def over_other_terms(left: Any, right: Any) -> Any:
        left, right = left.astype(float), right.astype(float)
        return (left * ~is_finite_a) @ right + (left * is_finite_a) @ (right * ~is_finite_b)

    count = over_other_terms((a != 0) | ("a" not in gradients), (b != 0) | ("b" not in gradients))
    if total.dtype.kind == "c" or not count.any():
        return numpy.where(count == 0, total, math.nan)
    # Infinities of one sign add up to that infinity.
    balance = over_other_terms(1 * (a > 0) - (a < 0), 1 * (b > 0) - (b < 0))
    others = numpy.where(abs(balance) == count, balance * math.inf, math.nan)
    return numpy.where(count == 0, total, others).astype(total.dtype)


def _mended(plain: Any, a: Any, b: Any, gradients: str) -> Any:
    """The usual cost is one pass over the result, or over the factor if that is smaller."""
    factor = b if gradients == "a" else a if gradients == "b" else plain
    witness = (factor if factor.size < plain.size else plain).ravel("K")
    if math.isfinite(witness.dot(witness).real) or not (is_lost := numpy.isnan(plain)).any():
        return plain
    return numpy.where(is_lost, _without_dead_terms(a, b, gradients), plain)


def _chained_layout(a: Tensor, b: Tensor, gradients: str) -> Any:
    if a.ndim < 2 or b.ndim < 2:
        raise ValueError(f"expected matrices, got shapes {a.shape} and {b.shape}")
    return _product_layout(a, b)


_chained: Operator = define(
    "matmul.chain(Tensor a, Tensor b, str gradients) -> Tensor",
    kernel=lambda xp, a, b, gradients: _mended(a @ b, a, b, gradients),
    cuda=gpu.products.kernel("chained"),
    meta=_chained_layout,
    linear="a, b",
    batching=_for_batch,
    derivative={"a": by_left, "b": by_right},
)
_mend: Operator = define(
    "mend_product(Tensor plain, Tensor a, Tensor b, str gradients) -> Tensor",
    kernel=lambda xp, plain, a, b, gradients: _mended(plain, a, b, gradients),
    cuda=gpu.products.kernel("mended"),
    signature="(m,n),(m,k),(k,n)->(m,n)",
    meta=lambda plain, a, b, gradients: _chained_layout(a, b, gradients),
    derivative={"plain": lambda: None, "a": by_left, "b": by_right},
)


def chain_product(a: Tensor, b: Tensor, gradients: str) -> Any:
    """`a @ b` for matrices. `gradients` says which are gradients: "a", "b" or "ab"."""
    below = device_of(a).key | DispatchKey.Fusion.bit
    if not (is_users_key_on() or has_users_kernel(product, below)):
        return _chained(a, b, gradients)
    # Users' keys and kernels for `matmul` get the products of backward too.
    return _mend(product(a, b), a, b, gradients)


def sandwiched(left: Tensor, grad: Tensor, right: Tensor) -> Any:
    """`left @ grad @ right`, as a derivative needs it."""
    return chain_product(chain_product(left, grad, "b"), right, "a")


def _may_have_underflowed(result: Any, operands: tuple[Any, ...]) -> bool:
    """Whether a product of some operands can vanish, and the others make that loss count."""
    if len(operands) < 3 or not all(each.size for each in operands):
        return False
    tiny, sizes = float(numpy.finfo(result.dtype).tiny), [abs(each) for each in operands]
    if float(abs(result).min()) >= tiny * math.prod([max(1, float(x.max())) for x in sizes]):
        return False
    return math.prod([float((x + (x == 0)).min().clip(None, 1)) for x in sizes]) < tiny


def _term_by_term(xp: Any, result: Any, operands: tuple[Any, ...], subscripts: str) -> Any:
    if xp.isfinite(result).all() and not _may_have_underflowed(result, operands):
        return result.copy("K")
    return numpy.asarray(on_host(numpy.einsum)(xp, subscripts, *operands))


def _checked_for_batch(
    batched: tuple[Any, ...], result: Tensor, operands: tuple[Tensor, ...], subscripts: str
) -> Any:
    terms, arrow, kept = subscripts.partition("->")
    letter = next((each for each in string.ascii_letters if each not in subscripts), None)
    if not (letter and arrow and batched[0] and any(batched[1])):
        return NotImplemented
    marked = [letter * mark + x for x, mark in zip(terms.split(","), batched[1], strict=True)]
    return einsum_unless_finite(result, operands, f"{','.join(marked)}->{letter}{kept}")


# A regrouped sum can leave the range where NumPy's terms do not, or hide that infinities cancel.
einsum_unless_finite: Operator = define(
    "einsum_unless_finite(Tensor result, Tensor[] operands, str subscripts) -> Tensor",
    kernel=_term_by_term,
    meta=lambda result, operands, subscripts: result.layout,
    derivative=lambda grad: (grad, None),
    batching=_checked_for_batch,
)


def matmul(x1: Any, x2: Any, /, out: Any = None, **options: Any) -> Any:
    if out is None and not options:
        return product(x1, x2)
    return as_gufunc(numpy.matmul, product, x1, x2, out, options)


def as_gufunc(
    original: numpy.ufunc, compute: Any, x1: Any, x2: Any, out: Any, options: dict[str, Any]
) -> Any:
    """`compute(x1, x2)`, with the keywords that NumPy's generalised ufuncs have in common."""
    if out is None and not options:
        return compute(*as_tensors((x1, x2)))
    name, out = original.__name__, out[0] if type(out) is tuple and len(out) == 1 else out
    if out is Ellipsis or options.keys() - {"dtype", "casting", "order", "subok"}:
        return run_in_numpy(original, (x1, x2), {"out": out, **options})
    x1, x2 = as_tensors((x1, x2))
    casting, order = options.get("casting", "same_kind"), options.get("order") or "K"
    fixed = (None, None, None if options.get("dtype") is None else numpy.dtype(options["dtype"]))
    dtypes = original.resolve_dtypes((x1.dtype, x2.dtype, None), signature=fixed, casting=casting)
    result = compute(cast(x1, dtypes[0]), cast(x2, dtypes[1]))
    if out is None:
        return in_order(result, order, x1, x2)
    return deliver(name, _spread_over(result, out, original, x1, x2), out, casting)


def _spread_over(result: Tensor, out: Any, original: numpy.ufunc, x1: Tensor, x2: Tensor) -> Any:
    """The axes of a stack broadcast to those of `out`, and those of a vector or matrix do not."""
    core = (
        (x1.ndim > 1) + (x2.ndim > 1) if original is numpy.matmul else original is not numpy.vecdot
    )
    shape = getattr(out, "shape", result.shape)
    if shape == result.shape or len(shape) < result.ndim:
        return result
    return broadcast_to(result, shape[: len(shape) - core] + result.shape[result.ndim - core :])


def in_order(result: Tensor, order: Any, *operands: Tensor) -> Tensor:
    """A new result in NumPy's order "C", "F", "A" or "K"."""
    if not isinstance(order, str):
        raise TypeError(f"order must be a str, got a {type(order).__name__}")
    if (order := order.upper()) == "K":
        return result
    if order == "A":
        order = "F" if all(map(is_fortran, operands)) else "C"
    layout = new_layout(result.shape, result.dtype, order)
    return result if result.layout == layout else convert(result, layout)


def dot(a: Any, b: Any, out: Any = None) -> Any:
    if (
        isinstance(a, Tensor)
        and isinstance(b, Tensor)
        and out is None
        and 0 < a.ndim <= 2
        and 0 < b.ndim <= 2
    ):
        return product(a, b)
    a, b = as_tensors((a, b))
    if not a.ndim or not b.ndim:
        result = scaled(a, b)
    elif b.ndim <= 2:
        result = in_order(product(a, b), "C")
    else:
        columns = moveaxis(b, -2, 0)
        flat = reshape(columns, (len(columns), math.prod(columns.shape[1:])))
        result = reshape(in_order(product(a, flat), "C"), a.shape[:-1] + columns.shape[1:])
    is_checked = isinstance(out, ARRAYS) and ((a.ndim and b.ndim) or _is_for_blas(result))
    if is_checked and not (out.dtype == result.dtype and out.flags.c_contiguous):
        raise ValueError(f"dot: out must be a C-contiguous array of {result.dtype}")
    return deliver("dot", result, out)


def _is_for_blas(result: Tensor) -> bool:
    return result.ndim <= 2 and result.dtype.char in "fdFD"


def scaled(a: Tensor, b: Tensor) -> Any:
    """`dot` and `inner` with a number. Where NumPy has BLAS do it, the result is in C order."""
    result = multiply(a, b)
    return in_order(result, "C") if _is_for_blas(result) else result
