from typing import Any

from numpy.typing import NDArray

def uncopied(array: Any) -> Any: ...
def add_rows(
    table: NDArray[Any], rows: NDArray[Any], values: NDArray[Any], many: int = 1
) -> None: ...
