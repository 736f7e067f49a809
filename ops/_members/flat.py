"""`x.flat`, NumPy's flat iterator."""

from __future__ import annotations

import abc
import operator
from collections.abc import Callable
from typing import Any

import numpy

from dispatch.kernels.transforming import is_batched
from dispatch.tensor import freeze, is_readonly
from ops._core.base import Tensor
from ops._core.convert import ARRAYS, as_tensor, asarray, copy
from ops._core.public import returning_numbers
from ops._members.cursor import Cursor
from ops._numpy.selection import cycled, flatnonzero, unravelled
from ops._primitives.creation import arange
from ops._primitives.indexing import assignable, stored
from ops._primitives.views import ravel, reshape

_INVALID = "flat: takes an integer, a slice, an ellipsis, or an array of integers or booleans"


def _comparison(test: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: test(
        ravel(self.base), ravel(other.base) if type(other) is flatiter else other
    )


class flatiter(Cursor, metaclass=abc.ABCMeta):
    """A tensor's elements in C order, to iterate over, compare, read and write."""

    __slots__ = ()
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def _entry(self, key: Any) -> int | slice | Tensor:
        """A key as a place, a slice or a tensor of places."""
        base = self.base
        if isinstance(key, tuple):
            if len(key) > 1:
                raise IndexError(f"flat: has one dimension, but {len(key)} were indexed")
            key = key[0] if key else ...
        if key is Ellipsis or isinstance(key, slice):
            return slice(None) if key is Ellipsis else key
        if key is None:
            raise IndexError(_INVALID)
        if type(key) is not int:
            is_array, key = isinstance(key, ARRAYS), as_tensor(key, base)
            if key.dtype.kind == "b" and is_array:
                if key.shape != (base.size,):
                    raise IndexError(f"flat: a mask needs shape {(base.size,)}, got {key.shape}")
                return flatnonzero(key)
            if key.dtype.kind not in "iu" and (is_array or key.size):
                raise IndexError(_INVALID)
            if key.ndim or is_batched(key):
                return asarray(key, numpy.intp, device=base.device)
            key = operator.index(key)
        if not -base.size <= key < base.size:
            raise IndexError(f"flat: index {key} is out of bounds for size {base.size}")
        return key

    def _located(self, entry: int | slice | Tensor) -> tuple[Tensor, Any]:
        """A view of the base, and the key that picks these elements from it."""
        base = self.base
        if type(entry) is int:
            return base, unravelled(entry, base.shape)
        if base.layout.contiguous or base.ndim == 1:
            return reshape(base, -1), entry
        if isinstance(entry, slice):
            entry = arange(*entry.indices(base.size), device=base.device)
        base = base.squeeze()
        return base, unravelled(entry, base.shape)

    @returning_numbers
    def _read(self, key: Any) -> Any:
        entry = self._entry(key)
        if isinstance(entry, slice) and 2 * len(range(len(self))[entry]) > len(self):
            # Copying everything is cheaper than finding so many places.
            return copy(ravel(self.base)[entry], "C")
        view, key = self._located(entry)
        picked = view[key]
        is_fresh = not picked.ndim or (picked.base is None and picked.layout.contiguous)
        return picked if is_fresh else copy(picked, "C")

    def _write(self, key: Any, values: Any) -> None:
        base = self.base
        if is_readonly(base):
            raise ValueError("flat: the tensor is read-only; write to a .copy()")
        if type(key) is tuple and not key:
            raise IndexError("flat: cannot assign to an empty tuple of indices; use [...]")
        entry = self._entry(key)
        if type(values) is flatiter:
            values = values.base
        if isinstance(entry, int):
            try:
                values = stored(base, values, True)
            except (TypeError, OverflowError) as error:
                raise ValueError(f"flat: cannot set one element: {error}") from error
            base[unravelled(entry, base.shape)] = values
            return
        values = assignable(base, values)
        if not values.size:
            return
        shape = entry.shape if isinstance(entry, Tensor) else (len(range(base.size)[entry]),)
        if isinstance(entry, slice) and entry == slice(None):
            view, key, shape = base, ..., base.shape
        else:
            view, key = self._located(entry)
        view[key] = cycled(values, shape)

    def copy(self) -> Tensor:
        return copy(ravel(self.base))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        flat = ravel(self.base)
        # A write to a copy would be lost.
        return numpy.array(flat if self.base.layout.contiguous else freeze(flat), dtype, copy=copy)


flatiter.register(numpy.flatiter)
