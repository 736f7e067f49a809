"""The general ways for a form to have SciPy compute on a live tensor's values.

    linear(x, forward, adjoint)    a linear routine, given its adjoint
    along(x, axis, routine)        one that acts on each line of `x`; its adjoint is found by trial
    rearranged(routine, *arrays)   one that only moves elements about
    computed(routine, *arrays)     any routine, on the values alone

Each is an operator, or made of operators, so it batches too.
"""

from __future__ import annotations

import bisect
import functools
import inspect
from typing import Any

import numpy

from dispatch import Library, Operator
from dispatch.autograd.node import cut
from ops._core.base import Tensor
from ops._core.convert import as_tensor, cast, has_gradient
from ops._matrices.lapack import refusing
from ops._matrices.products import on_host
from ops._numpy.padding import pad
from ops._primitives.views import moveaxis
from ops._scipy.border import Function, constant

Array = numpy.ndarray[Any, Any]

# Finding an adjoint by trial takes a matrix of this many rows and columns.
LONGEST_LINE = 8192

_library = Library("scipy", trusted=True)


def define(schema: str, kernel: Function, **rules: Any) -> Operator:
    """An operator whose kernel takes NumPy's arrays."""
    return _library.define(schema, kernel=on_host(kernel), **rules)


def inexact(data: Any) -> Tensor:
    x = as_tensor(data)
    return x if x.dtype.kind in "fc" else cast(x, numpy.dtype(float))


def finite(data: Any, is_checked: bool) -> Tensor:
    """An operand of `scipy.linalg`, under its `check_finite`."""
    x = inexact(data)
    if not is_checked:
        return x
    return refusing(x, ~numpy.isfinite(x).all(), "array must not contain infs or NaNs", 0)


def resized(x: Tensor, size: int, axis: int) -> Any:
    """`x` cut short, or with zeros after it."""
    kept = x.swapaxes(axis, -1)[..., : max(size, 0)].swapaxes(axis, -1)
    return kept if kept.shape[axis] == size else pad(kept, {axis: (0, size - kept.shape[axis])})


def _apply(x: Array, routines: tuple[Function, Function]) -> Any:
    return routines[0](x)


_linear: Operator = define(
    "linear(Tensor x, Any routines) -> Tensor",
    _apply,
    linear="x",
    derivative=lambda grad, routines: _linear(grad, routines[::-1]),
)


def linear(x: Tensor, forward: Function, adjoint: Function) -> Any:
    """`forward(x)`. Both functions take and give arrays, and must hold nothing that can change."""
    if x.dtype.kind == "c":
        return _linear(x, (forward, adjoint))
    return _linear(x, (forward, lambda grad: adjoint(grad).real))


def dtype_from(routine: Function, *args: Any, length: int = 1) -> Any:
    """The dtype of SciPy's result, on which its releases differ. It is tried once, on small arrays
    of the same dtypes and ranks, with `length` elements along the last axis. So `routine` must be
    the same object at each call."""

    def kind(x: Any) -> Any:
        if isinstance(x, Tensor | numpy.ndarray | numpy.generic):
            return x.dtype, x.ndim
        if isinstance(x, int | float | complex):
            return type(x)
        return None if x is None else kind(as_tensor(x))

    return _tried_dtype(routine, length, *map(kind, args))


@functools.cache
def _tried_dtype(routine: Function, length: int, *kinds: Any) -> Any:
    def small(kind: Any) -> Any:
        if not isinstance(kind, tuple):
            return kind and kind(1)
        dtype, ndim = kind
        line = numpy.arange(length if ndim else 1).astype(dtype)
        return line.reshape((1,) * (ndim - 1) + (-1,)) if ndim else line[0]

    return numpy.asarray(routine(*map(small, kinds))).dtype


