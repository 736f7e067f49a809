from typing import Any

from dispatch import Tensor

def as_index(x: Tensor, key: Any) -> tuple[Any, ...]: ...
