"""The derivatives of the ufuncs of `scipy.special`, which become operators on first use.

An operand that has no formula, such as the order of a Bessel function, raises in backward.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

from ops import _elementwise as e
from ops._core.base import Tensor

_ROOT_PI = math.sqrt(math.pi)


class _Special:
    """`scipy.special`, which has been imported by the time that one of its ufuncs is called."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.modules["scipy.special"], name)


s = _Special()


def _real(operand: Any, out: Tensor) -> Tensor:
    return e.as_operand(operand, out.real)


def _density(x: Tensor) -> Any:
    return e.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def _hazard(x: Tensor) -> Any:
    """The slope of `log_ndtr`. Far to the left, both the density and `ndtr` underflow."""
    scaled = math.sqrt(2 / math.pi) / s.erfcx(x * -math.sqrt(0.5))
    return e.select_where(x.real < 0, scaled, _density(x) / s.ndtr(x))


def _bessel(family: str, order: Any, x: Any) -> Any:
    """From the neighbouring orders. The form that divides by `x` would fail at zero."""
    below, above = (getattr(s, family)(order + step, x) for step in (-1, 1))
    if family.startswith(("i", "k")):
        return (0.5 if family[0] == "i" else -0.5) * (below + above)
    return 0.5 * (below - above)


def _in_argument(family: str) -> dict[str, Any]:
    return {"y": lambda x, y, out: _bessel(family, _real(x, out), y)}


def _scaled_bessel(grad: Tensor, x: Any, y: Tensor, out: Tensor) -> Any:
    """The scale of `ive` depends on the real part alone."""
    by_scale = e.chain(grad, e.sign(y.real) * out.conj()).real
    return e.chain(grad, _bessel("ive", _real(x, out), y).conj()) - by_scale


def _power(x: Any, exponent: Any, out: Tensor) -> Any:
    return e.power(e.as_operand(x, out), exponent)


def _gamma_density(a: Any, x: Any, out: Tensor) -> Any:
    """In logarithms, but for the origin, where those would lose the next derivative."""
    a, x = _real(a, out), _real(x, out)
    at_origin = _power(x, a - 1, out) * e.exp(-x) * s.rgamma(a)
    return e.select_where(x == 0, at_origin, e.exp(s.xlogy(a - 1, x) - x - s.gammaln(a)))


def _beta_density(a: Any, b: Any, x: Any, out: Tensor) -> Any:
    a, b, x = (_real(each, out) for each in (a, b, x))
    at_ends = _power(x, a - 1, out) * _power(1 - x, b - 1, out) / s.beta(a, b)
    inside = e.exp(s.xlogy(a - 1, x) + s.xlog1py(b - 1, -x) - s.betaln(a, b))
    return e.select_where((x == 0) | (x == 1), at_ends, inside)


def _student_density(x: Any, y: Any, out: Tensor) -> Any:
    df = _real(x, out)
    return e.exp(-0.5 * (df + 1) * e.log1p(y * y / df) - s.betaln(0.5 * df, 0.5)) / e.sqrt(df)


def _psi_gap(a: Any, b: Any, out: Tensor) -> Any:
    return s.psi(_real(a, out)) - s.psi(_real(a, out) + b)


def _by_binomial(is_top: bool) -> Callable[..., Any]:
    """Where `y` is above `x`, by reflection, since the function is 0 at the poles of `psi`."""

    def slope(x: Any, y: Any, out: Tensor) -> Any:
        x, y = _real(x, out), _real(y, out)
        own, sign = (x + 1, 1) if is_top else (y + 1, -1)
        angle = math.pi * (x - y + 1)
        turning = (s.psi(own) - s.psi(y - x)) * e.sin(angle) / math.pi + e.cos(angle)
        is_reflected = (x > -1) & (y - x > 0.5)
        plain = out * (s.psi(own) - s.psi(x - y + 1))
        return sign * e.select_where(is_reflected, s.beta(x + 1, y - x) * turning, plain)

    return slope


def _times_log(log: Callable[..., Any], root: int) -> dict[str, Any]:
    """`x * log(y - root)`, which is 0 wherever `x` is."""

    def by_factor(x: Any, y: Any, out: Tensor) -> Any:
        y = e.as_operand(y, out)
        return e.select_where((x == 0) & (y == root), 0, log(y))

    return {"x": by_factor, "y": lambda x, y, out: e.chain(x, 1 / (e.as_operand(y, out) - root))}


def _log_ratio(x: Any, y: Any, out: Tensor) -> Any:
    return e.log(_real(x, out) / y)


def _ratio(x: Any, y: Any, out: Tensor) -> Any:
    return e.chain(x, 1 / _real(y, out))


