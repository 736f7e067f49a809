"""Densities and distribution functions of `scipy.stats`, in the value and in the parameters."""

from __future__ import annotations

import functools
import inspect
import math
from typing import Any, NamedTuple

import numpy
from scipy import special as s
from scipy import stats

from dispatch.autograd.node import cut
from dispatch.data.scalars import as_numbers
from dispatch.tools.trees import mapped
from ops._core.base import Tensor
from ops._core.convert import as_tensor, cast, unboxed
from ops._elementwise import exp, expm1, hypot, log, log1p, where
from ops._matrices import lapack
from ops._scipy.border import (
    Function,
    crossed,
    form,
    form_of,
    is_live,
    refuse_replay,
    run_in_scipy,
)
from ops._scipy.operators import inexact
from ops._scipy.standins import Tracked, adopt_instances

_INF, _LOG_ROOT_TAU = math.inf, 0.5 * math.log(math.tau)


class Family(NamedTuple):
    """A distribution with no location or scale. Each function takes a value, and then the shapes.

    Both tails are stated, since either as 1 less the other would cancel.
    """

    log_density: Function
    cdf: Function
    sf: Function
    support: Function = lambda *shapes: (-_INF, _INF)
    is_valid: Function = lambda *shapes: functools.reduce(numpy.minimum, shapes, 1) > 0


def _symmetric(log_density: Function, cdf: Function) -> Family:
    return Family(log_density, cdf, lambda x, *shapes: cdf(-x, *shapes))


def _positive(*shapes: Any) -> tuple[float, float]:
    return 0, _INF


def _unit(*shapes: Any) -> tuple[float, float]:
    return 0, 1


def _normal(x: Any) -> Any:
    return -0.5 * x * x - _LOG_ROOT_TAU


def _student(x: Any, df: Any) -> Any:
    peak = log(s.poch(df / 2, 0.5) / (math.pi * df) ** 0.5)
    return where(df == _INF, _normal(x), peak - (df + 1) / 2 * log1p(x * x / df))


def _gamma(x: Any, a: Any) -> Any:
    return s.xlogy(a - 1, x) - x - s.gammaln(a)


def _log_choices(n: Any, k: Any) -> Any:
    return s.gammaln(n + 1) - s.gammaln(k + 1) - s.gammaln(n - k + 1)


