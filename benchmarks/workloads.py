"""The programs that are timed. Each is written once, for any NumPy-like namespace `xp`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

M = 1 << 20


@dataclass(frozen=True)
class Workload:
    name: str
    function: Callable[..., Any]
    shapes: tuple[tuple[int, ...], ...]
    # How many times the first input's bytes must be read or written, at the least.
    traffic: float
    dtype: str = "float32"
    # The number of leading inputs that are updated in place, and the same program without
    # writes for JAX, which returns their new values and has them donated.
    updates: int = 0
    functional: Callable[..., Any] | None = None
    numexpr: Callable[..., Any] | None = None
    # Time the gradient for each input too, from a given gradient of each result.
    backward: bool = False

    @property
    def bytes_moved(self) -> float:
        return self.traffic * math.prod(self.shapes[0]) * (8 if self.dtype == "float64" else 4)


def polynomial(xp: Any, a: Any, b: Any, c: Any) -> Any:
    return a * a * b + 2.0 * b * c - c * c + a


def gelu(xp: Any, x: Any) -> Any:
    return 0.5 * x * (1.0 + xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def haversine(xp: Any, lat1: Any, lon1: Any, lat2: Any, lon2: Any) -> Any:
    a = (
        xp.sin((lat2 - lat1) / 2) ** 2
        + xp.cos(lat1) * xp.cos(lat2) * xp.sin((lon2 - lon1) / 2) ** 2
    )
    return 2 * 6371.0 * xp.arctan2(xp.sqrt(a), xp.sqrt(1 - a))


def lstm_cell(xp: Any, gates: Any, c: Any) -> Any:
    n = c.shape[1]
    i, f, g, o = (gates[:, k * n : (k + 1) * n] for k in range(4))
    c = xp.sigmoid(f) * c + xp.sigmoid(i) * xp.tanh(g)
    return xp.sigmoid(o) * xp.tanh(c), c


def glu(xp: Any, x: Any, axis: int = -1) -> Any:
    return xp.glu(x, axis)


def layer_norm(xp: Any, x: Any, weight: Any, bias: Any) -> Any:
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / xp.sqrt(variance + 1e-5) * weight + bias


def softmax(xp: Any, x: Any) -> Any:
    return xp.softmax(x, -1)


def adam(xp: Any, p: Any, m: Any, v: Any, g: Any) -> Any:
    """With JAX's immutable arrays these statements rebind, so they serve it too."""
    m *= 0.9
    m += 0.1 * g
    v *= 0.999
    v += 0.001 * g * g
    p -= 1e-3 * m / (xp.sqrt(v) + 1e-8)
    return p, m, v


def _neighbours(u: Any) -> Any:
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def jacobi(xp: Any, a: Any, b: Any) -> Any:
    for _ in range(5):
        b[1:-1, 1:-1] = _neighbours(a)
        a[1:-1, 1:-1] = _neighbours(b)
    return a, b


def jacobi_functional(xp: Any, a: Any, b: Any) -> Any:
    for _ in range(5):
        b = b.at[1:-1, 1:-1].set(_neighbours(a))
        a = a.at[1:-1, 1:-1].set(_neighbours(b))
    return a, b


def long_formula(xp: Any, x: Any, y: Any) -> Any:
    for k in range(50):
        x, y = 0.5 * (x + y) - 0.001 * k, (x - y) * 0.25 + x
    return x + y


def _advected(t: Any, u: Any, k: int) -> Any:
    level = t[1:-1, 1:-1, k]
    across = u[1:-1, 1:-1, k] * (
        t[2:, 1:-1, k] - t[:-2, 1:-1, k] + t[1:-1, 2:, k] - t[1:-1, :-2, k]
    )
    return level - 0.01 * across + 0.1 * (t[1:-1, 1:-1, k - 1] - level)


def ocean(xp: Any, t: Any, u: Any) -> Any:
    """Level by level through a 3-D field whose levels are its fastest axis."""
    for k in range(1, t.shape[2]):
        t[1:-1, 1:-1, k] = _advected(t, u, k)
    return (t,)


def ocean_functional(xp: Any, t: Any, u: Any) -> Any:
    for k in range(1, t.shape[2]):
        t = t.at[1:-1, 1:-1, k].set(_advected(t, u, k))
    return (t,)


def transposed_sum(xp: Any, a: Any, b: Any) -> Any:
    return a * 2.0 + b.T


def column_variance(xp: Any, x: Any) -> Any:
    return ((x - x.mean(axis=0)) ** 2).mean(axis=0)


def _formula(text: str, names: str) -> Callable[..., Any]:
    def run(ne: Any, *arrays: Any) -> Any:
        import numpy

        # numexpr takes decimal literals as float64, so they are passed in the arrays' dtype.
        constants = {"half": 0.5, "k1": 0.7978845608, "k3": 0.044715}
        given = {name: numpy.array(value, arrays[0].dtype) for name, value in constants.items()}
        return ne.evaluate(text, given | dict(zip(names.split(), arrays, strict=True)))

    return run


