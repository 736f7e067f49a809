"""A scenario is a generator that takes `jit`. It runs once plain and once compiled, and everything
that it yields must be equal."""

import numpy
import pytest

import fusers
import ops
from dispatch.tools import trees


class Scenarios(list):
    def __call__(self, hits, warning=None):
        """A decorator. The compiled functions have so many hits in all, and give this warning."""

        def add(run):
            self.append(pytest.param(run, hits, warning, id=run.__name__))

        return add


def data(*shape, seed=0, **options):
    return ops.array(numpy.random.default_rng(seed).integers(-4, 5, shape) / 2, **options)


def leaf(*shape, seed=0):
    return data(*shape, seed=seed, requires_grad=True)


def outcome(call):
    try:
        return call()
    except Exception as error:
        return type(error).__name__


def observed(value):
    if isinstance(value, ops.Tensor | numpy.ndarray):
        with ops.no_grad():
            array = numpy.asarray(value)
        return type(value), array.dtype, array.shape, repr(array.tolist())
    return value


def run_with(run, jit):
    return [list(map(observed, trees.flatten(each)[0])) for each in run(jit)]


def check(run, hits, warning, recwarn):
    functions = []

    def jit(fn):
        functions.append(fusers.jit(fn))
        return functions[-1]

    got, wanted = run_with(run, jit), run_with(run, lambda fn: fn)
    assert got == wanted, f"{got}\n{wanted}"
    messages = [str(each.message) for each in recwarn]
    assert len(messages) == bool(warning) and all(warning in each for each in messages), messages
    assert sum(each.hits for each in functions) == hits, [each.hits for each in functions]
