"""The curves of `scipy.interpolate`, in their values and in the places at which they are read.

Each is evaluated as a polynomial on each interval, whose coefficients are a linear function of the
values that SciPy works out.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy
from scipy import interpolate

from dispatch.autograd import enable_grad
from dispatch.data.aliasing import root_of
from dispatch.data.scalars import as_numbers
from dispatch.tensor import snapshot, value_of
from dispatch.tools.trees import mapped
from ops._core.base import Tensor
from ops._core.convert import as_tensor, asarray
from ops._numpy.padding import pad
from ops._primitives.views import moveaxis
from ops._scipy.border import Function, constant, form, is_live, refuse_replay, run_in_scipy
from ops._scipy.operators import Array, along, arguments_of, computed, inexact
from ops._scipy.standins import Tracked, adopt_instances

_ORDERS = {"zero": 0, "linear": 1, "slinear": 1, "quadratic": 2, "cubic": 3}


def _trailing(x: Any, count: int) -> Any:
    return x[(..., *[None] * count)]


class Pieces(NamedTuple):
    """As in a `PPoly`: `c[:, i]` has the coefficients from `x[i]` on, highest power first."""

    x: Any
    c: Any
    extrapolate: Any = True
    axis: int = 0

    def derivative(self, nu: int = 1) -> Pieces:
        if nu < 0:
            return self.antiderivative(-nu)
        factors = [math.perm(power, nu) for power in range(len(self.c) - 1, nu - 1, -1)] or [0]
        c = self.c[: len(factors)] * _trailing(numpy.array(factors), self.c.ndim - 1)
        return self._replace(c=c) if nu else self

    def antiderivative(self, nu: int = 1) -> Pieces:
        if nu <= 0:
            return self.derivative(-nu)
        powers = _trailing(numpy.arange(len(self.c), 0, -1), self.c.ndim - 1)
        c, widths = self.c / powers, _trailing(numpy.diff(self.x), self.c.ndim - 2)
        starts = pad((c * widths**powers).sum(0).cumsum(0)[:-1], {0: (1, 0)})
        extrapolate = self.extrapolate != "periodic" and self.extrapolate
        pieces = self._replace(c=numpy.concatenate([c, starts[None]]), extrapolate=extrapolate)
        return pieces.antiderivative(nu - 1)

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        x, breaks, c = asarray(x, float), as_tensor(self.x), as_tensor(self.derivative(nu).c)
        if extrapolate == "periodic":
            x = breaks[0] + (x - breaks[0]) % (breaks[-1] - breaks[0])
        piece = (breaks.searchsorted(x, "right") - 1).clip(0, len(breaks) - 2)
        offset = _trailing(x - breaks[piece], c.ndim - 2)
        value: Any = functools.reduce(lambda total, each: total * offset + each, c[:, piece])
        if not extrapolate:
            is_outside = _trailing((x < breaks[0]) | (x > breaks[-1]), c.ndim - 2)
            value = numpy.where(is_outside, math.nan, value)
        return self.in_order(asarray(value), x.ndim)

    def in_order(self, value: Any, count: int) -> Any:
        """From the axes of the places first, to those in the place of the curve's axis."""
        return numpy.moveaxis(value, range(count), range(self.axis, self.axis + count))

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        area = self.antiderivative()._replace(axis=0, extrapolate=extrapolate)
        total = area(b) - area(a)
        if extrapolate == "periodic":
            turns = [numpy.floor((x - self.x[0]) / (self.x[-1] - self.x[0])) for x in (a, b)]
            total = total + (turns[1] - turns[0]) * area(self.x[-1], 0, True)
        return total


def _pieces_of(curve: Any) -> Pieces:
    """Those of one of SciPy's curves."""
    if isinstance(curve, interpolate.PPoly):
        if curve.x[0] > curve.x[-1]:
            raise NotImplementedError("a curve has a derivative only if its breakpoints increase")
        return Pieces(curve.x, curve.c, curve.extrapolate, curve.axis)
    # An interval of no width still counts at either end, where SciPy reads it for all beyond. So a
    # spline of degree 0 has its last value at its last knot.
    breaks = curve.t[curve.k : len(curve.t) - curve.k]
    starts = breaks[:-1].copy()
    if starts[0] == breaks[1]:
        starts[0] = numpy.nextafter(starts[0], -math.inf)
    slopes = [curve(starts, nu, True) / math.factorial(nu) for nu in range(curve.k, -1, -1)]
    c = numpy.moveaxis(numpy.array(slopes), 1 + curve.axis, 1)
    return Pieces(breaks, c, curve.extrapolate, curve.axis)


