from collections.abc import Iterable
from typing import Any

import numpy

class Packer:
    def __init__(
        self,
        template: bytes,
        pointers: Iterable[tuple[int, int]],
        numbers: Iterable[tuple[int, int]],
    ) -> None: ...
    def __call__(self, addresses: list[int]) -> numpy.ndarray[Any, Any]: ...

def low_bits(addresses: list[int], masks: bytes) -> bytes: ...
