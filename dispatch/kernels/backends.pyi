from collections.abc import Callable
from typing import Any

from dispatch.kernels.functions import PythonKernel
from dispatch.operators import Operator
from dispatch.storage import Device

class ArrayKernel(PythonKernel):
    def __init__(
        self, function: Callable[..., Any], portable: bool = False, trusted: bool = False
    ) -> None: ...
    def run(self, op: Operator, device: Device, arrays: tuple[Any, ...]) -> Any: ...
