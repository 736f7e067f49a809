"""Elementwise operators as NumPy's ufunc objects: `out=`, `where=`, `dtype=` and the methods."""

from __future__ import annotations

import functools
from typing import Any

import numpy

from dispatch import Operator, get_op
from dispatch.autograd import no_grad
from dispatch.autograd.escapes import lost_gradient
from dispatch.data.dtypes import code_of
from dispatch.kernels.writes import UFuncTypeError
from dispatch.operators import ROLES, call_arranged
from dispatch.rules.expression import NUMBERS, broadcast_shape
from dispatch.rules.pointwise import result_layout
from dispatch.rules.reduction import REDUCERS
from dispatch.tensor import is_scalar
from ops._core import above
from ops._core.base import Tensor
from ops._core.convert import (
    ARRAYS,
    as_dtype,
    as_tensor,
    asarray,
    cast,
    convert,
    has_gradient,
    is_fortran,
    layout_like,
    unboxed,
)
from ops._core.library import define
from ops._core.quick import FastCall
from ops._interop.fallback import run_in_numpy

UFUNCS: dict[str, Ufunc] = {}


def writable(name: str, out: Any, *sources: Any) -> Tensor:
    """The tensor to write through for `out`, which may be a NumPy array."""
    if isinstance(out, Tensor):
        return out
    if isinstance(out, numpy.number | numpy.bool):
        # The write itself refuses, after the checks that NumPy makes first.
        return as_tensor(out)
    if not isinstance(out, numpy.ndarray):
        raise TypeError(f"{name}: out must be a tensor or an array, got a {type(out).__name__}")
    if any(map(has_gradient, sources)):
        raise lost_gradient(
            f"{name}: writing to a NumPy array would lose the gradient; write to a tensor, as from "
            "ops.array(x)"
        )
    return asarray(out, copy=False)


def deliver(name: str, result: Tensor, out: Any, casting: Any = "same_kind") -> Any:
    """`result`, or if there is an `out`, that with the result stored in it."""
    if out is None:
        return result
    target = writable(name, out, result)
    if target.shape != result.shape:
        raise ValueError(f"{name}: out has shape {target.shape}, the result {result.shape}")
    check_output(name, result.dtype, target.dtype, casting)
    ROLES.copy(target, result)
    return out


def check_cast(
    name: str,
    source: numpy.dtype[Any],
    target: numpy.dtype[Any],
    casting: Any,
    error: type[TypeError] = TypeError,
) -> None:
    if not numpy.can_cast(source, target, casting):
        raise error(
            f"{name}: cannot cast from {source!r} to {target!r} with casting rule {casting!r}"
        )


def check_output(
    name: str, source: numpy.dtype[Any], target: numpy.dtype[Any], casting: Any
) -> None:
    """For the cast of a result, which a ufunc refuses with an exception of its own."""
    check_cast(name, source, target, casting, UFuncTypeError)


def single(name: str, out: Any) -> Any:
    """A ufunc's `out`, which may come in a tuple."""
    if not isinstance(out, tuple):
        return out
    if len(out) != 1:
        raise ValueError(f"{name}: the out tuple must have one entry, got {len(out)}")
    return out[0]


def as_mask(name: str, where: Any, like: Tensor | None) -> Tensor:
    """A `where=` argument. An array must be boolean already."""
    if not isinstance(where, ARRAYS) or (isinstance(where, Tensor) and is_scalar(where)):
        return asarray(where, bool, device=None if like is None else like.device)
    check_cast(name, where.dtype, numpy.dtype(bool), "safe")
    return as_tensor(where)


def cast_operand(x: Tensor, dtype: Any) -> Tensor:
    """Like `cast`, but in the order that a ufunc sees: a copy puts broadcast axes innermost."""
    if x.dtype == dtype or x.layout.dense:
        return cast(x, dtype)
    return convert(x, result_layout((x,), code_of(dtype)))


