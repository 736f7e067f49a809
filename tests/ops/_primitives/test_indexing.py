"""Indexing with arrays and masks, against NumPy: values, strides, errors and gradients."""

import itertools

import numpy
import pytest
from numpy.lib import stride_tricks
from numpy.testing import assert_array_equal

import ops

CUBE = numpy.arange(36.0).reshape(3, 4, 3)
ENTRIES = [
    1, -4, numpy.int8(2), slice(None), slice(None, 0, -2), slice(2, 2), None, ..., True, False,
    [2, 0, 2], [], [[0], [-1]], [0, 3], range(2), (1, 1), numpy.array(1), numpy.array([1], "u8"),
    numpy.array([[2, 1, 0], [0, 0, 1]], "i2", order="F"), [True, False, True],
    numpy.array([False, True, True, False]), CUBE[..., 0] % 2 == 0, numpy.array(True),
]  # fmt: skip
KEYS = [
    *ENTRIES,
    *itertools.product(ENTRIES, repeat=2),
    *list(itertools.product(ENTRIES, repeat=3))[::7],
    *list(itertools.product(ENTRIES, repeat=4))[::401],
]
BAD_KEYS = [
    1.0, "a", [1.0], [[0], [0, 1]], [None], [slice(None)], numpy.ones(2), numpy.zeros(0), 2**70,
    [2**70], [2**63], {0}, {}, object(), (..., [0], ...), ([0], slice(0.5, 1)), 1j, b"a", ["a"],
    ([0], slice(None, None, 0)), numpy.float32(1), CUBE[:2] > 0, ([0, 1], [0, 1, 2]),
]  # fmt: skip


def with_tensors(key):
    if isinstance(key, tuple):
        return tuple(map(with_tensors, key))
    return ops.array(key) if isinstance(key, numpy.ndarray) else key


def outcome(function, *args):
    try:
        return function(*args)
    except DeprecationWarning:
        # NumPy 2.2 only warns of a place that is out of bounds, if nothing is selected.
        return IndexError
    except (IndexError, TypeError, ValueError, OverflowError) as error:
        return next(
            kind
            for kind in (IndexError, TypeError, ValueError, OverflowError)
            if isinstance(error, kind)
        )


def good_keys(array):
    return [key for key in KEYS if not isinstance(outcome(array.__getitem__, key), type)]


def moving_strides(x):
    return [stride for stride, size in zip(x.strides, x.shape, strict=True) if size > 1 and x.size]


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T[::-1], lambda x: x[1, 1, 1, ...]])
def test_reads_give_numpys_values_strides_and_errors(view):
    cube, base = CUBE.copy(), ops.array(CUBE)
    array, x = view(cube), view(base)
    for key in KEYS + BAD_KEYS if array.ndim else KEYS:
        wanted = outcome(array.__getitem__, key)
        for got in (outcome(x.__getitem__, each) for each in (key, with_tensors(key))):
            if isinstance(wanted, type):
                assert got is wanted, key
                continue
            assert got.tolist() == wanted.tolist() and got.shape == wanted.shape, key
            assert moving_strides(got) == moving_strides(wanted), key
            assert (got.base is base) == (wanted.base is cube), key
            assert (outcome(hash, got) is TypeError) == isinstance(wanted, numpy.ndarray), key


def test_meta_tensors_give_numpys_shapes():
    x = ops.empty(CUBE.shape, device="meta")
    for key in good_keys(CUBE):
        entries = key if isinstance(key, tuple) else (key,)
        if all(numpy.asarray(entry).dtype != bool for entry in entries):
            assert x[key].shape == CUBE[key].shape, key


def assign(x, key, value):
    x[key] = value


def add_in_place(x, key, value):
    x[key] += value


def add_at(x, key, value):
    if isinstance(x, ops.Tensor):
        return ops.add.at(x, key, value)
    # NumPy can read past the end of an operand that it has to broadcast.
    return numpy.add.at(x, key, numpy.broadcast_to(value, x[key].shape))


@pytest.mark.parametrize("write", [assign, add_in_place, add_at])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T[::-1]])
def test_writes_change_what_numpys_change_and_failed_ones_nothing(write, view):
    for key in KEYS[::2] + BAD_KEYS:
        selected = outcome(view(CUBE).__getitem__, key)
        values = [-1.5]
        if isinstance(selected, numpy.ndarray):
            values += [[-1.0, -2.0, -3.0], -numpy.arange(selected.size).reshape(selected.shape)]
        for value in values:
            array, x = CUBE.copy(), ops.array(CUBE)
            wanted = outcome(write, view(array), key, value)
            assert outcome(write, view(x), key, value) is wanted, (key, value)
            assert x.tolist() == (CUBE if wanted else array).tolist(), (key, value)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ([0], 2**40), ([0], float("nan")), ([0], 1j), ([0, 1], [1, 2, 3]), (0, [1]), (0, None),
        ([True, False, True], [[1, 2]]), ([0, 1], [[[1.5, 2.5]]]),
        ([True, False, True], 2**40), ([0, 5], 1), ([0], "7"), (slice(None), range(3)),
    ],
)  # fmt: skip
def test_assigned_values_are_converted_or_refused_as_by_numpy(key, value):
    array, x = numpy.zeros(3, "i4"), ops.zeros(3, "i4")
    assert outcome(assign, x, key, value) is outcome(assign, array, key, value)
    assert_array_equal(x, array)


