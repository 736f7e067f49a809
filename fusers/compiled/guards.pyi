from collections.abc import Callable

from dispatch.tensor import Tensor
from functionalize.arguments import Arguments

def state_of(tensor: Tensor) -> int: ...

class Outside:
    def __init__(
        self, source: int | Callable[[], Tensor | None], tensor: Tensor, has_place: bool
    ) -> None: ...

class Guards:
    def __init__(
        self,
        outside: list[Outside],
        states: list[tuple[int, int]],
        readonly: list[tuple[int, bool]],
        grads: list[tuple[int, int | None]],
        twins: list[tuple[int, int]],
        changed: list[int],
    ) -> None: ...
    def inputs_for(self, arguments: Arguments) -> list[Tensor] | None: ...
    def conflicts(self, inputs: list[Tensor]) -> bool: ...
