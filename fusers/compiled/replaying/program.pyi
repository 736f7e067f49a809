from typing import Any

from dispatch.layout import Layout
from dispatch.storage import Device, Value
from fusers.common.handle import Runnable
from fusers.common.planning.plan import Launch

class Diverged(Exception):
    reason: str | None
    journal: list[tuple[Any, Any]]

class Operand:
    def __init__(
        self, slot: int, offset: int, stored: Layout, layout: Layout, device: Device
    ) -> None: ...

class Step: ...

class Allocate(Step):
    def __init__(self, slot: int, device: Device, nbytes: int) -> None: ...

class Free(Step):
    def __init__(self, slots: list[int]) -> None: ...

class Run(Step):
    def __init__(
        self, runnable: Runnable, places: list[tuple[int, int]], launches: int
    ) -> None: ...

class BackUp(Step):
    def __init__(self, part: Operand, index: tuple[Any, ...]) -> None: ...

class Call(Step):
    def __init__(
        self, call: Any, keys: int, args: tuple[Any, ...], results: list[Operand]
    ) -> None: ...

class Program:
    notes: list[str | list[Launch]]
    def __init__(
        self,
        layouts: list[Layout],
        modes: bytes,
        slots: int,
        constants: list[tuple[int, Value]],
        steps: list[Step],
        last: Step | None,
        outputs: list[Operand],
        notes: list[str | list[Launch]],
        is_in_order: bool,
    ) -> None: ...
    def evaluate(self, values: list[Value]) -> list[Value]: ...
