"""Index arrays and masks on a GPU follow NumPy, where CuPy's do not."""

import numpy
import pytest

import ops
from tests.support.samples import assert_close, moving_strides

X = numpy.arange(120.0).reshape(4, 5, 6)
ROWS, ALL = numpy.array([3, -1, 0, 3]), slice(None)
KEYS = [
    (ROWS,),
    (ALL, ROWS),
    (..., ROWS.reshape(2, 2)),
    (ROWS, ALL, ROWS),
    (ALL, ROWS, ROWS[:, None]),
    (ALL, ROWS, ..., ROWS),
    (1, ALL, ROWS),
    (slice(None, None, -2), None, ROWS, 2),
    (ROWS.astype("i1"), ROWS.astype("u1") % 5, -2),
    (X > 70,),
    (X[:, :, 0] % 4 == 0,),
    (ALL, X[0] % 7 == 0),
    (X[:, 0, 0] > 0, ALL, ROWS[:3]),
    (X < 0,),
    (ROWS[:0],),
    (ROWS, slice(0)),
    (numpy.array(True), ROWS),
    (numpy.array(False),),
    (numpy.array(2), numpy.array(1)),
]
each_key = pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))


def on_gpu(item):
    if isinstance(item, tuple):
        return tuple(map(on_gpu, item))
    return ops.asarray(item, device="cuda") if isinstance(item, numpy.ndarray) else item


@each_key
def test_a_read_has_numpys_values_and_strides(key):
    result = on_gpu(X)[on_gpu(key)]
    assert_close(result, X[key])
    assert not result.size or moving_strides(result) == moving_strides(X[key])


@each_key
def test_the_last_write_wins(key):
    x, wanted = on_gpu(X), X.copy()
    values = -numpy.arange(X[key].size).reshape(X[key].shape)
    x[on_gpu(key)] = on_gpu(numpy.asarray(values))
    wanted[key] = values
    assert_close(x, wanted)


@each_key
def test_the_gradient_counts_each_time_an_element_is_read(key):
    x, wanted = ops.asarray(X, device="cuda", requires_grad=True), numpy.zeros_like(X)
    x[on_gpu(key)].backward(on_gpu(numpy.ones(X[key].shape)))
    numpy.add.at(wanted, key, 1)
    assert_close(x.grad, wanted)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("add", "f4"), ("add", "i1"), ("subtract", "c8"), ("maximum", "f2"), ("multiply", "f8")],
)
def test_ufunc_at_applies_repeats_in_numpys_order(name, dtype):
    random = numpy.random.default_rng(0)
    rows, values = random.integers(-7, 7, 500), (random.normal(size=(500, 3)) * 3).astype(dtype)
    wanted = numpy.ones((9, 6), dtype)
    x = on_gpu(wanted)
    getattr(ops, name).at(x[:, ::-2], on_gpu(rows), on_gpu(values))
    getattr(numpy, name).at(wanted[:, ::-2], rows, values)
    assert numpy.asarray(x).tobytes() == wanted.tobytes()


@pytest.mark.parametrize(
    "key",
    [
        (numpy.array([0, 4]),),
        (numpy.array([-5, 0]),),
        (ROWS, numpy.array([0, 0, 5, 0])),
        (numpy.array([2**63 - 1]),),
        (numpy.array([-(2**63)]),),
        (ROWS, 5),
        (ROWS, ROWS[:3]),
        (X[0] > 3,),
        (ROWS, 0, 0, 0),
    ],
    ids=range(9),
)
def test_a_bad_index_raises_at_the_call_and_writes_nothing(key):
    x = on_gpu(X)
    with pytest.raises(IndexError):
        X[key]
    with pytest.raises(IndexError):
        x[on_gpu(key)]
    with pytest.raises(IndexError):
        x[on_gpu(key)] = -1
    assert_close(x, X)


def test_values_may_overlap_the_elements_written():
    x = on_gpu(numpy.arange(600))
    x[on_gpu(numpy.arange(600)[::-1])] = x
    assert x.tolist() == list(range(600))[::-1]


def test_only_the_write_that_won_gets_a_gradient():
    values = ops.asarray([1.0, 2.0, 3.0], device="cuda", requires_grad=True)
    x = ops.zeros(4, device="cuda")
    x[[2, 0, 2]] = values
    (x * ops.asarray([10, 20, 30, 40], device="cuda")).sum().backward()
    assert values.grad.tolist() == [0, 10, 30]
