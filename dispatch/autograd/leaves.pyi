from typing import Any, TypeVar

from dispatch.autograd.node import Node
from dispatch.tensor import Tensor

_T = TypeVar("_T", bound=Tensor)

class Gradient:
    value: Any

def start_graph(tensor: _T) -> _T: ...
def stop_being_leaf(tensor: _T) -> _T: ...
def gradient_holder(tensor: Tensor) -> Gradient: ...
def holder_of(leaf: Node) -> Gradient | None: ...
