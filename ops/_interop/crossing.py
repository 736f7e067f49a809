"""The arguments of one call on their way to NumPy, and its results on their way back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy

from dispatch import Layout, Region
from dispatch.data.scalars import boxed
from dispatch.data.sharing import can_lend
from dispatch.tensor import is_readonly, is_scalar, make_view, read
from dispatch.tools.trees import mapped
from ops._core.base import Tensor
from ops._core.convert import asarray, has_gradient
from ops._core.door import is_foreign
from ops._core.lending import Lender

Array = numpy.ndarray[Any, Any]


def peek(x: Tensor) -> Any:
    """The values as NumPy's scalar or read-only array. It takes no notice of a gradient."""
    return read(x)[()] if is_scalar(x) else read(x)


def values_of(tree: Any) -> Any:
    """Nested arguments, with a `peek` at each tensor."""
    return mapped(lambda item: peek(item) if isinstance(item, Tensor) else item, tree)


class Archive(Mapping[str, Any]):
    """An .npz file, whose arrays are read as tensors if they can be."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._file, name)

    def __getitem__(self, name: str) -> Any:
        return Crossing().lift(self._file[name])

    def __contains__(self, name: object) -> bool:
        return name in self._file

    def __iter__(self) -> Iterator[str]:
        return iter(self._file)

    def __len__(self) -> int:
        return len(self._file)

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return repr(self._file)


def archived(result: Any) -> Any:
    return Archive(result) if type(result).__name__ == "NpzFile" else result


class Crossing(Lender):
    """A tensor lends NumPy its memory where it can, so writes and views are simply NumPy's. Any
    other gives a copy: writes to that are carried back, and views of it become views again."""

    def __init__(self) -> None:
        self.device: str | None = None
        # The tensors whose gradient a result could have carried.
        self.differentiable: list[Tensor] = []
        self.tensors: list[Tensor] = []
        self._copies: list[tuple[Array, Tensor]] = []

    def lower(self, item: Any, is_written: bool = False) -> Any:
        if not isinstance(item, Tensor):
            return self.lent(item)
        if self.device not in (None, item.device):
            raise ValueError(
                f"operands are on different devices ({self.device} and {item.device}); "
                "use .to_device()"
            )
        self.device = item.device
        self.tensors.append(item)
        if has_gradient(item):
            self.differentiable.append(item)
        if is_scalar(item):
            return peek(item)
        if item.device == "cpu" and can_lend(item):
            return self.lent(item)
        array = read(item)
        is_written = is_written and not is_readonly(item)
        if is_written or not (array.strides == item.strides or array.flags.forc):
            array = array.copy("K")
            array.flags.writeable = is_written
        self._copies.append((array, item))
        self.given[id(array)] = array, item
        return array

    def lower_written(self, item: Any) -> Any:
        return self.lower(item, True)

    def write_back(self) -> None:
        for array, target in self._copies:
            if array.flags.writeable:
                target[...] = asarray(array, device=target.device)

    def view_of_copy(self, item: Any) -> Tensor | None:
        """If a result is a view of a copy, the same view of that copy's tensor."""
        if type(item) is not numpy.ndarray or is_foreign(item):
            return None
        for array, x in self._copies:
            if item is array:
                return x
            if item.flags.owndata or not numpy.may_share_memory(item, array):
                continue
            whole, part = (Layout(each.shape, each.dtype, each.strides) for each in (array, item))
            offset = item.ctypes.data - array.ctypes.data
            if whole.strides == x.strides:
                return make_view(x, part, offset)
            # Where strides cannot say it, NumPy would have made a copy too.
            if moved := Region(whole, part, offset).translate(x.strides):
                return make_view(x, Layout(item.shape, item.dtype, moved[1]), moved[0])
        return None

    def lift(self, item: Any) -> Any:
        if id(item) in self.given:
            return self.given[id(item)][1]
        if (scalar := boxed(item)) is not None:
            return scalar if self.device in (None, "cpu") else asarray(item, device=self.device)[()]
        if type(item) is not numpy.ndarray or is_foreign(item):
            return archived(item)
        if (view := self.view_of_copy(item)) is not None:
            return view
        is_kept = any(numpy.may_share_memory(item, array) for array, _ in self._copies)
        return asarray(item, device=self.device, copy=is_kept or None)
