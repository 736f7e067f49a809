"""What the tests of `checkpoint` share."""

import numpy

import ops

X = numpy.linspace(-1.0, 1.0, 12).reshape(3, 4)
W = numpy.cos(numpy.arange(16.0)).reshape(4, 4)


def leaf(array):
    return ops.asarray(array, requires_grad=True)


def directly(fn, *args, **kwargs):
    return fn(*args, **kwargs)
