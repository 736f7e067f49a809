from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")

class Account:
    site: str
    kind: str
    name: str
    note: str
    forced_at: str
    time: int
    compiled_time: int
    unlisted_time: int
    runs: int
    led: int
    nbytes: int

class Ledger:
    accounts: list[Account]
    start: int
    stop: int
    thread: int
    def __init__(self, most_stretches: int) -> None: ...
    def open(self) -> None: ...
    def close(self) -> None: ...
    def stretches(self) -> list[tuple[Account, int, int, int, bool, int]]: ...

def place_of(site: str) -> tuple[str, int]: ...
def timed(
    kind: str, name: str, note: str, function: Callable[..., _T], /, *args: Any, **options: Any
) -> _T: ...
def leave_undone() -> None: ...
