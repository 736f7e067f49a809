"""A tensor's methods for automatic differentiation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dispatch.autograd import escapes
from dispatch.autograd.junctions import junction_edge
from dispatch.autograd.leaves import gradient_holder, stop_being_leaf
from dispatch.autograd.node import cut, edge_of, hooks_of
from dispatch.autograd.running import Retainer
from dispatch.autograd.tape import make_leaf
from dispatch.kernels.transforming import level_of
from dispatch.tensor import freeze, is_scalar
from ops._core.base import Tensor
from ops._core.convert import as_tensor, cast


def get_grad(x: Tensor) -> Tensor | None:
    """What `backward` has added up for this leaf."""
    grad: Tensor | None = gradient_holder(x).value
    escapes.check_grad(x, grad is not None)
    return grad


def set_grad(x: Tensor, grad: Any) -> None:
    if grad is not None:
        grad = cast(as_tensor(grad, x), x.dtype)
        if (grad.shape, grad.device) != (x.shape, x.device):
            raise ValueError(
                f"grad: expected shape {x.shape} on {x.device}, got {grad.shape} on {grad.device}"
            )
    gradient_holder(x).value = grad
    escapes.note_new_grad(x)


def is_leaf(x: Tensor) -> bool:
    edge = edge_of(x)
    return not x.requires_grad if edge is None else edge.node.is_leaf


def detach(x: Tensor) -> Tensor:
    """A read-only snapshot with no gradient."""
    return freeze(cut(x), is_scalar(x))


def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor:
    """Make this tensor a leaf, or stop it being one."""
    if bool(requires_grad) == x.requires_grad:
        return x
    if x.base is not None or not is_leaf(x):
        raise RuntimeError(
            "requires_grad can be changed only on a base with no history; use "
            "ops.asarray(x, requires_grad=True) or x.detach()"
        )
    if not requires_grad and level_of(x) is not None:
        raise RuntimeError("requires_grad cannot be turned off inside a transform; use x.detach()")
    return make_leaf(x) if requires_grad else stop_being_leaf(x)


class HookHandle:
    def __init__(self, hooks: dict[object, Any], key: object) -> None:
        self._hooks, self._key = hooks, key

    def remove(self) -> None:
        self._hooks.pop(self._key, None)


def _hooks_of(caller: str, x: Tensor) -> tuple[dict[object, Any], int]:
    edge = junction_edge(x)
    if edge is None and x.requires_grad:
        raise RuntimeError(f"{caller}: inside vmap or jvp, this tensor has no gradient of its own")
    if edge is None:
        raise RuntimeError(f"{caller}: this tensor does not require a gradient")
    return hooks_of(edge.node), edge.output


def register_hook(x: Tensor, hook: Callable[[Tensor], Tensor | None]) -> HookHandle:
    """Call `hook` with the gradient of the tensor's present value. It may return a replacement."""
    if not callable(hook):
        raise TypeError(f"register_hook: expected a function, got {hook!r}")
    hooks, output = _hooks_of("register_hook", x)
    hooks[key := object()] = output, hook
    return HookHandle(hooks, key)


def retain_grad(x: Tensor) -> None:
    """Have `backward` add the gradient of the tensor's present value to `.grad`, as for a leaf."""
    if x.requires_grad and is_leaf(x):
        return
    hooks, output = _hooks_of("retain_grad", x)
    if not any(isinstance(hook, Retainer) and hook.tensor() is x for _, hook in hooks.values()):
        hooks[object()] = output, Retainer(x)
