"""Pickling and copying. A tensor travels as a NumPy array, without its history or its aliases."""

from __future__ import annotations

from typing import Any

from dispatch.autograd.node import make_leaf
from dispatch.tensor import freeze, is_scalar, read
from ops._convert import asarray, copy
from ops._creation import empty
from ops._tensor import Tensor, extend

FORMAT = 1


def restore(
    version: int, values: Any, device: str, scalar: bool, is_leaf: bool, grad: Any
) -> Tensor:
    """Pickles name this function, so it stays in this module and reads every version."""
    if version != FORMAT:
        raise ValueError(f"this tensor was pickled by a newer keyfuse, in format {version}")
    tensor = empty(*values, device=device) if device == "meta" else asarray(values, device=device)
    if is_leaf:
        make_leaf(tensor).grad = grad
    return freeze(tensor, True) if scalar else tensor


def _reduce(x: Tensor) -> tuple[Any, ...]:
    values = (x.shape, x.dtype) if x.device == "meta" else read(x)
    return restore, (FORMAT, values, x.device, is_scalar(x), x.requires_grad, x.grad)


def _copy(x: Tensor) -> Tensor:
    if x.requires_grad and x.is_leaf:
        return asarray(x, requires_grad=True)
    return x if is_scalar(x) else copy(x)


extend("__reduce__", _reduce)
extend("__copy__", _copy)
