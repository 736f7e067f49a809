"""The Autograd key: it records pure operators, and runs their derivatives backward."""

from typing import TYPE_CHECKING

from dispatch.autograd.calls import ForwardCall, current_call
from dispatch.autograd.escapes import LostGradientError
from dispatch.autograd.functional import grad, value_and_grad
from dispatch.autograd.running import (
    backward,
    enable_grad,
    gradients,
    is_grad_enabled,
    no_grad,
)
from dispatch.tools.lazy import on_first_use
from dispatch.tools.paths import claim

if TYPE_CHECKING:
    from dispatch.autograd.checking import GradcheckError, gradcheck
    from dispatch.autograd.checkpointing import checkpoint
else:
    __getattr__, __dir__ = on_first_use(
        globals(),
        GradcheckError="dispatch.autograd.checking",
        checkpoint="dispatch.autograd.checkpointing",
        gradcheck="dispatch.autograd.checking",
    )

__all__ = [
    "ForwardCall",
    "GradcheckError",
    "LostGradientError",
    "backward",
    "checkpoint",
    "current_call",
    "enable_grad",
    "grad",
    "gradcheck",
    "gradients",
    "is_grad_enabled",
    "no_grad",
    "value_and_grad",
]
claim(globals(), __all__)
