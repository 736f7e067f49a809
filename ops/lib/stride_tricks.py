"""`numpy.lib.stride_tricks` on tensors."""

from ops._views import as_strided, sliding_window_view

__all__ = ["as_strided", "sliding_window_view"]
