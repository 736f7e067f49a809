"""Transforms of many lines have NumPy's bits and memory order, on any number of threads."""

import random

import numpy
import pytest

import fusers
import ops


@pytest.fixture
def threads():
    before = fusers.get_num_threads()
    yield fusers.set_num_threads
    fusers.set_num_threads(before)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_random_transforms_equal_numpys(name, threads):
    choose, rng = random.Random(name), numpy.random.default_rng(0)
    for _ in range(40):
        shape = choose.choice([(130, 128), (17, 1031), (3, 70, 90), (900, 20), (2, 40, 5, 50)])
        data = rng.normal(size=shape)
        if name != "rfft" and choose.random() < 0.6:
            data = data + 1j * rng.normal(size=shape)
        order = choose.sample(range(len(shape)), len(shape))
        key = tuple(slice(None, None, choose.choice([1, 1, 1, -1, 2])) for _ in shape)
        axis, n = choose.randrange(len(shape)), choose.choice([None, None, 2, 33, 256])
        norm = choose.choice([None, "ortho", "forward"])
        threads(choose.choice([1, 2, 3]))
        got, wanted = (
            getattr(np.fft, name)(np.array(data).transpose(order)[key], n, axis, norm)
            for np in (ops, numpy)
        )
        label = f"{shape}, {order}, {key}, {n}, {axis}, {norm}"
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), label
        assert got.layout.order == ops.array(wanted).layout.order, label
        numpy.testing.assert_array_equal(got.to_numpy(), wanted, label)
