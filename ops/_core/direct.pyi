from collections.abc import Callable
from typing import Any

from dispatch.operators import Operator
from ops._core.spelling import Spelling

class Direct: ...

class InNumpy(Direct):
    def __init__(
        self, function: Callable[..., Any], kind: str, uncopied: int = 0, is_method: bool = False
    ) -> None: ...

class InPlace(Direct):
    def __init__(self, function: Callable[..., Any]) -> None: ...

class Native(Direct):
    def __init__(
        self, name: str, first: Direct, otherwise: Direct | None, spelling: Spelling | None = None
    ) -> None: ...

class OnNumbers(Direct):
    def __init__(self, op: Operator) -> None: ...