class Curve(Tracked):
    """`rebuild(*operands)` would give SciPy's curve."""

    def __init__(self, kind: Any, pieces: Pieces, rebuild: Function, *operands: Any) -> None:
        self._kind, self._rebuild = kind, rebuild
        self._fit = pieces, mapped(lambda x: x.copy() if hasattr(x, "strides") else x, operands)
        self._shared: tuple[Function, list[Any], list[Any]] | None = None

    def _sharing(self, refit: Function, *sources: Any) -> Curve:
        """Where SciPy's curve keeps the very arrays that it was given, it sees later writes."""
        bases = [root_of(each) for each in sources if isinstance(each, Tensor)]
        self._shared = refit, bases, [snapshot(each) for each in bases]
        return self

    def _current(self) -> tuple[Pieces, tuple[Any, ...]]:
        refit, bases, old = self._shared or (None, [], [])
        if refit and any(value_of(a) is not value_of(b) for a, b in zip(bases, old, strict=True)):
            with enable_grad():
                vars(self).update(vars(refit()))
        return self._fit

    _pieces = property(lambda self: self._current()[0])
    _operands = property(lambda self: self._current()[1])

    def _tensors(self) -> tuple[Any, ...]:
        return self._operands

    def _lowered(self, lower: Function) -> Any:
        return self._rebuild(*mapped(lower, self._operands))

    def _derived(self, name: str, nu: int) -> Curve:
        def rebuild(*operands: Any) -> Any:
            return getattr(self._rebuild(*operands), name)(nu)

        return Curve(self._kind, getattr(self._pieces, name)(nu), rebuild, *self._operands)

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        refuse_replay("curves")
        return self._pieces(x, nu, extrapolate)

    def derivative(self, nu: int = 1) -> Curve:
        return self._derived("derivative", nu)

    def antiderivative(self, nu: int = 1) -> Any:
        if not issubclass(self._kind, interpolate.PPoly):
            return self.__getattr__("antiderivative")(nu)
        return self._derived("antiderivative", nu)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        refuse_replay("curves")
        return as_numbers(_integral(self._kind, self._pieces, a, b, extrapolate))

    def __getattr__(self, name: str) -> Any:
        if name in Pieces._fields and issubclass(self._kind, interpolate.PPoly):
            return getattr(self._pieces, name)
        return super().__getattr__(name)


def _integral(kind: Any, pieces: Pieces, a: Any, b: Any, extrapolate: Any = None) -> Any:
    extrapolate = pieces.extrapolate if extrapolate is None else extrapolate
    if not extrapolate and not issubclass(kind, interpolate.PPoly):
        a, b = (as_tensor(each).clip(pieces.x[0], pieces.x[-1]) for each in (a, b))
    return pieces.integrate(a, b, extrapolate)


def _fitted(build: Function, y: Tensor, axis: int) -> Pieces:
    """`build` gives a curve that is linear in the values along their first axis."""
    model = _pieces_of(build(numpy.zeros(y.shape[axis])))
    c = along(y, axis, lambda values: _pieces_of(build(values)).c)
    return model._replace(c=c, axis=axis % y.ndim)


def _level_ends(ends: Any, shape: tuple[int, ...]) -> Any:
    """A `bc_type` with zeros for the values of its derivatives."""
    if not isinstance(ends, tuple | list):
        return ends
    if len(ends) == 2 and isinstance(ends[0], int | numpy.integer):
        return ends[0], numpy.zeros(shape)
    return [_level_ends(each, shape) for each in ends]