def laid_out_like(result: Tensor, x: Tensor) -> Tensor:
    """`result` in the dtype and memory order of a copy of `x`."""
    layout = layout_like(x)
    return result if result.layout == layout else convert(result, layout)


def with_value(tracked: Tensor, value: Tensor) -> Tensor:
    """`value`, with the gradient of `tracked`: the same up to rounding, but found another way."""
    result: Tensor = convert(tracked, value.layout.compact())
    with no_grad():
        ROLES.copy(result, value)
    return unboxed(result) if is_scalar(value) else result


def _as_order(name: str, order: Any) -> str:
    if not isinstance(order, str | None):
        raise TypeError(f"{name}: order must be a string, got {order!r}")
    letter = "K" if order is None else order.upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f"{name}: order must be one of 'C', 'F', 'A' or 'K', got {order!r}")
    return letter


def _in_order(result: Tensor, order: str, operands: list[Any]) -> Tensor:
    if order == "K" or result.ndim < 2:
        return result
    if order == "A":
        arrays = [as_tensor(each) for each in operands if type(each) not in NUMBERS]
        order = "F" if all(map(is_fortran, arrays)) else "C"
    return convert(result, layout_like(result, None, order))


def _loop_dtypes(ufunc: numpy.ufunc, signature: Any, casting: Any, *given: Any) -> tuple[Any, ...]:
    """Those of NumPy's loop for operands of the `given` dtypes and Python types."""
    chosen: dict[str, Any] = {} if signature is None else {"signature": signature}
    # A trial call judges the casts: `resolve_dtypes` crashes on "equiv" with a number.
    trial = [x(1) if type(x) is type else numpy.empty(0, x) for x in given]
    with numpy.errstate(all="ignore"):
        ufunc(*trial, casting=casting, **chosen)
    return ufunc.resolve_dtypes((*given, None), casting="unsafe", **chosen)


# It is typed, as a dtype equals the Python type that it stands for.
_known_loop_dtypes = functools.lru_cache(1024, typed=True)(_loop_dtypes)


