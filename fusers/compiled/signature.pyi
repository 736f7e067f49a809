from collections.abc import Hashable
from typing import Any

from functionalize.arguments import Arguments
from fusers.compiled.arrays import Borrowed

class Call:
    arguments: Arguments
    borrowed: Borrowed | None
    key: Hashable
    roots: list[Any]
    arrays: int
    scalars: int

def is_borrowable(item: Any) -> bool: ...
def take_apart(args: tuple[Any, ...], kwargs: dict[str, Any], is_method: bool) -> Call | None: ...
def route_version() -> int: ...
