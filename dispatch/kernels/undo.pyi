from collections.abc import Sequence

from dispatch.tensor import Tensor

class Undo:
    def __init__(self, targets: Sequence[Tensor]) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, kind: object, error: object, traceback: object, /) -> None: ...

never_failing: set[object]
