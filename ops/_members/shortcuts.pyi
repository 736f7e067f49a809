
from ops._core.base import Tensor

def transposed(x: Tensor) -> Tensor | None: ...

class Reshaping:
    def __init__(self, flattens: bool) -> None: ...
