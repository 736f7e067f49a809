from typing import Any

class Gate:
    weight: int
    least: int
    long: int
    skips: int
    def over(self, items: Any) -> Any: ...
    def is_passed_over(self, work: float) -> bool: ...
    def endless(self) -> Any: ...
