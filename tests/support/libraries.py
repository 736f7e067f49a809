"""For tests that register things."""

import numpy
import pytest

import dispatch
from dispatch import DispatchKey

# Work of the first size runs at once, and of the second is deferred.
both_sizes = pytest.mark.parametrize("size", [6, 3000])


def define(lib, schema, kernel=None, **rules):
    op = lib.define(schema, **rules)
    if kernel:
        lib.impl(op, DispatchKey.CPU, kernel)
    return op


def watch(lib, name="Watch", **place):
    """A new key, and the list to which it adds the name of each operator that passes."""
    key, seen = lib.define_key(name, **place), []

    @lib.fallback(key)
    def note(op, keys, *args, **kwargs):
        seen.append(op.name)
        return op.redispatch(keys, *args, **kwargs)

    return key, seen


def assert_equal(tensor, expected):
    assert isinstance(tensor, dispatch.Tensor | numpy.generic)
    values = numpy.array(tensor if isinstance(tensor, numpy.generic) else tensor.to_numpy())
    numpy.testing.assert_array_equal(values, expected, strict=True)
