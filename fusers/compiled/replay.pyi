from typing import Any

from dispatch.layout import Layout
from dispatch.storage import Value
from dispatch.tensor import Tensor
from dispatch.tools.trees import Structure
from fusers.compiled.program import Program
from fusers.compiled.schedule import Schedule
from fusers.compiled.tape import Tape

class Replay:
    schedule: Schedule
    tape: Tape
    programs: list[Program]
    def __init__(
        self,
        schedule: Schedule,
        tape: Tape,
        fresh: list[tuple[Layout, tuple[bool, bool], int | None]],
        written: list[tuple[int, bool, int | None]],
        grads: list[tuple[int, Any]],
        leaves: list[Any],
        structure: Structure,
    ) -> None: ...
    def program_for(self, values: list[Value], modes: bytes) -> Program: ...
    def run(self, tensors: list[Tensor], inputs: list[Tensor]) -> Any: ...
    def finish(
        self, tensors: list[Tensor], inputs: list[Tensor], places: list[Any], outputs: list[Value]
    ) -> Any: ...