def _spline(routine: Function, values: str, /, *args: Any, **options: Any) -> Any:
    named = arguments_of(routine, args, options)
    given, axis = named.pop(values), named.pop("axis")
    y = inexact(given)
    named = constant(named)

    def rebuild(y: Array) -> Any:
        return routine(**named, **{values: y}, axis=axis)

    def build(y: Array) -> Any:
        ends = {"bc_type": _level_ends(named["bc_type"], y.shape[1:])} if "bc_type" in named else {}
        if ends == {"bc_type": "periodic"}:
            y = numpy.concatenate([y[:-1], y[:1]])
        return routine(**named | ends, **{values: y}, axis=0)

    # SciPy checks the values.
    computed(lambda y: [rebuild(y).c], y)
    level, pieces = rebuild(numpy.zeros(y.shape, y.dtype)), _fitted(build, y, axis)
    curve = Curve(type(level), pieces._replace(c=pieces.c + _pieces_of(level).c), rebuild, y)
    is_shared = routine is interpolate.BSpline and y is given and y.dtype.char in "dD"
    if is_shared and moveaxis(y, axis, 0).flags.c_contiguous:
        curve._sharing(functools.partial(_spline, routine, values, *args, **options), y)
    return curve


for _routine in (
    interpolate.CubicSpline,
    interpolate.make_interp_spline,
    interpolate.make_lsq_spline,
):
    form(_routine)(functools.partial(_spline, _routine, "y"))
form(interpolate.BSpline)(functools.partial(_spline, interpolate.BSpline, "c"))


def _hermite(x: Any, y: Tensor, slopes: Tensor) -> Any:
    widths = _trailing(numpy.diff(x), y.ndim - 1)
    secants = numpy.diff(y, axis=0) / widths
    bend = (slopes[:-1] + slopes[1:] - 2 * secants) / widths
    return numpy.stack(
        [bend / widths, (secants - slopes[:-1]) / widths - bend, slopes[:-1], y[:-1]]
    )


def _monotone_slopes(x: Any, y: Tensor) -> Any:
    """Fritsch and Butland's harmonic means, with a parabola's slope, limited, at each end."""
    h = _trailing(numpy.diff(x), y.ndim - 1)
    m = numpy.diff(y, axis=0) / h
    if len(y) == 2:
        return numpy.concatenate([m, m])
    left, right = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1]
    is_monotone = numpy.sign(m[1:]) * numpy.sign(m[:-1]) > 0
    inner = numpy.where(is_monotone, (left + right) / (left / m[:-1] + right / m[1:]), 0)

    def at_end(h: Any, m: Any) -> Any:
        slope = ((2 * h[0] + h[1]) * m[0] - h[0] * m[1]) / (h[0] + h[1])
        is_steep = (numpy.sign(m[0]) != numpy.sign(m[1])) & (abs(slope) > 3 * abs(m[0]))
        limited = numpy.where(is_steep, 3 * m[0], slope)
        return numpy.where(numpy.sign(slope) == numpy.sign(m[0]), limited, 0)[None]

    return numpy.concatenate([at_end(h, m), inner, at_end(h[::-1], m[::-1])])


def _cubic(kind: Any, /, *args: Any, **options: Any) -> Any:
    named = arguments_of(kind, args, options)
    axis, extrapolate = named.pop("axis"), named.pop("extrapolate")
    rebuild = functools.partial(kind, axis=axis, extrapolate=extrapolate)
    x, *given = map(inexact, named.values())
    computed(lambda *operands: [rebuild(*operands).c], x, *given)
    y, *slopes = (moveaxis(each, axis, 0) for each in given)
    c = _hermite(x, y, slopes[0] if slopes else _monotone_slopes(x, y))
    pieces = Pieces(x.copy(), c, extrapolate is None or extrapolate, axis % y.ndim)
    return Curve(kind, pieces, rebuild, x, *given)


for _routine in (interpolate.CubicHermiteSpline, interpolate.PchipInterpolator):
    form(_routine)(functools.partial(_cubic, _routine))


