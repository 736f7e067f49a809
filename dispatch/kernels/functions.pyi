from collections.abc import Callable
from typing import Any

from dispatch.operators import Kernel, Operator

class PythonKernel(Kernel):
    function: Callable[..., Any]

class KeyKernel(PythonKernel):
    def __init__(self, function: Callable[..., Any], is_fallback: bool) -> None: ...

class CompositeKernel(PythonKernel):
    def __init__(self, function: Callable[..., Any], trusted: bool) -> None: ...
    def reread(self, op: Operator, keys: int, args: tuple[Any, ...]) -> Any: ...
    def run(self, op: Operator, args: tuple[Any, ...]) -> Any: ...

class Failing(Kernel):
    def __init__(self, make_error: Callable[[Operator], Exception]) -> None: ...
