from typing import Any

from dispatch.tensor import Tensor

def combined_at(tensor: Tensor, key: Any, operand: Any, adds: bool) -> bool: ...
