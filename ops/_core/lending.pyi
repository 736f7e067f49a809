from collections.abc import Callable
from typing import Any

DECLINED: object

class Lender:
    given: dict[int, tuple[Any, Any]]
    def lent(self, item: Any) -> Any: ...
    def returned(self, item: Any) -> Any: ...

def call_on_loans(
    function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any] | None
) -> Any: ...
def call_on_writable_loans(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    options: dict[str, Any],
    is_inert: Callable[[type], bool],
    lifted: Callable[[Any, Callable[[Any], Any]], Any],
) -> Any: ...
