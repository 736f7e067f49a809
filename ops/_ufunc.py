"""Elementwise operators as NumPy's ufunc objects: `out=`, `where=`, `dtype=` and the methods."""

from __future__ import annotations

import functools
from typing import Any

import numpy

from dispatch import Operator, get_op
from dispatch.expression import NUMBERS
from dispatch.operators import ROLES, call_arranged
from dispatch.reduction import REDUCERS
from ops._convert import as_dtype, as_tensor, asarray, cast, convert, has_gradient, layout_like
from ops._library import define
from ops._tensor import FastCall, Tensor

UFUNCS: dict[str, Ufunc] = {}


def writable(name: str, out: Any, *sources: Any) -> Tensor:
    """The tensor to write through for `out`, which may be a NumPy array."""
    if isinstance(out, Tensor):
        return out
    if not isinstance(out, numpy.ndarray):
        raise TypeError(f"{name}: out must be a tensor or an array, got a {type(out).__name__}")
    if any(map(has_gradient, sources)):
        raise TypeError(
            f"{name}: writing to a NumPy array would lose the gradient; write to a tensor, "
            "or use .detach()"
        )
    return asarray(out, copy=False)


def deliver(name: str, result: Tensor, out: Any, casting: Any = "same_kind") -> Any:
    """`result`, or if there is an `out`, that with the result stored in it."""
    if out is None:
        return result
    target = writable(name, out, result)
    if target.shape != result.shape:
        raise ValueError(f"{name}: out has shape {target.shape}, the result {result.shape}")
    check_cast(name, result.dtype, target.dtype, casting)
    ROLES.copy(target, result)
    return out


def check_cast(name: str, source: numpy.dtype[Any], target: numpy.dtype[Any], casting: Any) -> None:
    if not numpy.can_cast(source, target, casting):
        raise TypeError(
            f"{name}: cannot cast from {source!r} to {target!r} with casting rule {casting!r}"
        )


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

    def _in_dtype(self, operands: list[Any], dtype: Any, casting: Any) -> list[Any]:
        wanted: tuple[Any, ...] = (dtype,) * self.nin
        if ufunc := self.original:
            given = [
                type(each) if type(each) in NUMBERS[1:] else as_tensor(each).dtype
                for each in operands
            ]
            fixed = (*[None] * self.nin, dtype)
            wanted = ufunc.resolve_dtypes((*given, None), signature=fixed, casting=casting)
        return [
            each
            if type(each) in NUMBERS[1:] and len(set(map(type, operands))) > 1
            else cast(as_tensor(each), to)
            for each, to in zip(operands, wanted, strict=False)
        ]

    def with_options(
        self,
        *args: Any,
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        casting: Any = "same_kind",
        order: str = "K",
        subok: bool = True,
        alpha: Any = None,
    ) -> Any:
        if where is True and dtype is alpha is None and casting == "same_kind":
            given = args if out is None else (*args, out)
            if len(given) == self.nargs and type(given[-1]) is Tensor:
                return call_arranged(self._into, given)
        name, operands = self.__name__, list(args[: self.nin])
        if not self.nin <= len(args) <= self.nargs - (out is not None):
            raise TypeError(
                f"{name}: takes {self.nin} operands and an optional out, got {len(args)}"
            )
        if len(args) > self.nin:
            out = args[-1]
        if isinstance(out, tuple):
            (out,) = out
        if out is Ellipsis:
            return asarray(self(*operands, where=where, dtype=dtype, casting=casting, order=order))
        if alpha is not None:
            if name not in ("add", "subtract"):
                raise TypeError(f"{name}: only add and subtract take alpha=")
            operands[1] = (
                operands[1] if type(operands[1]) in NUMBERS else as_tensor(operands[1])
            ) * alpha
        if dtype is not None:
            operands = self._in_dtype(operands, as_dtype(dtype), casting)
        if out is not None and where is True and casting == "same_kind":
            self._into(*operands, out=writable(name, out, *operands))
            return out
        result: Tensor = self(*operands)
        if out is None and where is True:
            return (
                result
                if order == "K" or not result.ndim
                else convert(result, layout_like(result, None, order))
            )
        mask = as_tensor(where, result)
        check_cast(name, mask.dtype, numpy.dtype(bool), "safe")
        choose = UFUNCS["where"]
        if out is None:
            return choose(mask, result, result.dtype.type(0))
        target = writable(name, out, result)
        check_cast(name, result.dtype, target.dtype, casting)
        return deliver(name, choose(mask, cast(result, target.dtype), target), out)

    def outer(self, a: Any, b: Any, /, **options: Any) -> Any:
        b = as_tensor(b)
        return self(as_tensor(a)[(..., *[None] * b.ndim)], b, **options)

    def at(self, a: Any, indices: Any, b: Any = None, /) -> None:
        from ops._indexing import update_at

        target = writable(f"{self.__name__}.at", a, b)
        if self.__name__ in UFUNCS:
            update_at(self.__name__, target, indices, b)
        else:
            self._in_numpy("at", target, indices, *[b][: self.nin - 1])

    def _in_numpy(self, method: str, *args: Any, **options: Any) -> Any:
        from ops._fallback import run_in_numpy

        if self.original is None:
            raise ValueError(f"{self.__name__}: has no {method} method")
        return run_in_numpy(getattr(self.original, method), args, options, method == "at")

    def _needs_folding(self, array: Any, dtype: Any) -> bool:
        """Whether a method has a gradient to keep, and so cannot run in NumPy."""
        is_plain = self.nin == 2 and dtype is None and self.op.derivative is not None
        return is_plain and has_gradient(array) and array.ndim > 0 and array.size > 0

    def reduce(
        self,
        array: Any,
        axis: Any = 0,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        **options: Any,
    ) -> Any:
        out = out[0] if isinstance(out, tuple) else out
        method = REDUCERS.get(self.__name__)
        if method in ("sum", "prod"):
            return getattr(as_tensor(array), method)(axis, dtype, out, keepdims, **options)
        if method and dtype is None and (method in ("max", "min") or "initial" not in options):
            return getattr(as_tensor(array), method)(axis, out, keepdims, **options)
        if self._needs_folding(array, dtype) and not options:
            from ops._folding import reduce

            return deliver("reduce", reduce(self, array, axis, keepdims), out, "unsafe")
        return self._in_numpy("reduce", array, axis, dtype, out=out, keepdims=keepdims, **options)

    def accumulate(self, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
        array, out = as_tensor(array), out[0] if isinstance(out, tuple) else out
        method = REDUCERS.get(self.__name__)
        if method in ("sum", "prod") and array.ndim and axis is not None:
            return getattr(array, f"cum{method}")(axis, dtype, out)
        if self._needs_folding(array, dtype):
            from ops._folding import accumulate

            return deliver("accumulate", accumulate(self, array, axis), out, "unsafe")
        return self._in_numpy("accumulate", array, axis, dtype, out=out)

    def reduceat(
        self, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None
    ) -> Any:
        out = out[0] if isinstance(out, tuple) else out
        if self._needs_folding(array, dtype) and len(indices):
            from ops._folding import reduce_at

            return deliver("reduceat", reduce_at(self, array, indices, axis), out, "unsafe")
        return self._in_numpy("reduceat", array, indices, axis, dtype, out=out)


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