def along(x: Tensor, axis: int, routine: Function) -> Any:
    """`routine` of `x` with `axis` first. It is linear, and leaves the other axes last."""
    x = moveaxis(x, axis, 0)
    size, others = len(x), x.ndim - 1
    if size > LONGEST_LINE and has_gradient(x):
        raise NotImplementedError(
            f"this routine of SciPy's has a derivative for at most {LONGEST_LINE:,} samples along "
            f"an axis, got {size:,}; use .detach() if no gradient should flow"
        )
    # A routine may treat complex samples otherwise, as `signal.resample` does its window.
    dtype = numpy.result_type(x.dtype, float)
    matrix = functools.cache(lambda: routine(numpy.eye(size, dtype=dtype)).conj())

    def adjoint(grad: Array) -> Any:
        axes = list(range(grad.ndim - others))
        return numpy.tensordot(matrix(), grad, (axes, axes))

    return linear(x, routine, adjoint)


def in_place_of(x: Tensor, axis: int, routine: Function) -> Any:
    """`along`, for a routine that turns each line into another."""
    return moveaxis(along(x, axis, routine), 0, axis)


@functools.cache
def _parameters(routine: Function) -> tuple[dict[str, Any], list[str]]:
    """The defaults of a routine, and the names that it takes by position."""
    every = inspect.signature(routine).parameters.values()
    defaults = {each.name: each.default for each in every if each.kind is not each.VAR_KEYWORD}
    return defaults, [each.name for each in every if each.kind <= each.POSITIONAL_OR_KEYWORD]


def arguments_of(routine: Function, args: Any, options: Any) -> dict[str, Any]:
    """All the arguments of a call, by name."""
    defaults, positional = _parameters(routine)
    named = defaults | dict(zip(positional, args, strict=False)) | options
    is_plain = len(args) <= len(positional) and options.keys().isdisjoint(positional[: len(args)])
    is_whole = not any(each is inspect.Parameter.empty for each in named.values())
    if not (is_plain and is_whole and len(named) == len(defaults)):
        # It raises, unless the routine takes any keyword.
        inspect.signature(routine).bind(*args, **options)
    return named


def by_trial(routine: Function, /, *args: Any, **options: Any) -> Any:
    """The form of a routine that is linear in each line of its first argument along `axis`."""
    named = arguments_of(routine, args, options)
    x, axis = inexact(named.pop(next(iter(named)))), named.pop("axis")
    return in_place_of(x, axis, functools.partial(routine, axis=0, **constant(named)))


class Labels:
    """Numbers the elements of some tensors from 1. A routine that only moves elements, and fills
    with zeros, then says where each has gone."""

    def __init__(self) -> None:
        self.pieces: list[Tensor] = []
        self.starts = [1]

    def of(self, data: Any) -> Array:
        x = as_tensor(data)
        self.pieces.append(x.flatten())
        self.starts.append(self.starts[-1] + x.size)
        return numpy.arange(*self.starts[-2:], dtype=float).reshape(x.shape)

    def values(self, labels: Any) -> Any:
        labels = numpy.asarray(labels).astype(numpy.intp)
        pieces = self.pieces
        if labels.size < len(pieces):
            # A few elements must not cost as much as all the pieces.
            owners = sorted({bisect.bisect(self.starts, each) - 1 for each in labels.flat if each})
            known = [numpy.arange(*self.starts[owner : owner + 2]) for owner in owners]
            labels = numpy.searchsorted(numpy.concatenate([[0], *known]), labels)
            pieces = [pieces[owner] for owner in owners]
        zero = as_tensor(numpy.zeros(1, self.pieces[0].dtype))
        return numpy.concatenate([zero, *pieces])[labels]


def rearranged(routine: Function, *arrays: Any) -> Any:
    labels = Labels()
    return labels.values(routine(*map(labels.of, arrays)))


_computed = define(
    "computed(Tensor[] operands, Any routine) -> Tensor[]",
    lambda operands, routine: list(routine(*operands)),
)


def computed(routine: Function, *operands: Any) -> list[Tensor]:
    """The arrays that `routine` gives, as constants."""
    return list(_computed([cut(as_tensor(each)) for each in operands], routine))
