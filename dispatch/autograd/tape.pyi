from typing import Any, TypeVar

from dispatch.autograd.node import Node
from dispatch.levels import Level
from dispatch.tensor import Tensor

_T = TypeVar("_T", bound=Tensor)

class Tape(Level):
    twins: list[Node]
    def leaf(self, tensor: Tensor) -> Any: ...

def make_leaf(tensor: _T) -> _T: ...
def innermost_tape() -> Tape | None: ...
