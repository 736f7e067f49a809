from collections.abc import Hashable
from typing import Any

from functionalize.arguments import Arguments
from fusers.compiled.arrays import Borrowed

class Unkeyable(Exception): ...

class Call:
    arguments: Arguments
    borrowed: Borrowed | None
    key: tuple[Hashable, ...]

def token_of(leaf: object) -> Hashable: ...
def is_branch(tree: object) -> bool: ...
def take_apart(args: tuple[Any, ...], kwargs: dict[str, Any], is_method: bool) -> Call: ...
def route_version() -> int: ...
