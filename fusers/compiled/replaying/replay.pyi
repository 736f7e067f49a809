from typing import Any

from dispatch.storage import Value
from dispatch.tensor import Tensor
from dispatch.tools.trees import Structure
from functionalize.arguments import Arguments
from fusers.compiled.replaying.program import Program
from fusers.compiled.replaying.schedule import Schedule
from fusers.compiled.tracing.tape import Tape

class Replay:
    schedule: Schedule
    tape: Tape
    programs: list[Program]
    has_places: bool
    def __init__(
        self,
        schedule: Schedule,
        tape: Tape,
        fresh: list[Any],
        written: list[tuple[int, bool, int | None]],
        grads: list[tuple[int, Any]],
        leaves: list[Any],
        structure: Structure,
    ) -> None: ...
    def program_for(self, values: list[Value], modes: bytes) -> Program: ...
    def new_places(self, inputs: list[Tensor]) -> tuple[Any, ...]: ...
    def adopt(
        self, arguments: Arguments, found: list[Any], outputs: list[Any], places: tuple[Any, ...]
    ) -> Any: ...
