"""A reduction regroups its terms, and that shows only in rounding."""

import itertools

import numpy
import pytest

import fusers
import ops
from tests.support.fusion import always_planned
from tests.support.samples import assert_close

FLOATS = ["float16", "float32", "float64", "complex64", "complex128"]
# As (rows, columns), reduced down the columns: at once; along one row; in narrow and in wide rows,
# in one stage and in several.
SHAPES = [
    (9, 3),
    (600, 1),
    (9000, 1),
    (2, 300),
    (201, 3),
    (3001, 3),
    (40, 127),
    (9, 2100),
    (300, 130),
]


@pytest.fixture(autouse=True)
def first_tier(compile_mode):
    compile_mode("never")
    with numpy.errstate(all="ignore"):
        yield


def on_every_path(name, array, axis=0):
    """The results of a reduction alone, planned, of a pending operand, and under `jit`."""

    def reduce(x):
        return getattr(x, name)(axis, keepdims=True)

    x = ops.array(array)
    yield reduce(x).to_numpy()
    with always_planned():
        yield reduce(x).to_numpy()
    yield reduce(ops.where(ops.ones(x.shape, bool), x, x)).to_numpy()
    yield fusers.jit(reduce)(x).to_numpy()


def assert_numpys_bits(name, array, axis=0):
    wanted = getattr(array, name)(axis, keepdims=True)
    for path, got in enumerate(on_every_path(name, array, axis)):
        assert_close(got, wanted, label=f"{name} of {array.shape}, path {path}", exact=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_sum_of_negative_zeros_is_positive(dtype):
    for shape, axis in itertools.product([*SHAPES, (1, 600)], (0, 1)):
        assert_numpys_bits("sum", -numpy.zeros(shape, dtype), axis)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["max", "min"])
def test_zeros_that_tie_give_what_numpy_gives_down_columns(name, dtype):
    """Along a row, NumPy's choice depends on the width of its vectors."""
    rng = numpy.random.default_rng(0)
    for rows, columns in SHAPES:
        array = rng.choice([0.0, -0.0, -1.0 if name == "max" else 1.0], (rows, max(columns, 2)))
        array = array.astype(dtype)
        assert_numpys_bits(name, array)
        if array.size > 512:
            wanted = getattr(array, name)(0, keepdims=True).T
            for got in on_every_path(name, array.T.copy(), 1):
                assert_close(got, wanted, exact=True)


@pytest.mark.parametrize("dtype", FLOATS[:3])
@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "any", "all"])
def test_infinities_and_nans_count_wherever_they_lie(name, dtype):
    rng = numpy.random.default_rng(0)
    for shape in SHAPES:
        for rare in ([numpy.inf], [-numpy.inf, numpy.inf], [numpy.nan, 0], [0, numpy.inf]):
            array = rng.choice([-1, 1], shape).astype(dtype)
            for value in rare:
                array[rng.integers(len(array), size=shape[1]), range(shape[1])] = value
            assert_numpys_bits(name, array)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_product_overflows_and_vanishes_only_where_numpys_does(dtype):
    big = numpy.finfo(dtype).max ** 0.75
    for shape in SHAPES:
        rising = numpy.arange(shape[0])[:, None] + numpy.zeros(shape)
        swinging = numpy.where(rising % 2, big, 1 / big)
        for array in (rising, swinging, numpy.where(rising, swinging, 1 / big**0.25)):
            assert_numpys_bits("prod", array.astype(dtype))


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_a_sum_is_finite_where_its_running_total_is(dtype):
    """The running total hops among -big, 0 and big, where big is over half the largest float."""
    rng, big = numpy.random.default_rng(0), 1.5 * 2.0 ** (numpy.finfo(dtype).maxexp - 1)
    for rows, columns in [*SHAPES[1:], (40_000, 1), (9000, 127)]:
        levels = rng.choice([-1, 1], (rows, columns))
        levels[::2] = 0
        steps = numpy.diff(levels, axis=0, prepend=0)
        unit = big * (1 - 1j if dtype[0] == "c" else 1)
        # In one of these, the stretch that a stage adds up can come to twice `big`.
        for padding in (0, 1):
            array = (numpy.pad(steps, [(padding, 0), (0, 0)]) * unit).astype(dtype)
            wanted = numpy.cumsum(array, 0)[-1:]
            assert numpy.isfinite(wanted).all()
            for got in on_every_path("sum", array):
                assert_close(got, wanted, label=str(array.shape), exact=True)


@pytest.mark.parametrize("dtype", FLOATS[1:3])
def test_small_terms_outlive_huge_ones_that_cancel(dtype):
    big = numpy.finfo(dtype).max
    for columns in (3, 130):
        array = numpy.ones((200, columns), dtype)
        array[:102] = numpy.tile([[big], [-big]], (51, 1))
        assert_numpys_bits("sum", array)


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_a_sum_beyond_the_range_is_infinite(dtype):
    for shape in SHAPES:
        assert_numpys_bits("sum", numpy.full(shape, -numpy.finfo(dtype).max / 1.5, dtype))


@pytest.mark.parametrize("name", ["any", "all", "sum", "prod"])
def test_any_byte_but_zero_is_true(name):
    rng = numpy.random.default_rng(0)
    for shape, axis in itertools.product([*SHAPES, (1, 600)], (0, 1)):
        for choices in ([2, 1, 128], [0, 0, 2, 4]):
            assert_numpys_bits(name, rng.choice(choices, shape).astype("u1").view(bool), axis)
