"""The Autograd key: it records pure operators, and runs their derivatives backward."""

from dispatch.autograd.functional import (
    backward,
    enable_grad,
    grad,
    gradients,
    is_grad_enabled,
    no_grad,
    value_and_grad,
)

__all__ = [
    "backward",
    "enable_grad",
    "grad",
    "gradients",
    "is_grad_enabled",
    "no_grad",
    "value_and_grad",
]
