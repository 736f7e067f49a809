"""Whether two tensors have an element in common."""

from types import SimpleNamespace
from typing import Any

import numpy

from dispatch.layout import Region
from dispatch.tensor import Tensor, region_of

_ANY_ADDRESS = 1 << 20


def _stand_in(region: Region) -> Any:
    """An array with the region's addresses. It has no memory, and is never read."""
    view = region.view
    interface = {
        "version": 3,
        "data": (_ANY_ADDRESS + region.offset, True),
        "typestr": view.dtype.str,
        "shape": view.shape,
        "strides": view.strides,
    }
    return numpy.asarray(SimpleNamespace(__array_interface__=interface))


def root_of(tensor: Tensor) -> Tensor:
    while tensor.base is not None:
        tensor = tensor.base
    return tensor


def overlap(first: Tensor, second: Tensor) -> bool:
    if root_of(first) is not root_of(second):
        return False
    regions = region_of(first), region_of(second)
    # Views that strides cannot express have regions of their own, which say nothing.
    return regions[0].base != regions[1].base or numpy.shares_memory(*map(_stand_in, regions))
