"""`default_device`: what the user makes without a tensor to start from is made on that device."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from dispatch.state import Guard
from dispatch.storage import get_device
from dispatch.tensor import is_scalar
from dispatch.tools import trees
from dispatch.tools.attending import Attendant
from ops._core.base import Tensor
from ops._core.convert import to_device


@functools.cache
def _takes_device(function: Any) -> bool:
    try:
        return "device" in inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False


def _is_free(args: tuple[Any, ...], options: Any) -> bool:
    """Whether nothing in a call says where its result belongs."""
    if args and isinstance(args[0], Tensor):
        return False
    if options and (options.get("device") is not None or options.get("out") is not None):
        return False
    return not any(isinstance(each, Tensor) for each in trees.objects_in((args, options)))


class DefaultDevice(Attendant):
    device: str

    def __init__(self, name: str) -> None:
        super().__init__()
        self.device = name
        self.token = None if name == "cpu" else ("default_device", name)

    def __reduce__(self) -> tuple[Any, ...]:
        return default_device, (self.device,)

    def before(self, door: Any, args: tuple[Any, ...], options: Any) -> Any:
        if self.device != "cpu" and _is_free(args, options) and _takes_device(door.function):
            return {**(options or {}), "device": self.device}
        return options

    def after(self, door: Any, args: tuple[Any, ...], options: Any, result: Any) -> Any:
        """A function with no `device` parameter has run on the host."""
        return trees.mapped(self._moved, result) if _is_free(args, options) else result

    def _moved(self, x: Any) -> Any:
        is_array = isinstance(x, Tensor) and x.device == "cpu" and not is_scalar(x)
        return to_device(x, self.device) if is_array else x


def default_device(name: str) -> Guard:
    """A guard under which new tensors are made on this device, unless the call names another or
    has a tensor among its arguments."""
    return DefaultDevice(get_device(name).name)


default_device.__module__ = "ops"
