from collections.abc import Callable
from typing import Any

class Spelling:
    def __init__(self, function: Callable[..., Any]) -> None: ...
