from typing import Any

from numpy.typing import NDArray

def add_rows(table: NDArray[Any], rows: NDArray[Any], values: NDArray[Any]) -> None: ...
