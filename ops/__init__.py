"""NumPy's namespace on tensors that fuse and differentiate. Importing it registers everything."""

# ruff: noqa: F403

from numpy import (
    bool,
    bool_,
    complex64,
    complex128,
    dtype,
    e,
    float16,
    float32,
    float64,
    inf,
    int8,
    int16,
    int32,
    int64,
    intp,
    nan,
    newaxis,
    pi,
    uint8,
    uint16,
    uint32,
    uint64,
)

import functionalize  # noqa: F401
import fusers  # noqa: F401
from dispatch.autograd import (
    checkpoint,
    enable_grad,
    grad,
    gradcheck,
    is_grad_enabled,
    no_grad,
    value_and_grad,
)
from ops import (
    _activations,
    _convert,
    _creation,
    _elementwise,
    _gradients,  # noqa: F401
    _indexing,
    _joining,
    _methods,  # noqa: F401
    _pickling,  # noqa: F401
    _products,
    _protocols,  # noqa: F401
    _reductions,
    _views,
)
from ops._activations import *
from ops._convert import *
from ops._creation import *
from ops._elementwise import *
from ops._indexing import *
from ops._joining import *
from ops._products import *
from ops._reductions import *
from ops._tensor import Tensor
from ops._views import *

__all__ = [
    "Tensor", "bool", "bool_", "complex64", "complex128", "dtype", "e", "enable_grad", "float16",
    "float32", "float64", "grad", "inf", "int8", "int16", "int32", "int64", "intp",
    "is_grad_enabled", "nan", "newaxis", "no_grad", "pi", "uint8", "uint16", "uint32", "uint64",
    "value_and_grad",
]  # fmt: skip
__all__ += ["checkpoint", "gradcheck"]
__all__ += _activations.__all__
__all__ += _convert.__all__
__all__ += _creation.__all__
__all__ += _elementwise.__all__
__all__ += _indexing.__all__
__all__ += _joining.__all__
__all__ += _products.__all__
__all__ += _reductions.__all__
__all__ += _views.__all__
