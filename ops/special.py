"""SciPy's special functions as ufuncs, which fuse on tensors. Using one imports SciPy.

In its array API mode, SciPy looks here first. Otherwise it would compute on a snapshot, and the
gradient would be lost with no error.
"""

import inspect
from typing import Any

import numpy

# SciPy writes this one in array API calls, which can be differentiated as its ufunc cannot.
_LEFT_TO_SCIPY = ("rel_entr",)


def __getattr__(name: str) -> Any:
    if not name.startswith("_") and name not in _LEFT_TO_SCIPY:
        import scipy.special

        found = inspect.unwrap(getattr(scipy.special, name))
        if isinstance(found, numpy.ufunc):
            return found
    raise AttributeError(f"module 'ops.special' has no attribute {name!r}")


def __dir__() -> list[str]:
    import scipy.special

    names = set(scipy.special.__all__) - set(_LEFT_TO_SCIPY)
    return [n for n in names if isinstance(inspect.unwrap(getattr(scipy.special, n)), numpy.ufunc)]
