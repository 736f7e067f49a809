from collections.abc import Callable
from typing import Any, TypeVar

_Door = TypeVar("_Door", bound=Door)

class Door:
    function: Callable[..., Any]
    twin: Callable[..., Any] | None
    direct: Any
    takes_any: bool
    writes_first: bool
    __name__: str
    def __init__(
        self,
        function: Callable[..., Any],
        twin: Callable[..., Any] | None = None,
        *,
        takes_any: bool = False,
        writes_first: bool = False,
    ) -> None: ...
    def __call__(self, *args: Any, **options: Any) -> Any: ...
    def __get__(self, instance: Any, owner: Any = None) -> Any: ...

def is_foreign(item: object) -> bool: ...
def quicken(kind: type[_Door]) -> type[_Door]: ...
