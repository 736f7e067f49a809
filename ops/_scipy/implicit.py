"""The derivatives of a root, by the implicit function theorem.

SciPy finds `x` where `residual(x)` is zero, on values alone. The residual may close over live
tensors, so the way to their derivatives is to call it again, in Newton's steps with a fixed slope:

    x = x - solve(residual(x) - its value)

No step moves the value, and each makes one more order of derivative right.
"""

from __future__ import annotations

from typing import Any

import numpy

from dispatch import Operator
from dispatch.autograd.node import cut
from dispatch.tools.trees import mapped
from ops._core.base import Tensor
from ops._core.convert import as_tensor, has_gradient
from ops._elementwise import chain
from ops._scipy.border import Function
from ops._scipy.operators import define

ORDERS = 3


def _by_vanishing(grad: Tensor, x: Tensor, orders: int) -> Any:
    if not orders:
        raise NotImplementedError(f"a root has derivatives of only {ORDERS} orders")
    return chain(grad, vanishing(x, orders - 1))


# Zeros, as are their derivatives of this many orders. The next raises.
vanishing: Operator = define(
    "vanishing(Tensor x, int orders) -> Tensor",
    lambda x, orders: numpy.zeros_like(x),
    derivative=_by_vanishing,
    signature="()->()",
)


def values_alone(tree: Any) -> Any:
    return mapped(lambda item: item.detach() if has_gradient(item) else item, tree)


def as_root(x: Any, residual: Function, solve: Function) -> Any:
    """`x`, with the derivatives of a root. `solve` inverts the residual's slope there."""
    for _ in range(ORDERS):
        value = as_tensor(residual(x))
        x = x - solve(value - cut(value))
    return x + vanishing(x, ORDERS)
