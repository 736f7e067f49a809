from collections.abc import Iterator
from typing import Any, Protocol, TypeAlias

BREAK: int
RETURN: int
RAISE: int
AT: str
CALL: str
ERROR: str
ENDLESS: int
State: TypeAlias = dict[Any, Any]

class _Taker(Protocol):
    def take(self, turn: Turn, function: Any) -> tuple[int, State]: ...
    def spent(self, seconds: float) -> None: ...

class Turn(dict[str, Any]):
    walk: Any
    place: int
    pause: int
    seconds: float
    def __init__(self, site: _Taker, items: Any, place: int = 0, passed: Any = None) -> None: ...
    @property
    def left(self) -> int: ...
    def __call__(self, function: Any) -> tuple[int, State]: ...
    def wait(self, until: int) -> None: ...
    def __iter__(self) -> Iterator[Any]: ...
