"""Whether two tensors or arrays have memory in common, judged without reading either."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from dispatch.data.sharing import can_lend
from dispatch.tensor import region_of, value_of
from ops._core.base import Tensor


class _Footprint:
    """Where a tensor's elements lie, as an array that must never be read. Memory that is not shared
    with others gets a made-up address, which is the same for a base and its views."""

    def __init__(self, x: Tensor) -> None:
        self.base = x if x.base is None else x.base
        value = value_of(self.base)
        self.is_shared = value.is_shared
        start = (value.address if self.is_shared else 4096) + region_of(x).offset
        self.__array_interface__ = {
            "version": 3,
            "shape": x.shape,
            "strides": x.strides,
            "typestr": x.dtype.str,
            "data": (start, True),
        }


def _overlap(test: Callable[..., bool], a: Any, b: Any, max_work: int) -> bool:
    places = [_Footprint(each) if isinstance(each, Tensor) else each for each in (a, b)]
    private = [each.base for each in places if isinstance(each, _Footprint) and not each.is_shared]
    if private and (len(private) == 1 or private[0] is not private[1]):
        return False
    return test(*map(numpy.asarray, places), max_work)


def shares_memory(a: Any, b: Any, /, max_work: int = -1) -> bool:
    return _overlap(numpy.shares_memory, a, b, max_work)


def may_share_memory(a: Any, b: Any, /, max_work: Any = 0) -> bool:
    """A read-only copy counts: libraries ask this to learn if they may write to what they got."""
    x, array = (a, b) if isinstance(a, Tensor) else (b, a)
    is_pair = isinstance(x, Tensor) and isinstance(array, numpy.ndarray)
    if is_pair and not array.flags.writeable and not can_lend(x) and array.shape == x.shape:
        return True
    return _overlap(numpy.may_share_memory, a, b, max_work)
