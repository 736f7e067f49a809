from collections.abc import Callable
from typing import Any

from fusers.compiled.cache import Cache

class Serving:
    hits: int
    misses: int
    enabled: bool
    _fn: Callable[..., Any]
    _cache: Cache
    _is_quiet: bool
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any], is_method: bool) -> Any: ...
