"""`x[mask]` under `vmap`, where each sample's mask selects another number of elements.

It has no one shape, so it is no tensor. It serves for `y[mask] = f(x[mask])` with an elementwise
`f`, which is computed for every element and stored where the mask says.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy
from numpy.lib.mixins import NDArrayOperatorsMixin

from dispatch.kernels.errstate import is_strict
from dispatch.kernels.transforming import is_batched, level_of, plain_tensor
from dispatch.levels import BatchError
from dispatch.tensor import Tensor, read, snapshot
from dispatch.tools.callers import users_line

Index = tuple[Any, ...]

# The elementwise functions that are no ufuncs.
_ELEMENTWISE = frozenset(
    {"around", "astype", "clip", "imag", "nan_to_num", "real", "round", "sinc", "where"}
)


def batched_mask(index: Index) -> Any:
    """The mask that is one sample of a batch, if the index has no other array."""
    arrays: list[Any] = [entry for entry in index if isinstance(entry, Tensor)]
    is_mask = len(arrays) == 1 and arrays[0].dtype == bool and arrays[0].size
    return arrays[0] if is_mask and arrays[0].ndim and is_batched(arrays[0]) else None


def is_ragged(mask: Any) -> bool:
    counts = read(plain_tensor(mask.sum()))
    return bool(counts.size and counts.min() != counts.max())


def _filled(index: Index, value: bool) -> Index:
    return tuple([numpy.full(x.shape, value) if isinstance(x, Tensor) else x for x in index])


class Selection(NDArrayOperatorsMixin):
    """`every` is what a mask that was all true would give. `mask` broadcasts against that, and has
    the axis that differs first."""

    __slots__ = ("every", "mask")
    __array_priority__ = 100.0

    def __init__(self, every: Any, mask: Any) -> None:
        self.every, self.mask = every, mask

    @classmethod
    def of(cls, x: Any, index: Index) -> Selection:
        every = x[_filled(index, True)]
        pairs = enumerate(zip(every.shape, x[_filled(index, False)].shape, strict=True))
        after = next(every.ndim - 1 - axis for axis, (whole, none) in pairs if whole != none)
        return cls(every, snapshot(batched_mask(index).reshape(-1, *[1] * after)))

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        error = BatchError(
            f"vmap: a mask selects another shape for each sample, at {users_line()}. Such a "
            "selection can only go through elementwise operators, and be assigned through the same "
            "mask. Choose with ops.where, or reduce with where="
        )
        error.level = level_of(self.mask)
        raise error

    __array__ = __bool__ = __getitem__ = __len__ = __setitem__ = refuse

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "ndim"):
            return getattr(self.every, name)
        if name in ("real", "imag"):
            return Selection(getattr(self.every, name), self.mask)
        if name in ("astype", "clip", "round"):
            return partial(self._method, getattr(type(self.every), name))
        is_method = not name.startswith("_") and callable(getattr(numpy.ndarray, name, None))
        if is_method or name in ("shape", "size", "T"):
            self.refuse()
        raise AttributeError(name)

    def _method(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Selection:
        return self.through(function, (self, *args), options)

    def __repr__(self) -> str:
        return f"<a selection of {self.every.dtype} that differs from sample to sample>"

    def fits(self, operand: Any) -> bool:
        if isinstance(operand, Selection):
            ours, theirs = self.mask, operand.mask
            return ours is theirs or (
                ours.shape == theirs.shape and not read(plain_tensor((ours != theirs).any())).any()
            )
        shape = numpy.shape(operand)
        return len(shape) < self.mask.ndim or shape[-self.mask.ndim] == 1

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        targets = options.get("out", ())
        is_plain = method == "__call__" and not ufunc.signature and "where" not in options
        if not (is_plain and all(isinstance(each, Selection) for each in targets)) or not all(
            map(self.fits, (*operands, *targets))
        ):
            self.refuse()
        if targets:
            options["out"] = tuple(map(_every, targets))
        may_raise = ufunc.__name__ == "power" or is_strict()
        found = ufunc(*map(_harmless if may_raise else _every, operands), **options)
        results = targets or [
            Selection(x, self.mask) for x in (found if ufunc.nout > 1 else [found])
        ]
        return tuple(results) if ufunc.nout > 1 else results[0]

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Selection:
        return self.through(function, args, options)

    def through(self, function: Any, args: Any, options: dict[str, Any]) -> Selection:
        """The result of a function that is no ufunc, for arguments of which this is one."""
        operands = [x for x in (*args, *options.values()) if not isinstance(x, type | numpy.dtype)]
        is_elementwise = function.__name__ in _ELEMENTWISE and "out" not in options
        is_search = function.__name__ == "where" and len(args) == 1
        if is_search or not (is_elementwise and all(map(self.fits, operands))):
            self.refuse()
        named = {name: _every(each) for name, each in options.items()}
        return Selection(function(*map(_every, args), **named), self.mask)

    def assign(self, x: Any, index: Index, value: Any) -> None:
        """`x[index] = value`, for the selection of that and a value that fits it."""
        new = self.every.copy()
        new[...] = _every(value)
        x[_filled(index, True)] = numpy.where(self.mask, new, self.every)


def _every(operand: Any) -> Any:
    return operand.every if isinstance(operand, Selection) else operand


def _harmless(operand: Any) -> Any:
    """With ones for what was not selected, which must cause no error."""
    if not isinstance(operand, Selection):
        return operand
    return numpy.where(operand.mask, operand.every, operand.dtype.type(1))
