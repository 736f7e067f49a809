from typing import Any

import numpy

from dispatch import Tensor

def exported(tensor: Tensor) -> numpy.ndarray[Any, Any]: ...
