"""Special points of a function, where its derivatives are checked one by one.

    Smooth(numpy.array([0.0, 0.0, 2.0]), 0, order=3)       # against differences of the reference
    Smooth(numpy.eye(3), through=lambda np, r: r[0].sum())  # of a function of the results
    Known(0.0, 0.0, gradients=(0, 0), curvatures=(0, 0))    # a convention, or a value by hand
    Refused(numpy.eye(3), through=lambda np, r: r[1])       # backward raises

A point has all the arguments of a call. Floating and complex arrays and Python floats are
differentiated; pass a NumPy scalar for a number that is not. A record lists its points as
`points=`. For a function with no record, call `point.check(function, reference)`.
"""

import itertools
import math
import warnings

import numpy
import pytest

import ops
from dispatch.autograd import gradients
from tests.support.samples import assert_close, leaves, mapped

# The central difference of sixth order.
STENCIL = {-3: -1 / 60, -2: 9 / 60, -1: -45 / 60, 1: 45 / 60, 2: -9 / 60, 3: 1 / 60}


def _is_inexact(item):
    return isinstance(item, numpy.ndarray | numpy.generic | ops.Tensor) and item.dtype.kind in "fc"


def _noise(rng, like):
    real, imaginary = rng.uniform(0.5, 1, (2, *like.shape)) * rng.choice([-1, 1], (2, *like.shape))
    return numpy.asarray(real + 1j * imaginary if like.dtype.kind == "c" else real)


def _inner(np, weights, values):
    return sum(np.sum(np.real(np.conj(w) * x)) for w, x in zip(weights, values, strict=True))


class Point:
    """`through(np, result)` is what gets differentiated, with `np` as NumPy or as ops."""

    def __init__(self, *args, through=lambda np, result: result):
        self.args = tuple(numpy.array(x) if type(x) in (float, complex) else x for x in args)
        self.through = through

    def __repr__(self):
        return f"{type(self).__name__}{mapped(numpy.ndarray.tolist, self.args)}"

    @property
    def inputs(self):
        return [x for x in leaves(self.args) if isinstance(x, numpy.ndarray) and _is_inexact(x)]

    def results(self, np, function, inputs):
        given = iter(inputs)
        args = mapped(lambda x: next(given) if _is_inexact(x) else np.array(x), self.args)
        return [each for each in leaves(self.through(np, function(*args))) if _is_inexact(each)]

    def start(self, function):
        """New leaves and their results, which are the same as with no gradient asked for."""
        inputs = [ops.array(each, requires_grad=True) for each in self.inputs]
        results = self.results(ops, function, [each.copy("K") for each in inputs])
        plain = self.results(ops, function, map(ops.array, self.inputs))
        assert results, f"{self} has no floating result"
        for tracked, untracked in zip(results, plain, strict=True):
            assert_close(tracked.detach(), untracked, label=f"the value at {self}", exact=True)
        return inputs, results


def _pulled_back(loss, inputs):
    if not getattr(loss, "requires_grad", False):
        return [ops.zeros_like(each) for each in inputs]
    return gradients([loss], inputs, create_graph=True)


class Smooth(Point):
    """Derivatives up to `order` are the reference's, which is smooth within 10 `step`s of here."""

    def __init__(self, *args, order=2, step=4e-3, tolerance=1e-6, **options):
        super().__init__(*args, **options)
        self.order, self.step, self.tolerance = order, step, tolerance

    def _by_reference(self, reference, inputs):
        with numpy.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return self.results(numpy, reference, [numpy.array(each) for each in inputs])

    def _differences(self, reference, losses, directions):
        total = numpy.zeros(len(losses))
        for moves in itertools.product(STENCIL, repeat=len(directions)):
            moved = [
                x + self.step * sum(move * way for move, way in zip(moves, ways, strict=True))
                for x, *ways in zip(self.inputs, *directions, strict=True)
            ]
            results = self._by_reference(reference, moved)
            weight = math.prod(STENCIL[move] / self.step for move in moves)
            total += [weight * loss(numpy, results) for loss in losses]
        return total

    def check(self, function, reference):
        rng = numpy.random.default_rng(0)
        centre = self._by_reference(reference, self.inputs)
        weights = [_noise(rng, each) for each in centre]
        inputs, results = self.start(function)

        def linear(np, results):
            return _inner(np, weights, results)

        def flat(np, results):
            """Its gradient is zero here, which must not hide its curvature."""
            errors = [each - there for each, there in zip(results, centre, strict=True)]
            return _inner(np, errors, errors)

        losses, directions = (linear, flat), []
        slopes = [loss(ops, results) for loss in losses]
        for order in range(1, self.order + 1):
            directions.append([_noise(rng, each) for each in self.inputs])
            slopes = [_inner(ops, directions[-1], _pulled_back(each, inputs)) for each in slopes]
            numpy.testing.assert_allclose(
                [each.item() for each in slopes],
                self._differences(reference, losses, directions),
                self.tolerance,
                self.tolerance,
                equal_nan=False,
                err_msg=f"derivative {order} at {self}",
            )


class Known(Point):
    """`gradients` are those of the sum of the results' real parts, one for each input, and
    `curvatures` those of the sum of `gradients`. They broadcast."""

    def __init__(self, *args, gradients, curvatures=None, ulps=8, **options):
        super().__init__(*args, **options)
        self.expected, self.ulps = [gradients, curvatures][: 1 + (curvatures is not None)], ulps

    def check(self, function, reference=None):
        inputs, found = self.start(function)
        for order, expected in enumerate(self.expected, 1):
            found = _pulled_back(sum(each.real.sum() for each in found), inputs)
            for got, want in zip(found, expected, strict=True):
                # Adding zero makes both zeros positive.
                want = numpy.broadcast_to(numpy.array(want, got.dtype) + 0, got.shape)
                assert_close(got.detach() + 0, want, self.ulps, label=f"order {order} at {self}")


class Refused(Point):
    """There is no derivative of this `order`, and backward says so. The lower ones exist."""

    def __init__(self, *args, error=Exception, match="derivative", order=1, **options):
        super().__init__(*args, **options)
        self.error, self.match, self.order = error, match, order

    def check(self, function, reference=None):
        rng = numpy.random.default_rng(0)
        inputs, found = self.start(function)

        def pull_back(values):
            pulled = _pulled_back(_inner(ops, [_noise(rng, x) for x in values], values), inputs)
            assert all(numpy.isfinite(each.tolist()).all() for each in pulled), self
            return pulled

        for _ in range(self.order - 1):
            found = pull_back(found)
        with pytest.raises(self.error, match=self.match):
            pull_back(found)
