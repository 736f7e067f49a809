"""NumPy's namespace on tensors that fuse and differentiate. Importing it registers everything.

Operators are defined here and now. Composites load on first use, and any other public name of
NumPy's is served by `ops._numpy.namespace`.
"""

# ruff: noqa: F403

import typing as _typing

import numpy as _real_numpy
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
    LostGradientError,
    checkpoint,
    enable_grad,
    grad,
    is_grad_enabled,
    no_grad,
    value_and_grad,
)
from ops import _elementwise, _pickling  # noqa: F401
from ops._core import convert as _convert
from ops._core import public as _public
from ops._core.convert import *
from ops._elementwise import *
from ops._matrices import decompositions as _decompositions  # noqa: F401
from ops._matrices import products as _products
from ops._matrices.products import *
from ops._members import gradients as _gradients  # noqa: F401
from ops._members import methods as _methods  # noqa: F401
from ops._members import scalars as _scalars  # noqa: F401
from ops._numpy import activations as _activations
from ops._numpy.activations import *
from ops._primitives import creation as _creation
from ops._primitives import cuda as _cuda  # noqa: F401
from ops._primitives import fourier as _fourier  # noqa: F401
from ops._primitives import indexing as _indexing
from ops._primitives import joining as _joining
from ops._primitives import reductions as _reductions
from ops._primitives import routines as _routines  # noqa: F401
from ops._primitives import views as _views
from ops._primitives.creation import *
from ops._primitives.indexing import *
from ops._primitives.joining import *
from ops._primitives.reductions import *
from ops._primitives.views import *
from ops._tensor import Tensor

__all__ = [
    "Tensor", "bool", "bool_", "complex64", "complex128", "dtype", "e", "enable_grad", "float16",
    "float32", "float64", "grad", "inf", "int8", "int16", "int32", "int64", "intp",
    "is_grad_enabled", "nan", "newaxis", "no_grad", "pi", "uint8", "uint16", "uint32", "uint64",
    "value_and_grad",
]  # fmt: skip
_NO_ARRAYS = {*__all__}
__all__ += _activations.__all__
__all__ += _convert.__all__
__all__ += _creation.__all__
__all__ += _elementwise.__all__
__all__ += _indexing.__all__
__all__ += _joining.__all__
__all__ += _products.__all__
__all__ += _reductions.__all__
__all__ += _views.__all__
_public.publish(globals(), {*__all__} - _NO_ARRAYS, _real_numpy)
__all__ += ["LostGradientError", "checkpoint", "gradcheck"]

# The whole list takes the composites, so `__getattr__` gives it when it is asked for.
_EAGER = globals().pop("__all__")
_SUBMODULES = ("fft", "lib", "linalg", "random", "special", "testing", "typing")

if _typing.TYPE_CHECKING:
    from dispatch.autograd import gradcheck
    from ops._interop.exchange import *
    from ops._matrices.contractions import *
    from ops._matrices.diagonals import *
    from ops._matrices.einsum import *
    from ops._numpy.calculus import *
    from ops._numpy.grids import *
    from ops._numpy.inspection import *
    from ops._numpy.numerics import *
    from ops._numpy.ordering import *
    from ops._numpy.rearranging import *
    from ops._numpy.selection import *
    from ops._numpy.statistics import *


def __getattr__(name: str) -> _typing.Any:
    from importlib import import_module

    if name in _SUBMODULES:
        return import_module(f"ops.{name}")
    if name == "gradcheck":
        return import_module("dispatch.autograd").gradcheck
    if name == "__all__":
        return sorted({*_EAGER, *import_module("ops._numpy.namespace").public_names()})
    if name.startswith("_") and not name.startswith(("__array_", "__version")):
        raise AttributeError(f"module 'ops' has no attribute {name!r}")
    return import_module("ops._numpy.namespace").lookup(name, globals())


def __dir__() -> list[str]:
    return __getattr__("__all__")
