"""The modules of `ops.scipy`. Each is made when it is imported, and fills as its names are used."""

from __future__ import annotations

import enum
import functools
import importlib.util
import inspect
import pkgutil
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy

from dispatch.tools.lazy import LazyModule
from ops._interop.fortran import is_fortran_routine
from ops._scipy.border import crossed, form_of, published
from ops._scipy.standins import Proxy, class_proxy

_SPARSE = LazyModule("ops._scipy.sparse.construction")
# By subpackage: the modules that declare its forms, and those of the objects that it gives.
_DECLARING = {
    **dict.fromkeys(("fft", "fftpack"), (LazyModule("ops._scipy.sampled.fft"),)),
    "integrate": [LazyModule("ops._scipy.sampled.integrate")],
    "interpolate": [
        LazyModule("ops._scipy.sampled.splines"),
        LazyModule("ops._scipy.sampled.grids"),
    ],
    "ndimage": [LazyModule("ops._scipy.sampled.ndimage"), LazyModule("ops._scipy.sampled.warping")],
    "optimize": [LazyModule("ops._scipy.optimize")],
    "signal": [LazyModule("ops._scipy.sampled.signal")],
    "linalg": [LazyModule("ops._scipy.linalg"), LazyModule("ops._scipy.banded")],
    "sparse": [_SPARSE, LazyModule("ops._scipy.sparse.iterative")],
    "io": [_SPARSE],
    "spatial": [LazyModule("ops._scipy.spatial")],
    "special": [LazyModule("ops._scipy.special")],
    "stats": [LazyModule("ops._scipy.stats")],
}
# These take no arrays, and are told by their identity.
_KEPT = (BaseException, enum.Enum, dict, tuple)


def _from_scipy(item: Any) -> bool:
    """Compiled routines often name no module, or one without its package."""
    return not str(getattr(item, "__module__", "")).startswith(("numpy", "builtins", "typing"))


def _is_distribution(item: Any) -> bool:
    return hasattr(item, "rvs")


@functools.cache
def _function(original: Any, module: str, name: str) -> Any:
    return published(original, crossed(original, *form_of(original)), module, name)


def _mirrored(found: Any, module: str, name: str) -> Any:
    if isinstance(found, ModuleType):
        is_scipys = found.__name__.partition(".")[0] == "scipy"
        return pkgutil.resolve_name(f"ops.{found.__name__}") if is_scipys else found
    # A ufunc hands tensors to their operators by itself. SciPy's array API mode wraps some.
    if inspect.isfunction(found) and isinstance(inspect.unwrap(found), numpy.ufunc):
        return inspect.unwrap(found)
    if not callable(found) or isinstance(found, numpy.ufunc) or not _from_scipy(found):
        return found
    if inspect.isclass(found):
        is_kept = issubclass(found, _KEPT) and form_of(found)[0] is None
        return found if is_kept else class_proxy(found)  # type: ignore[arg-type]
    if inspect.isroutine(found) or is_fortran_routine(found):
        return _function(found, module, name)
    return Proxy(found, f"{module}:{name}") if _is_distribution(found) else found


def attribute(namespace: dict[str, Any], name: str) -> Any:
    """The `__getattr__` of a mirror, given its globals."""
    module = namespace["__name__"]
    real = pkgutil.resolve_name(module.removeprefix("ops."))
    if name == "__all__":
        return getattr(real, name, None) or [each for each in dir(real) if each[0] != "_"]
    if name.startswith("__") and name != "__version__":
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    found = getattr(real, name)
    if callable(found):
        for declaring in _DECLARING.get(f"{module}.".split(".")[2], ()):
            declaring()
    return namespace.setdefault(name, _mirrored(found, module, name))


class Finder:
    """Lets `import` find a mirror for each module of SciPy's."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("ops.scipy."):
            return None
        real = importlib.util.find_spec(name.removeprefix("ops."))
        is_package = real is not None and real.submodule_search_locations is not None
        return real and ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        real = pkgutil.resolve_name(module.__name__.removeprefix("ops."))
        vars(module).update(
            __doc__=real.__doc__,
            __getattr__=functools.partial(attribute, vars(module)),
            __dir__=lambda: dir(real),
        )