def _reciprocal_gamma(x: Tensor, out: Tensor) -> Any:
    """By reflection on the left, where the function is 0 at the poles of `psi`."""
    angle = math.pi * x
    left = s.gamma(1 - x) * (e.cos(angle) - s.psi(1 - x) * e.sin(angle) / math.pi)
    return e.select_where(x.real < 0.5, left, -out * s.psi(x))


def _exprel_slope(x: Tensor, out: Tensor) -> Any:
    return 0.5 * s.hyp1f1(2.0, 3.0, x)


def _boxcox(log: Callable[..., Any], shift: int) -> dict[str, Any]:
    def by_power(x: Any, y: Any, out: Tensor) -> Any:
        logarithm = log(_real(x, out))
        return logarithm * logarithm * _exprel_slope(logarithm * y, out)

    return {"x": lambda x, y, out: _power(x + shift, y - 1, out), "y": by_power}


def _huber_excess(x: Any, y: Any, out: Tensor) -> Any:
    return e.relu(e.absolute(_real(y, out)) - x)


def _elliptic(a: float, factor: float) -> Callable[..., Any]:
    """As a hypergeometric function, which does not cancel at 0."""
    return lambda x: factor * s.hyp2f1(a, 1.5, 2.0, x)


def _lower_degree(name: str, factor: Any, degree: Any, *rest: Any) -> Any:
    """A polynomial's slope, as a multiple of one of the next lower degree."""
    lower = getattr(s, f"eval_{name}")(e.select_where(degree == 0, 0, degree - 1), *rest)
    return e.select_where(degree == 0, 0, factor * lower)


def _by_voigt(grad: Tensor, x: Any, y: Any, z: Any, out: Tensor) -> Any:
    x, sigma, gamma = (_real(each, out) for each in (x, y, z))
    place = (x + 1j * gamma) / (sigma * math.sqrt(2))
    slope = (1j / _ROOT_PI - place * s.wofz(place)) / (sigma * sigma * _ROOT_PI)
    by_sigma = -(out + x * slope.real - gamma * slope.imag) / sigma
    return tuple(e.chain(grad, each) for each in (slope.real, by_sigma, -slope.imag))


