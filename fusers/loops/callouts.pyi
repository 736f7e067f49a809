from typing import Any

class Callout:
    def __init__(
        self, function: Any, method: str, kinds: tuple[type, ...], result: type
    ) -> None: ...

class Callouts:
    sources: list[Any]
    def __init__(self, sites: list[Callout]) -> None: ...
