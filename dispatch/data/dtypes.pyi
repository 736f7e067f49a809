from typing import Any

import numpy

DTYPES: tuple[numpy.dtype[Any], ...]

def code_of(dtype: Any) -> int: ...

class Unholdable(TypeError): ...