class Table(Curve):
    """An `interp1d`, which has its own ways beyond its ends."""

    def __call__(self, x: Any) -> Any:  # type: ignore[override]
        refuse_replay("curves")
        pieces, x = self._pieces, inexact(asarray(x))
        dtype = numpy.result_type(pieces.c.dtype, x.dtype)
        if pieces.extrapolate:
            return pieces(x).astype(dtype, copy=False)
        # SciPy raises, or says what to fill with.
        (fill,) = computed(lambda x, *given: [self._rebuild(*given)(x)], x, *self._operands)
        is_outside = _trailing((x < pieces.x[0]) | (x > pieces.x[-1]), pieces.c.ndim - 2)
        inside = pieces(x, 0, True).astype(dtype, copy=False)
        return numpy.where(pieces.in_order(is_outside, x.ndim), fill, inside)


def interp1d(x: Any, y: Any, *args: Any, **options: Any) -> Any:
    named = constant(arguments_of(interpolate.interp1d, (None, None, *args), options))
    del named["x"], named["y"]
    if not is_live(x, y):
        curve = run_in_scipy(interpolate.interp1d, x, y, **named)
        curve._given_kind = named["kind"]
        return curve
    table = _table(x, y, named)
    is_shared = not named["copy"] and named["assume_sorted"] and named["kind"] == "linear"
    if is_shared and table is not NotImplemented:
        table._sharing(functools.partial(interp1d, x, y, *args, **options), x, y)
    return table


form(interpolate.interp1d, always=True)(interp1d)


def _table(x: Any, y: Any, named: dict[str, Any]) -> Any:
    rebuild, order = (
        functools.partial(interpolate.interp1d, **named),
        _ORDERS.get(named["kind"], named["kind"]),
    )
    if isinstance(order, str) or not order or (order > 1 and is_live(x)):
        return NotImplemented
    x, y, axis = inexact(x), inexact(y), named["axis"]
    computed(lambda x, y: [rebuild(x, y).x], x, y)
    places = x.argsort(stable=True)
    knots, values = x[places], numpy.moveaxis(y, axis, 0)[places]
    if order == 1:
        slopes = numpy.diff(values, axis=0) / _trailing(numpy.diff(knots), y.ndim - 1)
        pieces = Pieces(knots, numpy.stack([slopes, values[:-1]]))
    else:
        build = functools.partial(interpolate.make_interp_spline, constant(knots), k=order)
        pieces = _fitted(build, values, 0)
    is_extended = isinstance(named["fill_value"], str)
    pieces = pieces._replace(extrapolate=is_extended, axis=axis % y.ndim)
    return Table(interpolate.interp1d, pieces, rebuild, x, y)


@form(interpolate.splrep)
def splrep(x: Any, y: Any, *, k: int = 3, s: Any = None, **options: Any) -> Any:
    """Only a spline through the values is linear in them."""
    if s or options:
        return NotImplemented
    x = constant(x)
    t = interpolate.splrep(x, numpy.zeros(len(x)), k=k)[0]
    c = along(inexact(y), 0, lambda y: interpolate.make_interp_spline(x, y, k, t).c)
    return asarray(t, copy=True), pad(c, (0, k + 1)), k


@form(interpolate.splev)
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    if not isinstance(tck, tuple | list):
        refuse_replay("curves")
        curve = tck if isinstance(tck, Curve) else _pieces_of(tck)
        return NotImplemented if ext else curve(x, der, True)
    t, c, k = tck
    if ext or numpy.ndim(c) != 1:
        return NotImplemented
    return _spline(interpolate.BSpline, "c", t, c, k)(x, der)


def _of_constant(name: str) -> Function:
    """The form of a method of a curve in which nothing is live."""

    def method(curve: Any, *args: Any, **options: Any) -> Any:
        refuse_replay("curves")
        if isinstance(curve, interpolate.interp1d):
            named = {key: getattr(curve, key) for key in ("axis", "bounds_error", "fill_value")}
            table = _table(curve.x, curve.y, named | {"kind": curve._given_kind})
            return table if table is NotImplemented else table(*args, **options)
        if name == "integrate":
            return _integral(type(curve), _pieces_of(curve), *args, **options)
        return _pieces_of(curve)(*args, **options)

    return method


for _name in (
    "Akima1DInterpolator", "BSpline", "CubicHermiteSpline", "CubicSpline", "PPoly",
    "PchipInterpolator", "interp1d",
):  # fmt: skip
    _forms = {each: _of_constant(each) for each in ("__call__", "integrate")}
    adopt_instances(getattr(interpolate, _name), _forms)