# By the name of the ufunc, whose operands are called x, y, z and u.
DERIVATIVES: dict[str, Any] = {
    # The gamma and beta families
    "gamma": lambda x, out: out * s.psi(x),
    "gammaln": lambda x: s.psi(x),
    "loggamma": lambda x: s.psi(x),
    "gammasgn": lambda: 0,
    "rgamma": _reciprocal_gamma,
    "psi": lambda x: s.zeta(2.0, x),
    "_zeta": {"y": lambda x, y, out: -_real(x, out) * s.zeta(_real(x, out) + 1, y)},
    "poch": {
        "x": lambda x, y, out: -out * _psi_gap(x, y, out),
        "y": lambda x, y, out: out * s.psi(_real(x, out) + y),
    },
    "beta": {
        "x": lambda x, y, out: out * _psi_gap(x, y, out),
        "y": lambda x, y, out: out * _psi_gap(y, x, out),
    },
    "betaln": {
        "x": lambda x, y, out: _psi_gap(x, y, out),
        "y": lambda x, y, out: _psi_gap(y, x, out),
    },
    "binom": {"x": _by_binomial(True), "y": _by_binomial(False)},
    "gammainc": {"y": lambda x, y, out: _gamma_density(x, y, out)},
    "gammaincc": {"y": lambda x, y, out: -_gamma_density(x, y, out)},
    "gammaincinv": {"y": lambda x, out: 1 / _gamma_density(x, out, out)},
    "gammainccinv": {"y": lambda x, out: -1 / _gamma_density(x, out, out)},
    "betainc": {"z": lambda x, y, z, out: _beta_density(x, y, z, out)},
    "betaincc": {"z": lambda x, y, z, out: -_beta_density(x, y, z, out)},
    "betaincinv": {"z": lambda x, y, out: 1 / _beta_density(x, y, out, out)},
    "stdtr": {"y": _student_density},
    # Error and normal functions
    "erf": lambda x: e.exp(-x * x) * (2 / _ROOT_PI),
    "erfc": lambda x: e.exp(-x * x) * (-2 / _ROOT_PI),
    "erfcx": lambda x, out: 2 * x * out - 2 / _ROOT_PI,
    "erfi": lambda x: e.exp(x * x) * (2 / _ROOT_PI),
    "erfinv": lambda out: e.exp(out * out) * (_ROOT_PI / 2),
    "erfcinv": lambda out: e.exp(out * out) * (-_ROOT_PI / 2),
    "dawsn": lambda x, out: 1 - 2 * x * out,
    "wofz": lambda x, out: 2j / _ROOT_PI - 2 * x * out,
    "voigt_profile": _by_voigt,
    "ndtr": _density,
    "log_ndtr": _hazard,
    "ndtri": lambda out: 1 / _density(out),
    "ndtri_exp": lambda out: 1 / _hazard(out),
    # Exponentials, logarithms and entropies
    "expit": lambda out: out * (1 - out),
    "log_expit": lambda x: e.sigmoid(-x),
    "logit": lambda x: 1 / (x * (1 - x)),
    "log1p": lambda x: 1 / (1 + x),
    "expm1": lambda x: e.exp(x),
    "exp2": lambda out: out * math.log(2),
    "exp10": lambda out: out * math.log(10),
    "exprel": _exprel_slope,
    "cosm1": lambda x: -e.sin(x),
    "sindg": lambda x: s.cosdg(x) * (math.pi / 180),
    "cosdg": lambda x: s.sindg(x) * (-math.pi / 180),
    "cbrt": lambda out: 1 / (3 * out * out),
    "xlogy": _times_log(e.log, 0),
    "xlog1py": _times_log(e.log1p, -1),
    "entr": lambda x: -1 - e.log(x),
    "rel_entr": {
        "x": lambda x, y, out: 1 + _log_ratio(x, y, out),
        "y": lambda x, y, out: -_ratio(x, y, out),
    },
    "kl_div": {"x": _log_ratio, "y": lambda x, y, out: 1 - _ratio(x, y, out)},
    "huber": {"x": _huber_excess, "y": lambda x, y: e.clip(y, -x, x)},
    "pseudo_huber": {
        "x": lambda x, y: (e.hypot(x, y) - x) ** 2 / e.hypot(x, y),
        "y": lambda x, y: x * y / e.hypot(x, y),
    },
    "boxcox": _boxcox(e.log, 0),
    "boxcox1p": _boxcox(e.log1p, 1),
    "_lambertw": {"x": lambda out: e.exp(-out) / (1 + out)},
    # Bessel functions
    "j0": lambda x: -s.j1(x),
    "j1": lambda x: _bessel("jv", 1.0, x),
    "y0": lambda x: -s.y1(x),
    "y1": lambda x, out: s.y0(x) - out / x,
    "i0": lambda x: s.i1(x),
    "i1": lambda x: _bessel("iv", 1.0, x),
    "k0": lambda x: -s.k1(x),
    "k1": lambda x, out: -s.k0(x) - out / x,
    "i0e": lambda x, out: s.i1e(x) - e.sign(x) * out,
    "i1e": lambda x, out: _bessel("ive", 1.0, x) - e.sign(x) * out,
    "k0e": lambda x, out: out - s.k1e(x),
    "k1e": lambda x, out: out - s.k0e(x) - out / x,
    **{name: _in_argument(name) for name in ("jv", "yv", "iv", "kv", "hankel1", "hankel2")},
    "yn": {"y": lambda x, y, out: _bessel("yv", e.trunc(_real(x, out)), y)},
    "kn": {"y": lambda x, y, out: _bessel("kv", e.trunc(_real(x, out)), y)},
    "ive": {"y": _scaled_bessel},
    "kve": {"y": lambda x, y, out: out + _bessel("kve", _real(x, out), y)},
    # Orthogonal polynomials
    "eval_legendre": {"y": lambda x, y: _lower_degree("gegenbauer", 1, x, 1.5, y)},
    "eval_chebyt": {"y": lambda x, y: _lower_degree("chebyu", x, x, y)},
    "eval_chebyu": {"y": lambda x, y: _lower_degree("gegenbauer", 2, x, 2.0, y)},
    "eval_gegenbauer": {"z": lambda x, y, z: _lower_degree("gegenbauer", 2 * y, x, y + 1.0, z)},
    "eval_hermite": {"y": lambda x, y: _lower_degree("hermite", 2 * x, x, y)},
    "eval_hermitenorm": {"y": lambda x, y: _lower_degree("hermitenorm", x, x, y)},
    "eval_laguerre": {"y": lambda x, y: _lower_degree("genlaguerre", -1, x, 1.0, y)},
    "eval_genlaguerre": {"z": lambda x, y, z: _lower_degree("genlaguerre", -1, x, y + 1.0, z)},
    "eval_jacobi": {
        "u": lambda x, y, z, u: _lower_degree("jacobi", (x + y + z + 1) / 2, x, y + 1.0, z + 1.0, u)
    },
    # Integrals and hypergeometric functions
    "exp1": lambda x: -e.exp(-x) / x,
    "expi": lambda x: e.exp(x) / x,
    "ellipk": _elliptic(1.5, math.pi / 8),
    "ellipe": _elliptic(0.5, -math.pi / 8),
    "hyp1f1": {"z": lambda x, y, z, out: _real(x, out) / y * s.hyp1f1(x + 1.0, y + 1.0, z)},
    "hyp2f1": {
        "u": lambda x, y, z, u, out: _real(x, out) * y / z * s.hyp2f1(x + 1.0, y + 1.0, z + 1.0, u)
    },
}
