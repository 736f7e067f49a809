from collections.abc import Callable
from typing import Any

from dispatch.operators import Kernel, Operator

class KeyKernel(Kernel):
    def __init__(self, function: Callable[..., Any], is_fallback: bool) -> None: ...

class CompositeKernel(Kernel):
    def __init__(self, function: Callable[..., Any]) -> None: ...

class Failing(Kernel):
    def __init__(self, make_error: Callable[[Operator], Exception]) -> None: ...

def invoke(
    function: Callable[..., Any], op: Operator, leading: tuple[Any, ...], args: tuple[Any, ...]
) -> Any: ...
