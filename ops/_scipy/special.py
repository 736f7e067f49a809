"""The functions of `scipy.special` that are no ufuncs. Those have their rules in `ops._interop`."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy
from scipy import special

from dispatch import Operator
from dispatch.autograd.node import cut
from ops._core.base import Tensor
from ops._core.convert import as_tensor, unboxed
from ops._elementwise import as_operand, chain
from ops._matrices.lapack import refusing
from ops._numpy import activations, numerics
from ops._scipy.border import constant, form, has_derivative
from ops._scipy.operators import define, inexact


@form(special.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = numpy.atleast_1d(inexact(a))
    if b is not None:
        a, b = numpy.broadcast_arrays(a, as_tensor(b))
    heights = cut(a).real if b is None else numpy.where(b == 0, -math.inf, cut(a).real)
    peak = heights.max(axis, keepdims=True, initial=-math.inf)
    peak = numpy.where(numpy.isfinite(peak), peak, 0)
    terms = numpy.exp(a - peak)
    total = (terms if b is None else chain(b, terms)).sum(axis, keepdims=True)
    parts = [numpy.log(abs(total) if return_sign else total) + peak, numpy.sign(total)]
    value, sign = (x if keepdims else unboxed(x.squeeze(axis)) for x in parts)
    return (value, sign) if return_sign else value


@form(special.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    return activations.softmax(x, axis)


@form(special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    return activations.log_softmax(x, axis)


@form(special.softplus)
def softplus(x: Any, **options: Any) -> Any:
    return numpy.logaddexp(0, as_tensor(x), **options)


form(special.sinc)(numerics.sinc)


@form(special.zeta)
def zeta(x: Any, q: Any = None, out: Any = None) -> Any:
    return NotImplemented if q is None else special.zeta(as_tensor(x), as_tensor(q), out)


@form(special.lambertw)
def lambertw(z: Any, k: Any = 0, tol: float = 1e-8) -> Any:
    return special.lambertw(as_tensor(z), k, tol)


@form(special.polygamma)
def polygamma(n: Any, x: Any) -> Any:
    x = inexact(x)
    n = inexact(n)
    higher = (-1.0) ** (n + 1) * special.gamma(n + 1) * special.zeta(n + 1, x)
    return numpy.where(n == 0, special.psi(x), higher)


@form(special.multigammaln)
def multigammaln(a: Any, d: int) -> Any:
    a = inexact(a)
    a = refusing(a, a <= (d - 1) / 2, "multigammaln: a must be above (d - 1) / 2", 0)
    terms = special.gammaln(a[..., None] - numpy.arange(d) / 2)
    return d * (d - 1) / 4 * math.log(math.pi) + terms.sum(-1)


def _bessel_slope(routine: Any, signs: tuple[int, int], v: Any, z: Any, n: int = 1) -> Any:
    """`signs` are those of the orders below and above."""
    if operator.index(n) < 0:
        raise ValueError(f"the order of a derivative must not be negative, got {n}")
    v, z = inexact(v), inexact(z)
    weights = [math.comb(n, k) * signs[0] ** (n - k) * signs[1] ** k / 2**n for k in range(n + 1)]
    return sum(weight * routine(v + (2 * k - n), z) for k, weight in enumerate(weights))


for _name, _routine, _signs in (
    ("jvp", special.jv, (1, -1)),
    ("yvp", special.yv, (1, -1)),
    ("h1vp", special.hankel1, (1, -1)),
    ("h2vp", special.hankel2, (1, -1)),
    ("ivp", special.iv, (1, 1)),
    ("kvp", special.kv, (-1, -1)),
):
    form(getattr(special, _name))(functools.partial(_bessel_slope, _routine, _signs))


def _spherical_slope(n: Tensor, z: Tensor, family: str) -> Any:
    """From the neighbouring orders. That below 0 has no weight."""
    below, above = (_spherical(abs(n + step), z, family) for step in (-1, 1))
    n, sign = as_operand(n, below), 1 if family in ("in", "kn") else -1
    slope = (n * below + sign * (n + 1) * above) / (2 * n + 1)
    return -slope if family == "kn" else slope


_spherical: Operator = define(
    "spherical_bessel(Tensor n, Tensor z, str family) -> Tensor",
    lambda n, z, family: getattr(special, f"spherical_{family}")(n, z),
    signature="(),()->()",
    derivative={"z": _spherical_slope},
)


def _declare_spherical(family: str) -> None:
    @form(getattr(special, f"spherical_{family}"))
    def spherical(n: Any, z: Any, derivative: bool = False) -> Any:
        if has_derivative(n):
            return NotImplemented
        n = as_tensor(numpy.asarray(constant(n), int))
        return (_spherical_slope if derivative else _spherical)(n, inexact(z), family)


for _family in ("jn", "yn", "in", "kn"):
    _declare_spherical(_family)
