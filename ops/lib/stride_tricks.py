"""`numpy.lib.stride_tricks` on tensors."""

import numpy

from ops._core.public import publish
from ops._primitives.views import as_strided, sliding_window_view

__all__ = ["as_strided", "sliding_window_view"]

publish(globals(), __all__, numpy.lib.stride_tricks)
