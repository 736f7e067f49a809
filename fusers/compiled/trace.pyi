from typing import Any

from dispatch.reads.guard import Guard
from dispatch.tensor import Tensor
from fusers.compiled.replaying.replay import Replay
from fusers.compiled.signature import Call

MISFIT: object

def state_of(tensor: Tensor) -> int: ...

class Trace:
    replay: Replay
    description: str
    last_used: int
    hits: int
    nbytes: int
    def __init__(
        self,
        guard: Guard,
        replay: Replay,
        *,
        key: bytes,
        declared: list[Tensor],
        grads: list[tuple[int, bool]],
        states: list[tuple[int, int]],
        readonly: list[tuple[int, bool]],
        twins: list[tuple[int, int]],
        arrays: list[int],
    ) -> None: ...
    def conflicts(self, inputs: list[Tensor], found: list[Any]) -> bool: ...
    def fits(self, call: Call) -> bool: ...
