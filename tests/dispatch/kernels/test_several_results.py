"""A kernel's arrays become tensors with no copy, unless someone else can reach them."""

import numpy
import pytest

import dispatch
import ops


def results_of(kernel):
    with dispatch.Library("several") as lib:
        op = lib.define("pair(Tensor x) -> (Tensor, Tensor)")
        lib.impl("pair", dispatch.DispatchKey.CPU, kernel)
        return op(ops.zeros(100))


def test_new_arrays_are_not_copied():
    addresses = []

    def kernel(x):
        made = x + 1, x + 2
        addresses.extend(each.ctypes.data for each in made)
        return made

    assert [numpy.asarray(each).ctypes.data for each in results_of(kernel)] == addresses


KEPT = numpy.zeros(100), numpy.zeros(100)


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x: KEPT,
        lambda x: (KEPT[0], KEPT[1][:]),
        lambda x: (made := x + 0, made),
        lambda x: (made := x + 0, made[:]),
        lambda x: ((made := x + 0)[:], made[:]),
    ],
)
def test_a_write_to_one_result_reaches_nothing_else(kernel):
    first, second = results_of(kernel)
    numpy.asarray(first)[:] = 1
    assert not second.any()
    numpy.asarray(second)[:] = 2
    assert (first == 1).all() and not numpy.any(KEPT)
