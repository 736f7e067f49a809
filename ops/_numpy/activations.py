"""Neural network functions that are composites: they fuse and differentiate with no rules."""

from __future__ import annotations

from typing import Any

from dispatch import DispatchKey
from dispatch.autograd import no_grad
from dispatch.rules.expression import inexact_dtype
from ops._core.base import Tensor
from ops._core.convert import cast
from ops._core.library import define, library
from ops._elementwise import exp, log, sigmoid
from ops._primitives.reductions import max, sum
from ops._primitives.views import split

__all__ = ["glu", "log_softmax", "softmax"]

glu = define("glu(Tensor x, int axis=-1) -> Tensor")
softmax = define("softmax(Tensor x, Any axis=-1) -> Tensor")
log_softmax = define("log_softmax(Tensor x, Any axis=-1) -> Tensor")


@library.impl(glu, DispatchKey.Composite)
def _glu(x: Tensor, axis: int) -> Any:
    if x.ndim and -x.ndim <= axis < x.ndim and x.shape[axis] % 2:
        raise ValueError(f"axis {axis} must have an even size to be halved, got shape {x.shape}")
    values, gates = split(x, 2, axis)
    return values * sigmoid(gates)


def _shifted(x: Tensor, axis: Any) -> Any:
    """The shift keeps `exp` in range, and has no effect on the result or its gradient."""
    x = cast(x, inexact_dtype(x.dtype))
    with no_grad():
        peak = max(x, axis, keepdims=True) if x.size else 0
    return x - peak


def _total(weights: Tensor, axis: Any) -> Any:
    """A sum of more than 65,504 ones is infinite in float16."""
    return sum(weights, axis, "f4" if weights.dtype == "f2" else None, keepdims=True)


@library.impl(softmax, DispatchKey.Composite)
def _softmax(x: Tensor, axis: Any) -> Any:
    weights = exp(_shifted(x, axis))
    return cast(weights / _total(weights, axis), weights.dtype)


@library.impl(log_softmax, DispatchKey.Composite)
def _log_softmax(x: Tensor, axis: Any) -> Any:
    shifted = _shifted(x, axis)
    return cast(shifted - log(_total(exp(shifted), axis)), shifted.dtype)
