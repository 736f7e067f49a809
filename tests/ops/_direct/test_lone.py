"""Calls of one argument that take the shortest way give what NumPy does."""

import numpy
import pytest

import fusers
import ops
from tests.support.fusion import bits

CALLS = [
    "np.asarray(x)", "np.ascontiguousarray(x)", "x.conj()", "x.conjugate()", "np.squeeze(x)",
    "x.squeeze()", "x.squeeze(())", "np.ravel(x)", "x.ravel()", "np.sort(x)", "np.zeros(x.size)",
    "np.expand_dims(x, 1)", "np.expand_dims(x, 0).T", "np.trace(np.atleast_2d(x))",
    "np.linspace(-0.0, 2, x.ndim)", "np.linspace(3, 2, x.ndim, endpoint=False)",
]  # fmt: skip


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("view", ["a", "a.T", "a[1]", "a[1, ::-2]", "a[:1]", "a[1, :1]", "a[:0]"])
@pytest.mark.parametrize("dtype", ["f8", "i8", "c8"])
def test_values_identity_and_sharing(call, view, dtype):
    def outcome(np):
        a = np.array([[3, -1, 2, 0], [7, 5, -9, 5]], dtype)
        x = eval(view)
        result = eval(call)
        before = bits(result)
        a += 1
        return before, result.shape, result is x, bits(result)

    assert outcome(ops) == outcome(numpy)


def test_a_raveled_view_passes_its_gradient_on():
    x = ops.ones((2, 3), requires_grad=True)
    (x.ravel().conj().squeeze() * ops.arange(6)).sum().backward()
    assert x.grad.tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("size", [-1, 1 << 70])
def test_a_bad_length_raises_as_in_numpy(size):
    for np in numpy, ops:
        for make in np.zeros, np.empty:
            with pytest.raises(ValueError):
                make(size)


def test_many_lines_are_stacked_in_the_dtype_of_the_first():
    def function(line):
        return line[:2] / 2 if line[0] else line[:2]

    data = numpy.arange(1800).reshape(2, 300, 3)
    found = ops.apply_along_axis(function, 2, ops.array(data))
    assert bits(found) == bits(numpy.apply_along_axis(function, 2, data))


@pytest.mark.parametrize("dtype", ["u1", "f4", "c16"])
@pytest.mark.parametrize("start", [0, 1, 37])
def test_a_copy_that_goes_past_the_cache_writes_just_its_place(
    dtype, start, monkeypatch, compile_mode
):
    monkeypatch.setattr("fusers.cpu.stages._WORTH_STREAMING", 1 << 15)
    compile_mode("never")
    data = (numpy.arange(50_001) % 251).astype(dtype)
    target, wanted = ops.array(numpy.ones(60_000, dtype)), numpy.ones(60_000, dtype)
    target[start : start + len(data)] = ops.array(data)
    wanted[start : start + len(data)] = data
    fusers.reset_stats()
    assert bits(target) == bits(wanted) and fusers.stats().launches == 1
