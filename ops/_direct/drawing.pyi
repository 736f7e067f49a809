from typing import Any

from ops._core.direct import Direct

class Drawing(Direct):
    def __init__(self, name: str, source: Any = None) -> None: ...
