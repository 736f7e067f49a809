from collections.abc import Callable
from typing import Any

from dispatch.autograd.node import Derivative
from dispatch.keys import DispatchKeySet
from dispatch.rules.pointwise import Pointwise
from dispatch.schemas.schema import Schema

class Kernel:
    stock: bool
    def applies_to(self, op: Operator) -> bool: ...

class Operator:
    name: str
    schema: Schema
    is_view: bool
    is_mutable: bool
    is_fusable: bool
    is_paired: bool
    trusted: bool
    target: int
    pointwise: Pointwise | None
    reduction: str | None
    meta: Callable[..., Any] | None
    view: Callable[..., Any] | None
    inverse: Callable[..., Any] | None
    batching: Any
    linear: Any
    mutator: Operator | None
    derivative: Derivative | None
    readonly_view: bool
    pure: Operator | None
    scatter: Operator | None
    functional: Operator | None
    def __init__(
        self, name: str, schema: Schema, takes_numbers: bool, reduces: bool, trusted: bool
    ) -> None: ...
    def take_role(self, role: str) -> None: ...
    def set_entry(self, slot: int, kernel: Kernel | None, specific: bool) -> None: ...
    def set_composite(self, kernel: Kernel | None) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def redispatch(self, keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any: ...

class Roles:
    view_copy: Operator
    scatter: Operator
    convert: Operator
    concatenate: Operator
    copy: Operator
    add: Operator
    sum: Operator
    chain: Operator
    conjugate: Operator

ROLES: Roles

def call_arranged(op: Operator, args: tuple[Any, ...]) -> Any: ...
def dispatch_arranged(op: Operator, keys: int, args: tuple[Any, ...]) -> Any: ...
def count_guests(change: int) -> None: ...