def _is_chance(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


FAMILIES = {
    "norm": _symmetric(_normal, s.ndtr),
    "t": _symmetric(_student, lambda x, df: s.stdtr(df, x)),
    "cauchy": _symmetric(
        lambda x: -math.log(math.pi) - 2 * log(hypot(x, 1)),
        lambda x: numpy.arctan2(1, -x) / math.pi,
    ),
    "laplace": _symmetric(
        lambda x: -abs(x) - math.log(2), lambda x: where(x > 0, 1 - exp(-x) / 2, exp(x) / 2)
    ),
    "logistic": _symmetric(lambda x: s.log_expit(x) + s.log_expit(-x), s.expit),
    "gumbel_r": Family(lambda x: -x - exp(-x), lambda x: exp(-exp(-x)), lambda x: -expm1(-exp(-x))),
    "uniform": Family(lambda x: 0 * x, lambda x: x, lambda x: 1 - x, _unit),
    "expon": Family(lambda x: -x, lambda x: -expm1(-x), lambda x: exp(-x), _positive),
    "halfnorm": Family(
        lambda x: _normal(x) + math.log(2),
        lambda x: s.erf(x / math.sqrt(2)),
        lambda x: 2 * s.ndtr(-x),
        _positive,
    ),
    "halfcauchy": Family(
        lambda x: math.log(2 / math.pi) - log1p(x * x),
        lambda x: numpy.arctan(x) * (2 / math.pi),
        lambda x: numpy.arctan2(1, x) * (2 / math.pi),
        _positive,
    ),
    "gamma": Family(
        _gamma, lambda x, a: s.gammainc(a, x), lambda x, a: s.gammaincc(a, x), _positive
    ),
    "chi2": Family(
        lambda x, df: _gamma(x / 2, df / 2) - math.log(2),
        lambda x, df: s.gammainc(df / 2, x / 2),
        lambda x, df: s.gammaincc(df / 2, x / 2),
        _positive,
    ),
    "invgamma": Family(
        lambda x, a: where(x == 0, -_INF, _gamma(1 / x, a) - 2 * log(x)),
        lambda x, a: s.gammaincc(a, 1 / x),
        lambda x, a: s.gammainc(a, 1 / x),
        _positive,
    ),
    "lognorm": Family(
        lambda x, sigma: where(x == 0, -_INF, _normal(log(x) / sigma) - log(sigma * x)),
        lambda x, sigma: s.ndtr(log(x) / sigma),
        lambda x, sigma: s.ndtr(-log(x) / sigma),
        _positive,
    ),
    "weibull_min": Family(
        lambda x, c: log(c) + s.xlogy(c - 1, x) - x**c,
        lambda x, c: -expm1(-(x**c)),
        lambda x, c: exp(-(x**c)),
        _positive,
    ),
    "pareto": Family(
        lambda x, b: log(b) - (b + 1) * log(x),
        lambda x, b: -expm1(-b * log(x)),
        lambda x, b: x**-b,
        lambda b: (1, _INF),
    ),
    "beta": Family(
        lambda x, a, b: s.xlogy(a - 1, x) + s.xlog1py(b - 1, -x) - s.betaln(a, b),
        lambda x, a, b: s.betainc(a, b, x),
        lambda x, a, b: s.betaincc(a, b, x),
        _unit,
    ),
    "poisson": Family(
        lambda k, mu: _gamma(mu, k + 1),
        lambda k, mu: s.gammaincc(k + 1, mu),
        lambda k, mu: s.gammainc(k + 1, mu),
        _positive,
        lambda mu: mu >= 0,
    ),
    "bernoulli": Family(
        lambda k, p: s.xlogy(k, p) + s.xlog1py(1 - k, -p),
        lambda k, p: 1 - p,
        lambda k, p: p,
        _unit,
        _is_chance,
    ),
    "binom": Family(
        lambda k, n, p: _log_choices(n, k) + s.xlogy(k, p) + s.xlog1py(n - k, -p),
        lambda k, n, p: s.betaincc(k + 1, n - k, p),
        lambda k, n, p: s.betainc(k + 1, n - k, p),
        lambda n, p: (0, n),
        lambda n, p: (n >= 0) & (n == numpy.floor(n)) & _is_chance(p),
    ),
    "nbinom": Family(
        lambda k, n, p: _log_choices(n + k - 1, k) + n * log(p) + s.xlog1py(k, -p),
        lambda k, n, p: s.betainc(n, k + 1, p),
        lambda k, n, p: s.betaincc(n, k + 1, p),
        _positive,
        lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    ),
    "geom": Family(
        lambda k, p: s.xlog1py(k - 1, -p) + log(p),
        lambda k, p: -expm1(k * log1p(-p)),
        lambda k, p: (1 - p) ** k,
        lambda p: (1, _INF),
        lambda p: (p > 0) & (p <= 1),
    ),
}
# Tails that underflow long before their logarithms do, and quantiles.
_OTHERS: dict[tuple[str, str], Function] = {
    ("norm", "logcdf"): s.log_ndtr,
    ("norm", "logsf"): lambda x: s.log_ndtr(-x),
    ("norm", "ppf"): s.ndtri,
    ("lognorm", "logcdf"): lambda x, sigma: s.log_ndtr(log(x) / sigma),
    ("lognorm", "logsf"): lambda x, sigma: s.log_ndtr(-log(x) / sigma),
    ("lognorm", "ppf"): lambda q, sigma: exp(sigma * s.ndtri(q)),
    ("uniform", "ppf"): lambda q: q,
    ("expon", "ppf"): lambda q: -log1p(-q),
    ("weibull_min", "ppf"): lambda q, c: (-log1p(-q)) ** (1 / c),
    ("gamma", "ppf"): lambda q, a: s.gammaincinv(a, q),
    ("beta", "ppf"): lambda q, a, b: s.betaincinv(a, b, q),
    ("logistic", "ppf"): s.logit,
    ("logistic", "logcdf"): s.log_expit,
    ("logistic", "logsf"): lambda x: s.log_expit(-x),
    ("laplace", "logcdf"): lambda x: where(x > 0, log1p(-exp(-x) / 2), x - math.log(2)),
    ("laplace", "logsf"): lambda x: where(x < 0, log1p(-exp(x) / 2), -x - math.log(2)),
    ("gumbel_r", "logcdf"): lambda x: -exp(-x),
    ("expon", "logsf"): lambda x: -x,
    ("weibull_min", "logsf"): lambda x, c: -(x**c),
    ("geom", "logsf"): lambda k, p: k * log1p(-p),
}
METHODS = ("logpdf", "pdf", "logpmf", "pmf", "cdf", "sf", "logcdf", "logsf", "ppf")


def _is_discrete(name: str) -> bool:
    return isinstance(getattr(stats, name), stats.rv_discrete)


@functools.cache
def _parameters(name: str) -> inspect.Signature:
    shapes = (getattr(stats, name).shapes or "").replace(",", " ").split()
    defaults = dict.fromkeys(shapes, inspect.Parameter.empty) | {"loc": 0.0}
    if not _is_discrete(name):
        defaults["scale"] = 1.0
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(n, kind, default=d) for n, d in defaults.items()])


