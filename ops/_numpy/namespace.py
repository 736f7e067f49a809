"""The part of the namespace that loads on first use, so that `import ops` stays quick."""

from __future__ import annotations

from typing import Any

import numpy

from dispatch.tools.paths import claim
from ops._core import public
from ops._interop import exchange
from ops._interop.fallback import FORMULAS, counterpart, needs_formula, run_in_numpy
from ops._interop.foreign import fused
from ops._matrices import contractions, diagonals, einsum
from ops._numpy import (
    calculus,
    grids,
    histograms,  # noqa: F401
    inspection,
    numerics,
    ordering,
    polynomials,  # noqa: F401
    rare,  # noqa: F401
    rearranging,
    selection,
    statistics,
    vectorizing,
)

COMPOSITES: dict[str, Any] = {
    name: getattr(module, name)
    for module in (
        calculus, contractions, diagonals, einsum, exchange, grids, inspection, numerics,
        ordering, rearranging, selection, statistics, vectorizing,
    )
    for name in module.__all__
}  # fmt: skip
COMPOSITES["ufunc"] = public.ufunc

# These take no arrays, and the fallback's own errstate would get in the way of some.
_UNWRAPPED = {
    "__version__", "broadcast_shapes", "get_printoptions", "getbufsize", "geterr", "geterrcall",
    "isdtype", "issubdtype", "iterable", "printoptions", "promote_types", "set_printoptions",
    "setbufsize", "seterr", "seterrcall", "test",
}  # fmt: skip


def _with_outputs(ufunc: numpy.ufunc) -> Any:
    def call(*args: Any, **options: Any) -> Any:
        given = args[ufunc.nin :]
        if not (given or options) and needs_formula(ufunc, args):
            return FORMULAS[ufunc](*args)
        out = (*given, *[None] * (ufunc.nout - len(given)))
        return run_in_numpy(ufunc, args[: ufunc.nin], {"out": out, **options})

    call.__name__ = call.__qualname__ = ufunc.__name__
    call.__module__, call.__doc__ = "ops", ufunc.__doc__
    return call


def public_names() -> set[str]:
    """NumPy's, less the tools for building and testing NumPy itself."""
    names = {*numpy.__all__, *COMPOSITES} - {"core", "f2py", "test"}
    return {name for name in names if not name.startswith("_") or name.endswith("__")}


def lookup(name: str, namespace: dict[str, Any]) -> Any:
    """Ours if there is one, else NumPy's: a ufunc fused, any other function by the fallback."""
    original = vars(numpy).get(name)
    if name in COMPOSITES:
        found = COMPOSITES[name]
    elif name in _UNWRAPPED:
        return namespace.setdefault(name, getattr(numpy, name))
    elif isinstance(original, numpy.ufunc):
        found = fused(original) or _with_outputs(original)
    else:
        return counterpart(numpy, name, namespace)
    found = namespace.setdefault(name, public.public(found, name, "ops", numpy))
    claim(namespace, [name])
    return found
