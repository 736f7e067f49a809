from typing import Any

class Program:
    is_generated: bool
    takes_strides: bool
    def __init__(
        self, steps: list[Any], operands: int, registers: int, tile: int, keep: object = None
    ) -> None: ...
