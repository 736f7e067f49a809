"""The protocols by which NumPy's own functions take tensors."""

from __future__ import annotations

from typing import Any

import numpy

from ops._products import matmul
from ops._tensor import Tensor, extend
from ops._ufunc import UFUNCS


def _array_ufunc(x: Tensor, ufunc: numpy.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if ufunc is numpy.matmul and method == "__call__":
        return matmul(*inputs, *options.pop("out", ()), **options)
    ours = UFUNCS.get(ufunc.__name__) if getattr(numpy, ufunc.__name__, None) is ufunc else None
    function = getattr(ours, method, None)
    return NotImplemented if ours is None or function is None else function(*inputs, **options)


extend("__array_ufunc__", _array_ufunc)
