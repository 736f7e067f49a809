from collections.abc import Callable
from typing import Any

from dispatch.layout import Layout
from dispatch.levels import Level
from dispatch.operators import Operator
from dispatch.tensor import Tensor

def pushed(
    op: Operator, position: int, held: Callable[[int], Any], tangent: Tensor, layout: Layout
) -> Tensor | None: ...

class Dual(Level):
    def pair(self, primal: Tensor, tangent: Tensor) -> Any: ...
    def primal(self, tensor: Tensor) -> Any: ...
    def tangent(self, tensor: Tensor) -> Any: ...
    def own_tangent(self, item: Any) -> Tensor | None: ...
