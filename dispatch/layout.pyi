from collections.abc import Sequence
from typing import Any

import numpy

class Layout:
    ndim: int
    code: int
    itemsize: int
    size: int
    nbytes: int
    dense: bool
    contiguous: bool
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    order: tuple[int, ...]
    dtype: numpy.dtype[Any]
    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        strides: Sequence[int] | None = None,
        order: Sequence[int] | None = None,
    ) -> None: ...
    def compact(self, code: int = -1) -> Layout: ...
    def overlaps_itself(self) -> bool: ...
    def offsets(self) -> numpy.ndarray[Any, Any]: ...
    def broadcast_strides(self, target: Layout) -> tuple[int, ...]: ...

class Region:
    base: Layout
    view: Layout
    offset: int
    def __init__(self, base: Layout, view: Layout, offset: int = 0) -> None: ...
    def is_whole(self) -> bool: ...
    def is_in_whole_elements(self) -> bool: ...
    def box(self) -> list[range] | None: ...
    def translate(self, target: Sequence[int]) -> tuple[int, tuple[int, ...]] | None: ...
