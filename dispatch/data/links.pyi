from dispatch.tensor import Tensor

class Link:
    source: Tensor
    def write(self, value: Tensor) -> None: ...
