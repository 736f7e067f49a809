"""`vmap`, forward mode, Jacobians and custom derivatives. dispatch/levels.pyx has the scheme."""

from typing import TYPE_CHECKING

from dispatch.tools.lazy import on_first_use

if TYPE_CHECKING:
    from dispatch.transforms.custom import custom_jvp, custom_vjp, stop_gradient
    from dispatch.transforms.jacobians import hessian, jacfwd, jacobian, jacrev
    from dispatch.transforms.mapping import vmap
    from dispatch.transforms.products import jvp, vjp
else:
    __getattr__, __dir__ = on_first_use(
        globals(),
        custom_jvp="dispatch.transforms.custom",
        custom_vjp="dispatch.transforms.custom",
        hessian="dispatch.transforms.jacobians",
        jacfwd="dispatch.transforms.jacobians",
        jacobian="dispatch.transforms.jacobians",
        jacrev="dispatch.transforms.jacobians",
        jvp="dispatch.transforms.products",
        stop_gradient="dispatch.transforms.custom",
        vjp="dispatch.transforms.products",
        vmap="dispatch.transforms.mapping",
    )

__all__ = [
    "custom_jvp",
    "custom_vjp",
    "hessian",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jvp",
    "stop_gradient",
    "vjp",
    "vmap",
]