class Ufunc(FastCall):
    """One elementwise operator, called as NumPy's ufunc of the same name is."""

    nout = 1
    signature = None

    def __init__(self, op: Operator, original: numpy.ufunc | None = None) -> None:
        self.op = op
        self.__name__ = op.schema.name
        self.nin = len(op.schema.arguments)
        self.nargs = self.nin + 1
        found = original or vars(numpy).get(self.__name__)
        self.original = found if isinstance(found, numpy.ufunc) else None
        self.identity = self.original.identity if self.original else None
        if original is None:
            UFUNCS[self.__name__] = self

    @functools.cached_property
    def _into(self) -> Operator:
        return get_op(f"{self.op.name}.out")

    def __getattr__(self, name: str) -> Any:
        if name not in ("ntypes", "resolve_dtypes", "types"):
            raise AttributeError(f"a ufunc has no attribute {name!r}")
        return getattr(self.original, name)

    def __repr__(self) -> str:
        return f"<ops.{self.__name__}>"

    def __reduce__(self) -> str:
        return self.__name__

    __module__ = "ops"

    def _for_loop(self, operands: list[Any], dtype: Any, signature: Any, casting: Any) -> list[Any]:
        """The operands in the dtypes of the loop that NumPy chooses for these options."""
        if dtype is not None and signature is not None:
            raise TypeError(f"{self.__name__}: takes dtype= or signature=, not both")
        like = next((each for each in operands if isinstance(each, Tensor)), None)
        operands = [x if type(x) in NUMBERS[1:] else as_tensor(x, like) for x in operands]
        if dtype is not None:
            # A class such as `numpy.dtypes.Float32DType` serves too.
            dtype = as_dtype(dtype.type if isinstance(dtype, type(numpy.dtype)) else dtype)
        if self.original is not None:
            fixed = signature if dtype is None else (*[None] * self.nin, dtype)
            given = [getattr(each, "dtype", type(each)) for each in operands]
            is_hashable = signature is None and type(casting) is str
            find: Any = _known_loop_dtypes if is_hashable else _loop_dtypes
            wanted = find(self.original, fixed, casting, *given)
        elif signature is not None:
            raise TypeError(f"{self.__name__}: has no loops for signature= to name; use dtype=")
        else:
            wanted = (dtype,) * self.nin
        if dtype is signature is None:
            return operands
        pairs = list(zip(operands, wanted, strict=False))
        strong = [to for each, to in pairs if isinstance(each, Tensor)]

        def converted(x: Any, to: numpy.dtype[Any]) -> Any:
            if isinstance(x, Tensor):
                return cast_operand(x, to)
            is_absorbed = to in strong and numpy.result_type(to, x) == to
            return (
                x if is_absorbed else asarray(x, to, device=None if like is None else like.device)
            )

        return [converted(each, to) for each, to in pairs]

    def selected(self, operands: list[Any], mask: Tensor) -> list[Any]:
        """The operands to compute on, given that only the results under `mask` are kept."""
        return operands

    def with_options(
        self,
        *args: Any,
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        casting: Any = "same_kind",
        order: Any = "K",
        subok: bool = True,
        signature: Any = None,
        alpha: Any = None,
    ) -> Any:
        is_usual = dtype is signature is None and casting == "same_kind"
        if is_usual and where is True and alpha is None and order == "K":
            given = args if out is None else (*args, out)
            if len(given) == self.nargs and isinstance(given[-1], Tensor):
                return call_arranged(self._into, given)
        name, operands = self.__name__, list(args[: self.nin])
        if not self.nin <= len(args) <= self.nargs - (out is not None):
            raise TypeError(
                f"{name}: takes {self.nin} operands and an optional out, got {len(args)}"
            )
        out = args[-1] if len(args) > self.nin else single(name, out)
        order = order if order == "K" else _as_order(name, order)
        if alpha is not None:
            if name not in ("add", "subtract"):
                raise TypeError(f"{name}: only add and subtract take alpha=")
            operands[1] = (
                operands[1] if type(operands[1]) in NUMBERS else as_tensor(operands[1])
            ) * alpha
        given_operands = operands
        if not is_usual:
            operands = self._for_loop(operands, dtype, signature, casting)
        mask = None
        if where is not True:
            mask = as_mask(name, where, next((x for x in operands if isinstance(x, Tensor)), None))
            operands = self.selected(operands, mask)
        if out is None or out is Ellipsis:
            result: Tensor = self(*operands)
            if mask is not None:
                result = unboxed(UFUNCS["where"](mask, result, result.dtype.type(0)))
            result = _in_order(result, order, given_operands)
            return result if out is None else asarray(result)
        target = writable(name, out, *operands)
        if mask is None and casting == "same_kind":
            self._into(*operands, out=target)
            return out
        result = self(*operands)
        check_output(name, result.dtype, target.dtype, casting)
        if mask is not None:
            result = UFUNCS["where"](mask, cast(result, target.dtype), target)
        if broadcast_shape(result.shape, target.shape) != target.shape:
            raise ValueError(f"{name}: out has shape {target.shape}, the result {result.shape}")
        ROLES.copy(target, result)
        return out

    def outer(self, a: Any, b: Any, /, **options: Any) -> Any:
        if self.nin != 2:
            raise ValueError(f"{self.__name__}: outer is only for functions of two operands")
        like = a if isinstance(a, Tensor) else b if isinstance(b, Tensor) else None
        a, b = as_tensor(a, like), as_tensor(b, like)
        return self(a[(..., *[None] * b.ndim)], b, **options)

    def at(self, a: Any, indices: Any, b: Any = None, /) -> None:
        target = writable(f"{self.__name__}.at", a, b)
        if self.__name__ in UFUNCS:
            above.indexing.update_at(self.__name__, target, indices, b)
        else:
            self.in_numpy("at", target, indices, *[b][: self.nin - 1])

    def in_numpy(self, method: str, *args: Any, **options: Any) -> Any:
        if self.original is None:
            raise ValueError(f"{self.__name__}: has no {method} method")
        return run_in_numpy(getattr(self.original, method), args, options, method == "at")

    @functools.cached_property
    def skips_elements(self) -> bool:
        """With AVX-512, NumPy's `power` and `arctan2` reduce only the first and last elements."""
        if self.original is None or "dd->d" not in self.original.types:
            return False
        sample = numpy.array([2.0, 3, 2])
        with numpy.errstate(all="ignore"):
            return bool(self.original.reduce(sample) != self.original.accumulate(sample)[-1])

    def _is_unsound(self, method: str, array: Any, dtype: Any) -> bool:
        is_plain = isinstance(array, Tensor) or type(array) in (numpy.ndarray, list, tuple)
        if method == "accumulate" or not (is_plain and self.skips_elements):
            return False
        own = array.dtype if isinstance(array, Tensor) else numpy.asarray(array).dtype
        return (own if dtype is None else numpy.dtype(dtype)).char in "efd"

    def _method(self, method: str, array: Any, *args: Any, out: Any, **options: Any) -> Any:
        """A method that NumPy runs, unless it has a gradient to keep or NumPy gets it wrong."""
        sources = (array, options.get("initial"))
        is_folded = self.nin == 2 and self.op.derivative is not None and self.original is not None
        is_needed = any(map(has_gradient, sources)) or self._is_unsound(
            method, array, options["dtype"]
        )
        if not (is_folded and is_needed):
            return self.in_numpy(method, array, *args, out=out, **options)
        array, dtype = as_tensor(array), options.pop("dtype")
        if dtype is None and out is not None:
            dtype = numpy.result_type(array.dtype, writable(method, out).dtype)
        array = array if dtype is None else cast_operand(array, as_dtype(dtype))
        result = above.folding.with_gradient(self, method, array, args, options)
        return deliver(method, result, out, "unsafe")

    def reduce(
        self,
        array: Any,
        axis: Any = 0,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        *args: Any,
        **options: Any,
    ) -> Any:
        options |= dict(zip(("initial", "where")[: len(args)], args, strict=True))
        if (out := single("reduce", out)) is Ellipsis:
            return asarray(self.reduce(array, axis, dtype, None, keepdims, **options))
        method = REDUCERS.get(self.__name__)
        # NumPy takes `initial=None` to mean the first element.
        if options.get("initial", 0) is not None and method in ("sum", "prod"):
            return getattr(as_tensor(array), method)(axis, dtype, out, keepdims, **options)
        if dtype is None and (
            method in ("max", "min") or (method in ("all", "any") and "initial" not in options)
        ):
            return getattr(as_tensor(array), method)(axis, out, keepdims, **options)
        options |= {"dtype": dtype, "keepdims": keepdims}
        return self._method("reduce", array, axis, out=out, **options)

    def accumulate(self, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
        array, out = as_tensor(array), single("accumulate", out)
        out = None if out is Ellipsis else out
        method = REDUCERS.get(self.__name__)
        if method in ("sum", "prod") and array.ndim and type(axis) is int:
            return getattr(array, f"cum{method}")(axis, dtype, out)
        return self._method("accumulate", array, axis, dtype=dtype, out=out)

    def reduceat(
        self, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
    ) -> Any:
        out = single("reduceat", out)
        out = None if out is Ellipsis else out
        return self._method("reduceat", array, indices, axis, dtype=dtype, out=out)


def ufunc(
    name: str, derivative: Any = None, expression: str | None = None, operands: str = ""
) -> Ufunc:
    """Define an elementwise operator: by default, NumPy's ufunc of that name on `x` or `x, y`."""
    operands = operands or "x, y"[: 3 * getattr(getattr(numpy, name, None), "nin", 1) - 2]
    arguments = ", ".join(f"Tensor {each}" for each in operands.split(", "))
    schema = f"{name}({arguments}) -> Tensor"
    return Ufunc(
        define(schema, expression=expression or f"{name}({operands})", derivative=derivative)
    )
