from dispatch.tensor import Tensor

class Arguments:
    tensors: list[Tensor]
    inputs: list[Tensor]
    key: bytes
    is_unusual: bool
    def owner(self, position: int) -> int: ...
    def start(self, number: int) -> int: ...

def grouped(tensors: list[Tensor]) -> Arguments: ...
