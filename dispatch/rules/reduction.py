"""The rules that all reductions share: `f(Tensor x, int[] axes, bool keepdims, dtype dtype)`."""

from collections.abc import Callable
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from dispatch.layout import Layout

# Each ufunc that can be a `reduction=`, and the array function that reduces with it.
REDUCERS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "all",
    "logical_or": "any",
}
_WITHOUT_IDENTITY = ("maximum", "minimum")


def reduction_kernel(name: str, namespace: Any) -> Callable[..., Any]:
    """Another device's namespace gives each of the `REDUCERS` a `dtype`, as `sum` has."""
    if namespace.__name__ == "numpy":
        reduce = getattr(namespace, name).reduce
        return lambda x, axes, keepdims, dtype: reduce(x, axes, dtype, None, keepdims)
    function = getattr(namespace, REDUCERS[name])
    return lambda x, axes, keepdims, dtype: function(x, axes, dtype, keepdims)


def reduced_layout(
    name: str, layout: Layout, axes: tuple[int, ...], keepdims: bool, dtype: Any
) -> Layout:
    shape = layout.shape
    axes = normalize_axis_tuple(axes, len(shape))
    if name in _WITHOUT_IDENTITY and not all(shape[axis] for axis in axes):
        raise ValueError(f"zero-size array to reduction operation {name} which has no identity")
    if keepdims:
        dims = [1 if axis in axes else size for axis, size in enumerate(shape)]
        return Layout(dims, dtype, order=layout.order)
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    order = [kept.index(axis) for axis in layout.order if axis not in axes]
    return Layout([shape[axis] for axis in kept], dtype, order=order)


def reduction_meta(name: str, x: Any, axes: tuple[int, ...], keepdims: bool, dtype: Any) -> Any:
    layout = reduced_layout(name, x.layout, axes, keepdims, dtype)
    return layout if layout.ndim else (None, dtype)
