from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

MISSING: Any
MOST_ITEMS: int
WIDE: NumberKind

class ArrayKind(NamedTuple):
    flavour: str
    type: str
    ones: tuple[bool, ...]
    is_unit: bool
    is_ordered: bool
    is_dense: bool
    is_writable: bool
    is_active: bool
    is_transformed: bool

class NumberKind(NamedTuple):
    flavour: str
    type: str
    is_active: bool = False
    is_transformed: bool = False

class Foreign(NamedTuple):
    reason: str

class Again:
    step: int
    def __init__(self, step: int) -> None: ...

class Holding:
    seen: set[tuple[int, type]]
    def __init__(self, type: type) -> None: ...

def local(names: Mapping[str, Any], name: str) -> Any: ...
def global_name(function: Any, name: str) -> Any: ...
def cell(function: Any, place: int) -> Any: ...
def attribute(owner: Any, name: str) -> Any: ...
def class_attribute(owner: Any, name: str) -> Any: ...
def item(owner: Any, key: Any) -> Any: ...
def from_numpy(function: Any, name: str) -> Any: ...
def part(walk: Any, place: int) -> Any: ...
def kind_of(value: Any) -> Any: ...
def follow(steps: Sequence[Any], function: Any, names: Mapping[str, Any]) -> list[Any] | None: ...
