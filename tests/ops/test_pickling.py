"""Tensors pickle and copy as NumPy's arrays do, and leaves stay leaves."""

import copy
import pickle
from pathlib import Path

import numpy
import pytest
from numpy.testing import assert_array_equal

import ops
from dispatch.data.dtypes import DTYPES
from ops._pickling import FORMAT, restore

FORMS = {
    "base": lambda x: x,
    "pending": lambda x: x * x,
    "transposed": lambda x: x.T,
    "pending transposed": lambda x: x.T * x.T,
    "strided": lambda x: x[::-2, 3:],
    "row": lambda x: x[4],
    "empty": lambda x: x[:0],
    "0-d": lambda x: x[2, 3, ...],
}
COPIERS = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "protocol 2": lambda x: pickle.loads(pickle.dumps(x, 2)),
    "protocol 5": lambda x: pickle.loads(pickle.dumps(x, 5)),
}
each_copier = pytest.mark.parametrize("copier", COPIERS.values(), ids=COPIERS)


@each_copier
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_copy_has_numpys_values_and_order_and_is_independent(form, copier):
    for dtype in DTYPES:
        data = (numpy.arange(1200).reshape(30, 40) % 11).astype(dtype)
        original, expected = form(ops.array(data)), copier(form(data))
        result = copier(original)
        assert type(result) is ops.Tensor
        assert_array_equal(numpy.asarray(result), expected, strict=True)
        assert result.strides == expected.strides or not result.size
        result[...] = 0
        assert_array_equal(numpy.asarray(original), expected)


def test_protocol_5_sends_the_values_out_of_band_without_a_copy():
    x, buffers = ops.arange(100_000.0) * 2, []
    stream = pickle.dumps(x, 5, buffer_callback=buffers.append)
    assert len(stream) < 500
    assert numpy.shares_memory(numpy.frombuffer(buffers[0]), numpy.asarray(x))
    result = pickle.loads(stream, buffers=[bytes(buffers[0])])
    result[0] = -1
    assert_array_equal(numpy.asarray(result)[:3], [-1, 2, 4])
    unaligned = memoryview(bytearray(b"x" + bytes(buffers[0])))[1:]
    assert type(pickle.loads(stream, buffers=[unaligned])) is ops.Tensor
    # As in NumPy, a tensor loaded from the buffer itself is on the same memory.
    pickle.loads(stream, buffers=buffers)[1] = 7
    assert x[:2].tolist() == [0, 7]


@each_copier
def test_scalar_stays_a_scalar(copier):
    assert {copier(ops.arange(4.0).sum()): "six"}[6.0] == "six"


@each_copier
def test_meta_tensor_keeps_its_shape(copier):
    result = copier(ops.empty((2, 3), "int8", device="meta"))
    assert (result.shape, result.dtype, result.device) == ((2, 3), numpy.int8, "meta")


@each_copier
def test_leaf_gives_a_leaf_with_a_gradient_of_its_own(copier):
    x = ops.asarray([1.0, 2.0], requires_grad=True)
    (x * x).sum().backward()
    result = copier(x)
    result.sum().backward()
    assert_array_equal(numpy.asarray(result.grad), [1, 1] if copier is copy.copy else [3, 5])
    assert_array_equal(numpy.asarray(x.grad), [2, 4])


@pytest.mark.parametrize("copier", [copy.copy, copy.deepcopy])
def test_gradient_flows_through_a_copy_made_inside_a_function(copier):
    gradient = ops.grad(lambda x: (copier(x) * x).sum())(ops.asarray([1.0, 2.0]))
    assert_array_equal(numpy.asarray(gradient), [2, 4])


def test_tensor_that_appears_twice_is_restored_once():
    x = ops.ones(3)
    for first, second in (copy.deepcopy([x, x]), pickle.loads(pickle.dumps([x, x]))):
        assert first is second is not x


def test_stored_pickle_of_format_1_still_loads():
    stored = pickle.loads((Path(__file__).parent / "data" / "format-1.pickle").read_bytes())
    expected = numpy.arange(6, dtype="int16").reshape(2, 3).T
    assert_array_equal(numpy.asarray(stored["transposed"]), expected, strict=True)
    assert stored["transposed"].strides == expected.strides
    assert hash(stored["scalar"]) == hash(6.0)
    assert stored["leaf"].is_leaf and stored["leaf"].requires_grad
    assert_array_equal(numpy.asarray(stored["leaf"].grad), [2.0, 4.0])
    assert (stored["meta"].shape, stored["meta"].device) == ((5, 7), "meta")


def test_pickle_of_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="newer keyfuse"):
        restore(FORMAT + 1, numpy.ones(2), "cpu", False, False, None)
