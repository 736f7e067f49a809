"""Tensors as the chunks of a Dask array, computed on threads."""

import dask.array
import numpy
import pytest
from dask.base import tokenize

import ops

DATA = numpy.random.default_rng(0).normal(size=(90, 60))


def written(x):
    y = x + 0
    y[10:50, ::2] = -1
    return y


PROGRAMS = {
    "elementwise": lambda x: numpy.tanh(x) * 2 + x[0],
    "sum": lambda x: (x * x).sum(axis=0),
    "total": lambda x: x.sum(),
    "mean": lambda x: x - x.mean(axis=1, keepdims=True),
    "std": lambda x: x.std(axis=0),
    "max": lambda x: x.max(axis=1),
    "argmax": lambda x: x.argmax(axis=0) + x[0],
    "cumsum": lambda x: x.cumsum(axis=0),
    "matmul": lambda x: x.T @ x,
    "tensordot": lambda x: numpy.tensordot(x, x, (1, 1)),
    "einsum": lambda x: numpy.einsum("ij,ij->j", x, x),
    "slices": lambda x: x[5:80:3, ::-1],
    "index list": lambda x: x[[3, 70, 41]],
    "mask": lambda x: x[:, 0][x[:, 1] > 0],
    "reshape": lambda x: x.reshape(30, 3, 60).transpose(2, 0, 1),
    "concatenate": lambda x: numpy.concatenate([x, x * 2]),
    "where": lambda x: numpy.where(x > 0, x, 0).astype("float32"),
    "assignment": written,
}


def chunked(x):
    return dask.array.from_array(x, chunks=(40, 30), asarray=False)


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_the_result_is_a_tensor_with_numpys_values(program):
    result = program(chunked(ops.array(DATA))).compute(scheduler="threads")
    assert isinstance(result, ops.Tensor if result.ndim else float)
    numpy.testing.assert_allclose(numpy.asarray(result), program(DATA), 1e-10, 1e-12, strict=True)


def test_numpy_chunks_become_tensors_and_back():
    x = dask.array.from_array(DATA, chunks=25).map_blocks(ops.array).rechunk((45, 60))
    assert isinstance(x.blocks[1, 0].compute(), ops.Tensor)
    result = x.map_blocks(ops.relu).map_blocks(numpy.asarray).compute()
    assert type(result) is numpy.ndarray
    numpy.testing.assert_array_equal(result, DATA.clip(0))


def test_a_stencil_reads_across_chunks():
    def second_difference(x):
        return numpy.roll(x, 1, 0) + numpy.roll(x, -1, 0) - 2 * x

    lazy = chunked(ops.array(DATA)).map_overlap(second_difference, depth=1, boundary="periodic")
    numpy.testing.assert_array_equal(numpy.asarray(lazy.compute()), second_difference(DATA))


def test_a_token_follows_the_values():
    x = ops.array(DATA)
    before = tokenize(x * 1)
    assert tokenize(x) == before
    x[50, 50] = 0
    assert tokenize(x) != before
