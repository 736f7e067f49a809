"""Values for the `cuda=` rule, where CuPy's own function would not do what NumPy's does.

Nothing here imports CuPy, or `fusers.cuda`, until a tensor is on a GPU.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dispatch import get_op
from dispatch.tensor import wrap
from dispatch.tools.lazy import LazyModule


class Kernels:
    """A module of functions that take the device, and then an operator's arguments."""

    def __init__(self, module: LazyModule) -> None:
        self._module = module

    def kernel(self, name: str) -> Callable[..., Any]:
        return lambda xp, *args: getattr(self._module, name)(xp.device, *args)

    def checked(self, name: str) -> Callable[..., Any]:
        """CuPy lets bad arguments pass that NumPy refuses. So the shape rule of the operator of
        this name sees them first."""

        def kernel(xp: Any, *args: Any) -> Any:
            meta = get_op(f"ops::{name}").meta
            assert meta is not None
            meta(*[wrap(xp.device.view(x)) if isinstance(x, xp.ndarray) else x for x in args])
            return getattr(self._module, name)(xp.device, *args)

        return kernel


indexing = Kernels(LazyModule("fusers.cuda.indexing"))
libraries = Kernels(LazyModule("fusers.cuda.libraries"))
products = Kernels(LazyModule("fusers.cuda.products"))
routines = Kernels(LazyModule("fusers.cuda.routines"))
