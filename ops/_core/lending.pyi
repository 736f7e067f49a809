from collections.abc import Callable
from typing import Any

DECLINED: object

def call_on_loans(
    function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any] | None
) -> Any: ...
