from collections.abc import Callable
from typing import Any, NamedTuple

NAMES: frozenset[str]

class Form(NamedTuple):
    flavour: str
    type: str
    ndim: int | None

class Signature(NamedTuple):
    keywords: tuple[str, ...]
    constants: tuple[tuple[int, Any], ...]

def called(
    function: Callable[..., Any], signature: Signature, given: tuple[Any, ...]
) -> tuple[Form, Any] | None: ...
def packed(
    function: Callable[..., Any], signature: Signature, form: Form, given: tuple[Any, ...]
) -> bytes: ...