@pytest.mark.parametrize(
    "view", [lambda xp, x: x.T[::-1], lambda xp, x: xp.as_strided(x[1], (3, 4, 3), (-8, 16, 0))]
)
def test_the_gradient_of_a_read_adds_up_over_repeats(view):
    places = view(stride_tricks, numpy.arange(CUBE.size).reshape(CUBE.shape))
    for key in good_keys(places):
        picked = numpy.asarray(places[key])
        weights = numpy.arange(1.0, picked.size + 1).reshape(picked.shape)
        x = ops.asarray(CUBE, requires_grad=True)
        view(ops, x)[key].backward(weights)
        wanted = numpy.bincount(picked.ravel(), weights.ravel(), CUBE.size)
        assert x.grad.ravel().tolist() == wanted.tolist(), key


def test_only_the_last_write_to_a_place_gets_a_gradient():
    weights = CUBE + 1
    for key in good_keys(CUBE):
        shape = CUBE[key].shape
        writers = numpy.zeros(CUBE.shape, int)
        writers[key] = numpy.arange(1, CUBE[key].size + 1).reshape(shape)
        wanted = numpy.bincount(writers.ravel(), weights.ravel(), CUBE[key].size + 1)[1:]
        x, values = ops.asarray(CUBE, requires_grad=True), ops.ones(shape, requires_grad=True)
        y = x.copy()
        y[key] = values
        y.backward(weights)
        assert values.grad.ravel().tolist() == wanted.tolist(), key
        assert x.grad.tolist() == (weights * (writers == 0)).tolist(), key


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c16"])
@pytest.mark.parametrize("width", [(), (1,), (7,), (4, 16)])
@pytest.mark.parametrize("order", "CF")
def test_adding_rows_gives_the_bits_of_numpys_add_at(dtype, width, order):
    rng = numpy.random.default_rng(0)
    table = rng.random((20, *width)).astype(dtype, order=order)
    rows, values = rng.integers(-20, 20, (30, 5)), rng.random((30, 5, *width)).astype(dtype)
    x = ops.array(table)
    ops.add.at(x, rows, values)
    numpy.add.at(table, rows, values)
    assert_array_equal(x, table)


@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_at_broadcasts_a_row_of_values_over_a_table_of_indices(dtype):
    x = ops.zeros(4, dtype)
    ops.add.at(x, [[0, 1], [2, 3]], ops.asarray([1, 2, 77, 88], dtype)[:2])
    assert x.tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "divide", "maximum", "power", "sin"]
)
@pytest.mark.parametrize(
    "key", [([2, 0, 2, 2], slice(1, None)), ([[1], [1]], [0, 0, 2]), (1, 1), []]
)
def test_at_is_differentiable_for_any_ufunc(name, key):
    rng = numpy.random.default_rng(0)
    array = rng.uniform(0.5, 1.5, (3, 3))
    operands = [rng.uniform(0.5, 1.5, array[key].shape)][: getattr(numpy, name).nin - 1]

    def update(x, *operands):
        getattr(ops, name).at(x.T, key, *operands)
        return x

    assert ops.gradcheck(update, (array, *operands), order=2)
    tracked = update(ops.asarray(array, requires_grad=True).copy(), *operands)
    plain = update(ops.array(array), *operands)
    getattr(numpy, name).at(array.T, key, *operands)
    numpy.testing.assert_allclose(tracked.detach(), array, rtol=1e-14)
    numpy.testing.assert_allclose(plain, array, rtol=1e-14)


@pytest.mark.parametrize("start", [CUBE + 1, numpy.array(3.0)])
def test_at_selects_what_numpy_does_while_it_is_recorded(start):
    for key in good_keys(start)[:: 1 + start.ndim]:
        array, x = start.copy(), ops.asarray(start, requires_grad=True).copy()
        factors = numpy.arange(array[key].size).reshape(array[key].shape) % 3 + 2.0
        ops.multiply.at(x, key, factors)
        places = numpy.arange(array.size).reshape(array.shape)[key]
        numpy.multiply.at(array.reshape(-1), places.ravel(), factors.ravel())
        assert x.tolist() == array.tolist(), key


def test_at_works_for_operators_that_numpy_lacks():
    x = ops.asarray([0.0, -1.0])
    ops.sigmoid.at(x, [0, 0])
    numpy.testing.assert_allclose(x, [1 / (1 + numpy.exp(-0.5)), -1.0])


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("power", ([0, 1], [2, -1]), ValueError),
        ("add", ([0, 9], 1), IndexError),
        ("add", ([0],), ValueError),
        ("negative", ([0], 1), ValueError),
        ("multiply", ([0, 1], [2, 2, 2]), ValueError),
        ("bitwise_and", ([0], 1.5), TypeError),
    ],
)
def test_a_failed_at_writes_nothing(name, arguments, error):
    x = ops.asarray([3, 4, 5])
    with pytest.raises(error):
        getattr(ops, name).at(x, *arguments)
    assert x.tolist() == [3, 4, 5]


@pytest.mark.parametrize("share", [False, True])
def test_the_index_and_the_values_may_be_parts_of_the_target(share):
    def program(x):
        x[x > 1] = x[1:5].copy() if isinstance(x, numpy.ndarray) else x[1:5]
        x[x.copy() if isinstance(x, numpy.ndarray) else x] = -1
        return x.tolist()

    start = [4, 2, 0, 5, 1, 3]
    held = numpy.array(start)
    x = ops.asarray(held, copy=not share)
    assert program(x) == program(numpy.array(start))


def test_an_index_array_is_read_at_the_call():
    x, rows = ops.ones(3, requires_grad=True), numpy.array([0, 0] * 100)
    picked = x[rows]
    rows[:] = 2
    picked.sum().backward()
    assert x.grad.tolist() == [200, 0, 0]
