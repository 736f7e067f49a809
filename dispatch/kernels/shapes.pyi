from collections.abc import Callable
from typing import Any

from dispatch.kernels.functions import PythonKernel

class ShapeKernel(PythonKernel):
    def __init__(self, function: Callable[..., Any], stock: bool = False) -> None: ...
