"""The Autograd key: it records pure operators, and runs their derivatives backward."""

from dispatch.autograd.checking import GradcheckError, gradcheck
from dispatch.autograd.checkpointing import checkpoint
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
    "GradcheckError",
    "backward",
    "checkpoint",
    "enable_grad",
    "grad",
    "gradcheck",
    "gradients",
    "is_grad_enabled",
    "no_grad",
    "value_and_grad",
]
