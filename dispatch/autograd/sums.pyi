from typing import Any

from dispatch.layout import Layout
from dispatch.tensor import Tensor

class Sparse:
    size: int
    def total(self, dense: Any, parts: Any, layout: Layout) -> Tensor: ...

def summed(gradients: list[Any], layout: Layout) -> Any: ...
