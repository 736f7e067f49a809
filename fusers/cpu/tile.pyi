from typing import Any

from fusers.common.handle import Runnable

BLOCK_ELEMENTS: int

class CpuLaunch(Runnable):
    def __init__(
        self, phases: list[Any], temporaries: list[tuple[int, int]], slot_count: int
    ) -> None: ...

def set_threads(count: int) -> None: ...
