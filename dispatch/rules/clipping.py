"""The expressions of `clip`, which its operators and compiled loops share.

Zeros of two signs tie. NumPy keeps a real value between constant bounds, which is the swapped form,
and otherwise gives the bound. Of two that tie, `maximum` gives the first if they are complex. If
they are real it gives the second on x86, while ARM puts -0.0 below 0.0, so ties need a test there.
"""

import numpy

_ZEROS_ARE_ORDERED = bool(numpy.signbit(numpy.minimum(-0.0, 0.0)))

CLIPS = {
    "clip_below": "maximum(x, low)",
    "clip_above": "minimum(x, high)",
    "clip_between": "minimum(maximum(x, low), high)",
    "clip_between_swapped": "minimum(high, maximum(low, x))",
}
if _ZEROS_ARE_ORDERED:
    _RAISED = "where(x == low, low, maximum(x, low))"
    _KEPT = "where(x == low, x, maximum(x, low))"
    CLIPS["clip_between"] = f"where({_RAISED} == high, high, minimum({_RAISED}, high))"
    CLIPS["clip_between_swapped"] = f"where({_KEPT} == high, {_KEPT}, minimum({_KEPT}, high))"


def form_between(dtype: numpy.dtype, has_constant_bounds: bool) -> str:
    """The name of the form that clips values of a dtype between two bounds."""
    if dtype.kind == "c":
        is_swapped = not _ZEROS_ARE_ORDERED
    elif dtype.char == "e":
        # NumPy's `clip` always keeps a float16, and its `maximum` gives the first of two.
        is_swapped = _ZEROS_ARE_ORDERED
    else:
        is_swapped = dtype.kind == "f" and has_constant_bounds
    return "clip_between_swapped" if is_swapped else "clip_between"