def _double(data: Any) -> Tensor:
    return cast(as_tensor(data), numpy.dtype(float))


def _log_density(name: str, x: Any, shapes: list[Tensor]) -> Any:
    family = FAMILIES[name]
    low, high = family.support(*shapes)
    is_outside = (x < low) | (x > high) | numpy.isinf(x)
    if _is_discrete(name):
        is_outside = is_outside | (x > numpy.floor(x))
    return where(is_outside, -_INF, family.log_density(x, *shapes))


def _tail(name: str, method: str, x: Any, shapes: list[Tensor]) -> Any:
    family, is_discrete = FAMILIES[name], _is_discrete(name)
    (low, high), x = family.support(*shapes), numpy.floor(cut(x)) if is_discrete else x
    own, other, ends = family.cdf, family.sf, [0.0, 1.0]
    if method.endswith("sf"):
        own, other, ends = other, own, ends[::-1]
    value = _OTHERS.get((name, method), own)(x, *shapes)
    if method.startswith("log"):
        ends = [0.0 if each else -_INF for each in ends]
        if (name, method) not in _OTHERS:
            value = where(value > 0.5, log1p(-other(x, *shapes)), log(value))
    return where(x < low if is_discrete else x <= low, ends[0], where(x >= high, ends[1], value))


def _evaluated(name: str, method: str, /, *args: Any, **options: Any) -> Any:
    if not args:
        args = tuple(options.pop(each) for each in ("x", "k", "q") if each in options)
    given = _parameters(name).bind(*args[1:], **options)
    given.apply_defaults()
    x, named = _double(args[0]), {key: _double(each) for key, each in given.arguments.items()}
    loc, scale = named.pop("loc"), named.pop("scale", 1.0)
    shapes, standard = list(named.values()), (x - loc) / scale
    if method == "ppf":
        value = where(_is_chance(x), loc + scale * _OTHERS[name, method](x, *shapes), math.nan)
    elif method.endswith(("pdf", "pmf")):
        value = _log_density(name, standard, shapes) - log(scale)
        value = value if method.startswith("log") else exp(value)
    else:
        value = _tail(name, method, standard, shapes)
    is_valid = FAMILIES[name].is_valid(*shapes) & (scale > 0) & ~numpy.isnan(standard)
    return unboxed(where(is_valid, value, math.nan))


def _drawn(
    name: str, /, *args: Any, size: Any = None, random_state: Any = None, **named: Any
) -> Any:
    """Differentiable in the location and the scale."""
    if len(args) > len(_parameters(name).parameters):
        *args, size = args  # type: ignore[assignment]
    given = _parameters(name).bind(*args, **named)
    given.apply_defaults()
    *shapes, loc, scale = given.args
    if is_live(shapes):
        return NotImplemented
    loc, scale = _double(loc), _double(scale)
    scale = lapack.refusing(scale, ~(scale >= 0), "rvs: the scale must be positive", 0)
    origin = numpy.zeros(numpy.broadcast_shapes(loc.shape, scale.shape))
    draw = getattr(stats, name).rvs
    return loc + scale * run_in_scipy(draw, *shapes, origin, size=size, random_state=random_state)


@form(stats.entropy)
def entropy(pk: Any, qk: Any = None, base: Any = None, axis: int = 0, **options: Any) -> Any:
    if options or axis is None:
        return NotImplemented
    if base is not None and base <= 0:
        raise ValueError(f"entropy: base must be positive, got {base}")
    given = numpy.broadcast_arrays(*[inexact(each) for each in (pk, qk) if each is not None])
    shares = [each / each.sum(axis, keepdims=True) for each in given]
    total = (s.entr if qk is None else s.rel_entr)(*shares).sum(axis)
    return total if base is None else total / math.log(base)


