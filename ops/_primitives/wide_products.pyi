from typing import Any

from numpy.typing import NDArray

def product_gradient(grad: NDArray[Any], x: NDArray[Any]) -> NDArray[Any]: ...
