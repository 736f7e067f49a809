from typing import Any

from fusers.cpu.routine import Routine

class Stage:
    routine: Routine
    def __init__(
        self,
        routine: Routine,
        dims: tuple[int, ...],
        operands: list[Any],
        folds: list[Any],
        split: tuple[int, int, int],
        by_rows: bool,
    ) -> None: ...
    def fetch_ahead(self, slot: int, offset: int, itemsize: int) -> None: ...

def count_spans(reduced: int, inner: int) -> int: ...
def reduction_span(reduced: int, inner: int) -> int: ...
