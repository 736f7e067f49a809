"""NumPy's namespace on tensors that fuse and differentiate. Importing it registers everything.

Operators are defined here and now. Composites load on first use, and any other public name of
NumPy's is served by `ops._numpy.namespace`.
"""

# ruff: noqa: F401, F403

import sys as _sys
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

import functionalize as _functionalize
import fusers as _fusers
from dispatch import autograd as _autograd
from dispatch.autograd import (
    LostGradientError,
    enable_grad,
    grad,
    is_grad_enabled,
    no_grad,
    value_and_grad,
)
from dispatch.levels import BatchError
from dispatch.tools.lazy import LazyModule as _LazyModule
from ops import _former
from ops._core import above as _above
from ops._core import public as _public
from ops._core.convert import *
from ops._elementwise import *
from ops._interop import fortran as _fortran
from ops._matrices import decompositions as _decompositions
from ops._matrices.products import *
from ops._members import scalars as _scalars
from ops._numpy.activations import *
from ops._primitives import fourier as _fourier
from ops._primitives import indexing as _indexing
from ops._primitives import routines as _routines
from ops._primitives.creation import *
from ops._primitives.indexing import *
from ops._primitives.joining import *
from ops._primitives.reductions import *
from ops._primitives.views import *
from ops._tensor import Tensor

if _typing.TYPE_CHECKING:
    from dispatch.autograd import checkpoint, gradcheck
    from dispatch.transforms import (
        custom_jvp,
        custom_vjp,
        hessian,
        jacfwd,
        jacobian,
        jacrev,
        jvp,
        stop_gradient,
        vjp,
        vmap,
    )
    from ops._guards.faults import NaNError
    from ops._guards.nans import detect_nan
    from ops._guards.placing import default_device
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
    from ops._onnx.front import register_onnx, to_onnx
    from ops._redirect.finder import redirect

# For type checkers, which see for themselves the names that come by a star.
__all__ = [
    "BatchError",
    "LostGradientError",
    "NaNError",
    "Tensor",
    "bool",
    "bool_",
    "checkpoint",
    "complex64",
    "complex128",
    "custom_jvp",
    "custom_vjp",
    "default_device",
    "detect_nan",
    "dtype",
    "e",
    "enable_grad",
    "float16",
    "float32",
    "float64",
    "grad",
    "gradcheck",
    "hessian",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "intp",
    "is_grad_enabled",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jvp",
    "nan",
    "newaxis",
    "no_grad",
    "pi",
    "redirect",
    "register_onnx",
    "stop_gradient",
    "to_onnx",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "value_and_grad",
    "vjp",
    "vmap",
]  # fmt: skip
# The whole list takes the composites, so `__getattr__` gives it when it is asked for.
_NAMED = set(globals().pop("__all__"))
_STARRED = {name for name in globals() if not name.startswith("_")} - _NAMED
_public.publish(globals(), _STARRED, _real_numpy)

_SUBMODULES = {
    "emath": _LazyModule("ops.emath"),
    "fft": _LazyModule("ops.fft"),
    "lib": _LazyModule("ops.lib"),
    "linalg": _LazyModule("ops.linalg"),
    "polynomial": _LazyModule("ops.polynomial"),
    "random": _LazyModule("ops.random"),
    "scipy": _LazyModule("ops.scipy"),
    "special": _LazyModule("ops.special"),
    "testing": _LazyModule("ops.testing"),
    "tree": _LazyModule("ops.tree"),
    "typing": _LazyModule("ops.typing"),
}
# Each of these functions loads its module.
_LATE = {
    "NaNError": _LazyModule("ops._guards.faults"),
    "default_device": _LazyModule("ops._guards.placing"),
    "detect_nan": _LazyModule("ops._guards.nans"),
    "load_ipython_extension": _LazyModule("ops._redirect.notebook"),
    "redirect": _LazyModule("ops._redirect.finder"),
    "register_onnx": _LazyModule("ops._onnx.front"),
    "to_onnx": _LazyModule("ops._onnx.front"),
    "unload_ipython_extension": _LazyModule("ops._redirect.notebook"),
}
_LATE |= dict.fromkeys(
    ("custom_jvp", "custom_vjp", "hessian", "jacfwd", "jacobian", "jacrev", "jvp", "stop_gradient",
     "vjp", "vmap"),
    _LazyModule("dispatch.transforms"),
)  # fmt: skip
_namespace = _LazyModule("ops._numpy.namespace")

_above.lengths = _LazyModule("ops._matrices.lengths")
_above.errors = _LazyModule("ops._interop.errors")
_above.handover = _LazyModule("ops._interop.handover")
_above.retrying = _LazyModule("dispatch.transforms.retrying")
_above.folding = _LazyModule("ops._numpy.folding")
_above.indexing = _indexing
_above.ops = _sys.modules[__name__]
_fortran.wrap_all_routines()


def __getattr__(name: str) -> _typing.Any:
    if name in _SUBMODULES:
        return _SUBMODULES[name]()
    if name in _LATE:
        return getattr(_LATE[name], name)
    if name in ("checkpoint", "gradcheck"):
        return getattr(_autograd, name)
    if name == "__all__":
        return sorted(_NAMED | _STARRED | _namespace.public_names())
    if name.startswith("_") and not name.startswith(("__array_", "__version")):
        raise AttributeError(f"module 'ops' has no attribute {name!r}")
    return _namespace.lookup(name, globals())


def __dir__() -> list[str]:
    return __getattr__("__all__")
