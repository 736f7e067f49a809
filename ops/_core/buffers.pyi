from collections.abc import Callable
from typing import Any

class LateBuffer:
    def __init__(self, make: Callable[[], Any]) -> None: ...
