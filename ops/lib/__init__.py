"""`numpy.lib`, with `stride_tricks` on tensors."""

from typing import Any

import numpy

from ops._interop.fallback import counterpart
from ops.lib import stride_tricks

__all__ = ["stride_tricks"]


def __getattr__(name: str) -> Any:
    return counterpart(numpy.lib, name, globals())