def _multivariate(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    if allow_singular or isinstance(cov, stats.Covariance):
        return NotImplemented
    x, cov = _double(x), _double(1 if cov is None else cov)
    mean = _double(numpy.zeros(len(cov) if cov.ndim > 1 else 1) if mean is None else mean)
    size = mean.size
    if cov.ndim < 2 and cov.size in (1, size):
        cov = cov * numpy.eye(size)
    if cov.shape != (size, size) or (mean.ndim > 1 and size > 1):
        raise ValueError(f"a mean of shape {mean.shape} does not fit a covariance of {cov.shape}")
    errors = (x.reshape(-1, 1) if size == 1 and x.ndim < 2 else x) - mean.reshape(size)
    factor = lapack.cholesky(cov)
    white = lapack.solve_triangular(factor, errors.reshape(-1, size).T, True)
    value = -0.5 * (white * white).sum(0) - log(factor.diagonal()).sum() - size * _LOG_ROOT_TAU
    return unboxed(value.reshape(errors.shape[:-1]).squeeze())


def _exponential(log_density: Function) -> Function:
    def density(*args: Any, **options: Any) -> Any:
        value = log_density(*args, **options)
        return value if value is NotImplemented else exp(value)

    return density


form(stats.multivariate_normal.logpdf)(_multivariate)
form(stats.multivariate_normal.pdf)(_exponential(_multivariate))


class Frozen(Tracked):
    """A distribution with its parameters, of which some are live."""

    _settable = ("args", "kwds")

    def __init__(self, family: Any, kind: type, /, *args: Any, **options: Any) -> None:
        self._family, self._kind, self.args, self.kwds = family, kind, args, options

    def _tensors(self) -> tuple[Any, ...]:
        return self.args, self.kwds

    def _lowered(self, lower: Function) -> Any:
        args, options = mapped(lower, self._tensors())
        return self._family(*args, **options)

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._family, name, None) if name in (*METHODS, "rvs") else None
        if method is None:
            return super().__getattr__(name)
        refuse_replay(name)
        call = crossed(method, *form_of(method))
        if name == "rvs":
            return lambda size=None, random_state=None: as_numbers(
                call(*self.args, **self.kwds, size=size, random_state=random_state)
            )
        return lambda x: as_numbers(call(x, *self.args, **self.kwds))


def _of_frozen(method: str) -> Function:
    """The form of a method of a distribution whose parameters are constant."""

    def evaluated(frozen: Any, x: Any) -> Any:
        if isinstance(frozen, _FROZEN_MULTIVARIATE):
            ours = form_of(getattr(stats.multivariate_normal, method))[0]
            args, options = (frozen.mean, frozen.cov, frozen.allow_singular), {}
        else:
            family = getattr(stats, str(frozen.dist.name), None)
            is_known = type(family) is type(frozen.dist)
            ours = form_of(getattr(family, method))[0] if is_known else None
            args, options = frozen.args, frozen.kwds
        return ours(x, *args, **options) if ours else NotImplemented

    return evaluated


_FROZEN_MULTIVARIATE = type(stats.multivariate_normal())
_FROZEN = {False: type(stats.norm()), True: type(stats.poisson(1))}


@form(stats.multivariate_normal)
def _frozen_normal(mean: Any = None, cov: Any = 1, *args: Any, **options: Any) -> Frozen:
    """SciPy factors the covariance now, so a later write to it does not count."""
    cov = cov if cov is None or isinstance(cov, stats.Covariance) else as_tensor(cov).copy()
    return Frozen(stats.multivariate_normal, _FROZEN_MULTIVARIATE, mean, cov, *args, **options)


def _declare() -> None:
    for name in FAMILIES:
        family = getattr(stats, name)
        form(family)(functools.partial(Frozen, family, _FROZEN[_is_discrete(name)]))
        for method in METHODS:
            if hasattr(family, method) and (method != "ppf" or (name, method) in _OTHERS):
                form(getattr(family, method))(functools.partial(_evaluated, name, method))
        if not _is_discrete(name):
            form(family.rvs)(functools.partial(_drawn, name))
    for kind in (*_FROZEN.values(), _FROZEN_MULTIVARIATE):
        adopt_instances(kind, {method: _of_frozen(method) for method in METHODS})


_declare()
