from typing import Any

from dispatch import Tensor

class Borrowing:
    tensors: list[Tensor]
    _arrays: dict[int, Any]
    _gives_arrays: bool
    def __init__(self, leaves: list[Any], gives_arrays: bool) -> None: ...
    def write_back(self) -> None: ...
