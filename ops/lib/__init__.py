"""`numpy.lib`, with `scimath` and `stride_tricks` on tensors."""

from typing import Any

import numpy

from ops import emath as scimath
from ops._interop.fallback import counterpart
from ops.lib import stride_tricks

__all__ = ["scimath", "stride_tricks"]


def __getattr__(name: str) -> Any:
    return counterpart(numpy.lib, name, globals())


def __dir__() -> list[str]:
    return sorted({*__all__, *numpy.lib.__all__})
