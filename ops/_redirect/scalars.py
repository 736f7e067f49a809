"""How redirected code sees a number that needs a gradient.

Such a number is a 0-d tensor, but the code was written for NumPy's scalars. So tests of its type
answer as for those, and conversions, which their author never meant to cut a gradient, keep it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from dispatch.data.dtypes import DTYPES
from dispatch.data.scalars import as_numbers, is_own_scalar
from dispatch.kernels.transforming import is_batched
from dispatch.tensor import is_scalar
from ops._core import above
from ops._core.base import Tensor
from ops._core.convert import as_tensor, astype, has_gradient, unboxed
from ops._core.quick import needs_stacking
from ops._redirect.calls import ARRAY, stand_in_for, stand_in_for_method, stand_in_for_test

_PYTHONS = {numpy.dtype(kind): kind for kind in (bool, int, float, complex)}


def is_live(x: Any) -> bool:
    """Whether a Python number could not stand for an element of `x`."""
    return has_gradient(x) or (isinstance(x, Tensor) and is_batched(x))


def widened(x: Any, dtype: Any) -> Tensor:
    """A number as a scalar tensor."""
    return unboxed(astype(x, dtype, copy=False))


def _is_scalar_tensor(x: Any) -> bool:
    return isinstance(x, Tensor) and is_scalar(x)


def _tested(test: Callable[[Any, Any], bool], x: Any, what: Any) -> bool:
    """A scalar passes the tests that NumPy's would, and those that only a tensor passes."""
    return test(x.dtype.type(), what) or (test(x, what) and not test(ARRAY, what))


def kind_of(x: Any, names_python_types: bool) -> type:
    """The type of `x`, for a comparison with NumPy's types or with Python's.

    `grad` makes a tensor of a Python float too, so a float64 tensor passes for either.
    """
    if _is_scalar_tensor(x):
        return (names_python_types and _PYTHONS.get(x.dtype)) or x.dtype.type
    if isinstance(x, Tensor) or type(x) is numpy.ndarray:
        return above.ops.ndarray
    return x.dtype.type if is_own_scalar(x) else type(x)


def _as_float(plain: type, x: Any, /) -> Any:
    return widened(x, float) if is_live(x) and not x.ndim else plain(x)


def _as_complex(plain: type, /, *parts: Any, **named: Any) -> Any:
    if named or len(parts) > 2 or any(map(numpy.ndim, parts)) or not any(map(is_live, parts)):
        return plain(*parts, **named)
    real, *imaginary = (widened(each, complex) for each in parts)
    return real + 1j * imaginary[0] if imaginary else real


def _as_numpys(plain: type, x: Any, /, *rest: Any) -> Any:
    """`np.float64(x)`, which casts an array as well as a number."""
    if rest:
        return astype(_as_complex(complex, x, *rest), plain)[()]
    if isinstance(x, Tensor) or (isinstance(x, list | tuple) and needs_stacking(x)):
        return unboxed(astype(x, plain, copy=False))
    made = plain(x)
    return as_tensor(made) if type(made) is numpy.ndarray else made


def _element(x: Tensor) -> Tensor:
    return widened(x, {"b": bool, "f": float, "c": complex}.get(x.dtype.kind, x.dtype))


def _item(plain: Any, /, *index: Any) -> Any:
    x = plain.__self__
    if not is_live(x) or not (index or x.size == 1):
        return plain(*index)
    key = index[0] if len(index) == 1 else index or 0
    return as_numbers(_element(x[key] if isinstance(key, tuple) else x.ravel()[key]))


def _listed(x: Tensor) -> Any:
    return [_listed(each) for each in x] if x.ndim else _element(x)


def _tolist(plain: Any, /) -> Any:
    return _listed(plain.__self__) if is_live(plain.__self__) else plain()


stand_in_for_test(isinstance, _tested)
stand_in_for_test(hasattr, _tested)
stand_in_for(float, _as_float)
stand_in_for(complex, _as_complex)
stand_in_for_method("item", _item)
stand_in_for_method("tolist", _tolist)
for _dtype in DTYPES:
    stand_in_for(_dtype.type, _as_numpys, looks_inside=True)
