"""Random draws whose location or scale needs a gradient.

Each is a standard draw, moved and stretched. It takes the same numbers from the generator.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from dispatch.autograd.escapes import lost_gradient
from dispatch.tools.trees import objects_in
from ops._core import above
from ops._core.base import Tensor
from ops._core.convert import as_tensor, cast, has_gradient
from ops._elementwise import exp, isfinite, sqrt
from ops._interop.crossing import values_of
from ops._matrices.lapack import refusing

# Draws by the method in question, given its arguments.
Draw = Callable[..., Any]


def _doubles(*parameters: Any) -> tuple[list[Tensor], Any]:
    """The parameters, and zeros in the shape of them all."""
    given = [cast(as_tensor(each), numpy.dtype(float)) for each in parameters]
    return given, numpy.zeros(numpy.broadcast_shapes(*[each.shape for each in given]))


def _checked(scale: Tensor) -> Any:
    return refusing(scale, scale < 0, "the scale of a random draw must not be negative", 0)


def _located(draw: Draw, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    (loc, scale), origin = _doubles(loc, scale)
    return loc + _checked(scale) * draw(origin, 1.0, size)


def _scaled(draw: Draw, scale: Any = 1.0, size: Any = None) -> Any:
    (scale,), origin = _doubles(scale)
    return _checked(scale) * draw(origin + 1, size)


def _gamma(draw: Draw, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    if any(map(has_gradient, objects_in((shape,)))):
        raise lost_gradient("gamma: a draw has no derivative in its shape")
    (scale,), origin = _doubles(scale)
    return _checked(scale) * draw(shape, origin + 1, size)


def _uniform(
    draw: Draw, low: Any = 0.0, high: Any = 1.0, size: Any = None, *, is_ordered: bool = False
) -> Any:
    (low, high), origin = _doubles(low, high)
    is_bad = ~isfinite(high - low) | (is_ordered & (high < low))
    width = refusing(high - low, is_bad, "uniform: high - low must be finite, and not negative", 0)
    return low + width * draw(origin, 1.0, size)


def _multivariate(
    source: Any, draw: Callable[..., Any], mean: Any, cov: Any, size: Any = None, *args: Any,
    **options: Any,
) -> Any:  # fmt: skip
    (mean,), origin = _doubles(mean)
    (cov,), linalg = _doubles(cov)[0], above.ops.linalg
    # NumPy checks the arguments, and draws nothing.
    source.multivariate_normal(origin, values_of(cov), 0, *args, **options)
    method = options.get("method", "svd")
    if method == "cholesky":
        rows = linalg.cholesky(cov).T
    elif method == "eigh":
        values, vectors = linalg.eigh(cov)
        rows = (vectors * sqrt(abs(values))).T
    else:
        u, values, vh = linalg.svd(cov)
        rows = sqrt(values)[:, None] * (u.T if isinstance(source, numpy.random.Generator) else vh)
    shape = (*numpy.ravel(() if size is None else size).astype(int).tolist(), len(mean))
    return mean + draw(source, "standard_normal", shape) @ rows


_FORMULAS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("normal", "laplace", "logistic", "gumbel"), _located),
    **dict.fromkeys(("exponential", "rayleigh"), _scaled),
    "gamma": _gamma,
    "uniform": _uniform,
    "lognormal": lambda draw, mean=0.0, sigma=1.0, size=None: exp(
        _located(draw, mean, sigma, size)
    ),
}
METHODS = frozenset({*_FORMULAS, "multivariate_normal"})


def drawn(draw: Callable[..., Any], source: Any, method: str, /, *args: Any, **options: Any) -> Any:
    """`draw(source, method, ...)`, for one of `METHODS`."""
    if method == "multivariate_normal":
        return _multivariate(source, draw, *args, **options)
    if method == "uniform" and isinstance(source, numpy.random.Generator):
        options["is_ordered"] = True
    standard = "normal" if method == "lognormal" else method
    return _FORMULAS[method](lambda *given: draw(source, standard, *given), *args, **options)
