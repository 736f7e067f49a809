"""Formulas, as in `rare.py`, for the six families of series in `numpy.polynomial`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy

from ops._core import above
from ops._core.base import Tensor
from ops._core.convert import as_tensor, asarray
from ops._interop.crossing import values_of
from ops._interop.fallback import FORMULAS
from ops._numpy.polynomials import fitted
from ops._primitives.views import moveaxis


class Family(NamedTuple):
    """`step(k, x)` gives the `a` and `b` of `P[k + 1] = a * P[k] - b * P[k - 1]`."""

    prefix: str
    kind: str
    step: Callable[[int, Any], tuple[Any, Any]]


FAMILIES = {
    "polynomial": Family("poly", "Polynomial", lambda k, x: (x, 0)),
    "chebyshev": Family("cheb", "Chebyshev", lambda k, x: (2 * x if k else x, 1)),
    "legendre": Family("leg", "Legendre", lambda k, x: (x * (2 * k + 1) / (k + 1), k / (k + 1))),
    "laguerre": Family("lag", "Laguerre", lambda k, x: ((2 * k + 1 - x) / (k + 1), k / (k + 1))),
    "hermite": Family("herm", "Hermite", lambda k, x: (2 * x, 2 * k)),
    "hermite_e": Family("herme", "HermiteE", lambda k, x: (x, k)),
}


def _vector(data: Any) -> Any:
    x = as_tensor(data)
    return (x if x.ndim else x[None]) + 0.0


def _operand(x: Any) -> Any:
    """A Python number stays weak."""
    return x if isinstance(x, int | float | complex) else as_tensor(x)


def _val(family: Family, x: Any, c: Any, tensor: bool = True) -> Any:
    """Clenshaw's recurrence."""
    x, c = _operand(x), _vector(c)
    c = c[(..., *[None] * numpy.ndim(x))] if tensor else c
    total, later = c[-1] + 0 * x, None
    for k in reversed(range(len(c) - 1)):
        term, weight = c[k] + family.step(k, x)[0] * total, family.step(k + 1, 0)[1]
        total, later = term if later is None or not weight else term - weight * later, total
    return total


def _in_dimensions(family: Family, names: str, is_grid: bool, *args: Any, **named: Any) -> Any:
    *places, c = *args, *[named.pop(name) for name in f"{names}c"[len(args) :]]
    if named or len(places) != len(names):
        raise TypeError(f"expected the arguments {', '.join(names)} and c")
    if not is_grid and len({as_tensor(each).shape for each in places}) > 1:
        raise ValueError(f"{', '.join(names)} are incompatible")
    for axis, x in enumerate(places):
        c = _val(family, x, c, is_grid or not axis)
    return c


def _vander(family: Family, x: Any, deg: int) -> Any:
    numpy.polynomial.polynomial.polyvander([], deg)
    x = _vector(x)
    columns = [0 * x + 1]
    for k in range(deg):
        a, b = family.step(k, x)
        columns.append(a * columns[k] - b * columns[k - 1] if k and b else a * columns[k])
    return moveaxis(above.ops.stack(columns), 0, -1)


def _fit(
    family: Family, original: Any, x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False,
    w: Any = None,
) -> Any:  # fmt: skip
    # NumPy checks the arguments, and warns of a poor fit.
    size = len(original(*values_of((x, y, deg, rcond, True, w)))[0])
    degrees = numpy.sort(values_of(deg)) if numpy.ndim(deg) else numpy.arange(size)
    found, basis, rest = fitted(_vander(family, x, size - 1)[:, degrees], y, w, rcond)
    found = asarray(numpy.eye(size)[:, degrees], basis.dtype, device=basis.device) @ found
    return (found, rest) if full else found


def _affine(original: Any, c: Any, axis: int, *settings: Any) -> Any:
    """A derivative or an integral, whose matrix is what NumPy makes of the identity."""
    c, settings = moveaxis(_vector(c), axis, -1), tuple(map(numpy.asarray, settings))
    basis = numpy.eye(c.shape[-1], c.shape[-1] + 1, dtype=c.dtype)
    columns = asarray(original(basis, *[each[()] for each in settings]), device=c.device)
    return moveaxis(c @ (columns[:, :-1] - columns[:, -1:]).T + columns[:, -1], -1, axis)


def _der(original: Any, c: Any, m: int = 1, scl: Any = 1, axis: int = 0) -> Any:
    return _affine(original, c, axis, m, scl)


def _int(
    original: Any, c: Any, m: int = 1, k: Any = (), lbnd: Any = 0, scl: Any = 1, axis: int = 0
) -> Any:
    return _affine(original, c, axis, m, k, lbnd, scl)


def _from_roots(x: Any, r: Any, tensor: bool = True) -> Tensor:
    x, r = _operand(x), _vector(r)
    if not tensor and numpy.ndim(x) >= r.ndim:
        raise ValueError("x.ndim must be < r.ndim when tensor == False")
    return (x - (r[(..., *[None] * numpy.ndim(x))] if tensor else r)).prod(0)


def _declare(module: ModuleType, family: Family) -> None:
    def original(name: str) -> Any:
        return getattr(module, family.prefix + name)

    formulas: dict[str, Any] = {
        "val": (_val, family), "vander": (_vander, family), "fit": (_fit, family, original("fit")),
        "der": (_der, original("der")), "int": (_int, original("int")),
        "val2d": (_in_dimensions, family, "xy", False),
        "val3d": (_in_dimensions, family, "xyz", False),
        "grid2d": (_in_dimensions, family, "xy", True),
        "grid3d": (_in_dimensions, family, "xyz", True),
    }  # fmt: skip
    for name, parts in formulas.items():
        FORMULAS[original(name)] = functools.partial(*parts)


for _name, _family in FAMILIES.items():
    _declare(getattr(numpy.polynomial, _name), _family)
FORMULAS[numpy.polynomial.polynomial.polyvalfromroots] = _from_roots
