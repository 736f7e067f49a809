"""keyfuse's counterpart of a module that has been imported, or of a name from one."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy

from dispatch.tools.lazy import LazyModule
from ops._core import above

_ROOTS: dict[str, Callable[[], Any]] = {
    "numpy": lambda: above.ops,
    "scipy": lambda: above.ops.scipy,
    "math": LazyModule("ops._redirect.math"),
    "cmath": LazyModule("ops._redirect.cmath"),
}
# These only pass on the names of NumPy's modules, of which the later hide the earlier.
_PYLAB = ("pylab", "matplotlib.pylab")
_IN_PYLAB = ("numpy.linalg", "numpy.random", "numpy.fft", "numpy")


def has_mirror(module: str) -> bool:
    return module.partition(".")[0] in _ROOTS or module in _PYLAB


def _module_for(name: str) -> Any:
    root, *path = name.split(".")
    if root not in _ROOTS or any(part.startswith("_") for part in path):
        return None
    try:
        return functools.reduce(getattr, path, _ROOTS[root]())
    except AttributeError:
        return None


def mirror(found: Any) -> Any:
    """Ours for one of the modules that are redirected. Anything else stays as it is."""
    ours = _module_for(found.__name__) if isinstance(found, ModuleType) else None
    return ours if isinstance(ours, ModuleType) else found


def mirror_name(module: str, name: str, found: Any) -> Any:
    """Ours for what `from module import name` has found."""
    if isinstance(found, ModuleType) or name.startswith("_"):
        return mirror(found)
    if module in _PYLAB or module.startswith(("numpy.core", "numpy._core")):
        for home in _IN_PYLAB:
            if home in sys.modules and vars(sys.modules[home]).get(name) is found:
                return mirror_name(home, name, found)
        return found
    return getattr(mirror(sys.modules[module]), name, found)


def mirror_star(module: str) -> None:
    """Follows `from module import *`. It adds no name: `ops.grad` must not hide the program's."""
    names, real = sys._getframe(1).f_locals, sys.modules[module]
    for name in getattr(real, "__all__", None) or [x for x in vars(real) if x[0] != "_"]:
        names[name] = mirror_name(module, name, names[name])


def original(ours: Any) -> Any:
    """NumPy's module or array class, or SciPy's class, where nothing else will do."""
    if ours is above.ops:
        return numpy
    if type(ours).__module__ == "ops._scipy.standins" and isinstance(ours, type):
        return ours._real  # type: ignore[attr-defined]
    return numpy.ndarray if ours is above.ops.ndarray else ours
