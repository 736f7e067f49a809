"""Whether tensors have elements in common."""

from collections.abc import Sequence
from itertools import combinations
from types import SimpleNamespace
from typing import Any

import numpy

from dispatch.tensor import Tensor, base_view_of, link_of, region_of, value_of

_ANY_ADDRESS = 1 << 20


def root_of(tensor: Tensor) -> Tensor:
    while tensor.base is not None:
        tensor = tensor.base
    return tensor


def anchor_of(tensor: Tensor) -> Tensor:
    """The strided part of the root that a write to the tensor may change."""
    while (link := link_of(base_view_of(tensor))) is not None:
        tensor = link.source
    return tensor


def _is_shared(root: Tensor) -> bool:
    return value_of(root).is_shared


def home_of(tensor: Tensor) -> int:
    """A number that is the same for any two tensors that might overlap."""
    root = root_of(tensor)
    return 0 if _is_shared(root) else id(root)


def _stand_in(tensor: Tensor, is_absolute: bool) -> Any:
    """An array with the tensor's addresses. It has no memory, and is never read."""
    start = value_of(base_view_of(tensor)).address if is_absolute else _ANY_ADDRESS
    interface = {
        "version": 3,
        "data": (start + region_of(tensor).offset, True),
        "typestr": tensor.dtype.str,
        "shape": tensor.shape,
        "strides": tensor.strides,
    }
    return numpy.asarray(SimpleNamespace(__array_interface__=interface))


def overlap(first: Tensor, second: Tensor) -> bool:
    """Whether a write to one could change the other."""
    if not (first.size and second.size) or home_of(first) != home_of(second):
        return False
    if base_view_of(first) is not base_view_of(second):
        first, second = anchor_of(first), anchor_of(second)
    is_absolute = base_view_of(first) is not base_view_of(second)
    return numpy.shares_memory(_stand_in(first, is_absolute), _stand_in(second, is_absolute))


def check_apart(targets: Sequence[Tensor], in_place: bool) -> None:
    """Refuse targets of one call that overlap, unless it writes their very memory `in_place`."""
    homes: dict[int, list[Tensor]] = {}
    for target in targets:
        homes.setdefault(home_of(target), []).append(target)
    for first, second in (pair for group in homes.values() for pair in combinations(group, 2)):
        is_strided = anchor_of(first) is first and anchor_of(second) is second
        is_same_memory = is_strided or base_view_of(first) is base_view_of(second)
        if not (in_place and is_same_memory) and overlap(first, second):
            way_out = ", or use functionalize.disabled()" * is_same_memory
            raise ValueError(
                "two arguments that it writes overlap, and it runs on copies, so one write would "
                f"be lost; copy one{way_out}"
            )
