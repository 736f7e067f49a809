from typing import Any

from dispatch.layout import Layout
from fusers.compiled.replaying.program import Program

class Rehearsal:
    def __init__(self, schedule: Any, layouts: list[Layout], modes: bytes) -> None: ...
    def program(self) -> Program: ...