def _haversine_numexpr(ne: Any, *arrays: Any) -> Any:
    inner = "sin((p2 - p1) / 2)**2 + cos(p1) * cos(p2) * sin((l2 - l1) / 2)**2"
    a = _formula(inner, "p1 l1 p2 l2")(ne, *arrays)
    return ne.evaluate("2 * 6371.0 * arctan2(sqrt(a), sqrt(1 - a))", {"a": a})


def _lstm_numexpr(ne: Any, gates: Any, c: Any) -> Any:
    n = c.shape[1]
    i, f, g, o = (gates[:, k * n : (k + 1) * n] for k in range(4))
    c = _formula("c / (1 + exp(-f)) + tanh(g) / (1 + exp(-i))", "c f g i")(ne, c, f, g, i)
    return _formula("tanh(c) / (1 + exp(-o))", "c o")(ne, c, o), c


def _glu_numexpr(ne: Any, x: Any) -> Any:
    n = x.shape[1] // 2
    return _formula("a / (1 + exp(-b))", "a b")(ne, x[:, :n], x[:, n:])


def _jacobi_numexpr(ne: Any, a: Any, b: Any) -> Any:
    for old, new in [(a, b), (b, a)] * 5:
        sides = {"n": old[:-2, 1:-1], "s": old[2:, 1:-1], "w": old[1:-1, :-2], "e": old[1:-1, 2:]}
        ne.evaluate("0.25 * (n + s + w + e)", sides, out=new[1:-1, 1:-1])
    return a, b


_POLYNOMIAL = _formula("a * a * b + 2 * b * c - c * c + a", "a b c")
_GELU = _formula("half * x * (1 + tanh(k1 * (x + k3 * x * x * x)))", "x")
_CELL = ((512, 4096), (512, 1024))
_NORM = ((8192, 768), (768,), (768,))

HEADLINE = [
    Workload("polynomial, 16M", polynomial, ((16 * M,),) * 3, 4, numexpr=_POLYNOMIAL),
    Workload("tanh GELU, 16M", gelu, ((16 * M,),), 2, numexpr=_GELU),
    Workload(
        "haversine, 4M float64", haversine, ((4 * M,),) * 4, 5, "float64",
        numexpr=_haversine_numexpr,
    ),
    Workload("LSTM cell, 512 x 1024", lstm_cell, _CELL, 1.75, numexpr=_lstm_numexpr),
    Workload("glu, 128 x 100,000", glu, ((128, 100_000),), 1.5, numexpr=_glu_numexpr),
    Workload("layer norm, 8192 x 768", layer_norm, _NORM, 2),
    Workload("Adam in place, 16M", adam, ((16 * M,),) * 4, 7, updates=3),
    Workload(
        "Jacobi, 2048 x 2048 float64", jacobi, ((2048, 2048),) * 2, 20, "float64",
        updates=2, functional=jacobi_functional, numexpr=_jacobi_numexpr,
    ),
]  # fmt: skip
FURTHER = [
    Workload("softmax, 8192 x 1024", softmax, ((8192, 1024),), 2),
    Workload("GELU and backward, 16M", gelu, ((16 * M,),), 5, backward=True),
    Workload("LSTM cell and backward", lstm_cell, _CELL, 4.5, backward=True),
    Workload("layer norm and backward", layer_norm, _NORM, 5, backward=True),
    Workload("softmax and backward", softmax, ((8192, 1024),), 5, backward=True),
    Workload("300 operators, 1M", long_formula, ((M,),) * 2, 3),
    Workload(
        "3-D thin slices, 200 x 200 x 16", ocean, ((200, 200, 16),) * 2, 3, "float64",
        updates=1, functional=ocean_functional,
    ),
    Workload("a * 2 + b.T, 4096 x 4096", transposed_sum, ((4096, 4096),) * 2, 3),
    Workload("column variance, 65536 x 256", column_variance, ((65536, 256),), 2),
]  # fmt: skip
GLU = [
    Workload(
        f"glu{' and backward' * backward}, 128 x {width:,}, axis {axis}",
        partial(glu, axis=axis),
        ((128, width),),
        4 if backward else 1.5,
        backward=backward,
    )
    for backward in (False, True)
    for axis in (0, 1)
    for width in (1_000, 10_000, 100_000, 1_000_000)
]
SIZES = [
    Workload(f"polynomial, 10^{power}", polynomial, ((10**power,),) * 3, 4, numexpr=_POLYNOMIAL)
    for power in range(1, 9)
]
SUITES = {"headline": HEADLINE, "further": FURTHER, "glu": GLU, "sizes": SIZES}
BY_NAME = {workload.name: workload for suite in SUITES.values() for workload in suite}
