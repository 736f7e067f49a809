"""CPU results do not depend on the tier, the thread count, the size, or where groups are cut."""

import itertools
import math

import numpy
import pytest
import scipy.special

import fusers
import ops
from tests.support.fusion import bits, random_tensors

SPECIAL = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan, 1e-40, 1e-310, 3e38, -104.5, 88.8]


def mixture(cut, a, b):
    """Arithmetic, math functions, selection, casts and reductions. `cut` may end a group."""
    c = cut(ops.tanh(a * b + 0.5) * ops.exp(-b) - a / (b * b + 1))
    d = cut(ops.where(c > 0, ops.sin(c), ops.erf(a)) + ops.maximum(a, b) ** 3)
    e = cut(ops.log1p(ops.abs(d)) ** 0.3 + ops.arctan2(d, 0.7) + (d * 9).astype("int16") // 4)
    tame = cut(ops.where(ops.isfinite(e), ops.clip(e, -9, 9), 0))
    rows = ops.softmax(tame, axis=1)
    total = tame.sum(keepdims=True)
    return e, rows, total, tame.sum(axis=0), tame.T.mean(axis=0), tame[:, :5].sum(axis=0)


def results(dtype, cut=lambda x: x):
    _, (a, b) = random_tensors((301, 517), (301, 517), dtype=dtype)
    a[0, : len(SPECIAL)] = b[1, : len(SPECIAL)] = SPECIAL
    b[0, : len(SPECIAL)] = SPECIAL[::-1]
    found = mixture(cut, ops.array(a), ops.array(b))
    fusers.evaluate(found)
    return [bits(each) for each in found]


def evaluated(x):
    fusers.evaluate(x)
    return x


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tiers_threads_and_cuts_give_equal_bits(dtype, compile_mode):
    compile_mode("never")
    fusers.reset_stats()
    first = results(dtype)
    assert fusers.stats().compiled_launches == 0
    assert results(dtype, evaluated) == first
    threads = fusers.get_num_threads()
    try:
        for count in (1, 2, 5):
            fusers.set_num_threads(count)
            assert results(dtype) == first
    finally:
        fusers.set_num_threads(threads)
    compile_mode("wait")
    fusers.reset_stats()
    assert results(dtype) == first
    # The sum of a few stored columns has no arithmetic to compile.
    assert fusers.stats().compiled_launches == fusers.stats().launches - 1 > 0


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "int8"])
@pytest.mark.parametrize("shape", [(513,), (5000,), (61, 130), (2700, 3), (5, 1, 9, 140)])
def test_a_lone_reduction_needs_no_plan_and_has_the_bits_of_a_planned_one(
    shape, dtype, compile_mode
):
    compile_mode("never")
    (x,), (array,) = random_tensors(shape, dtype=dtype)
    every = range(len(shape))
    choices = [axes for count in every for axes in itertools.combinations(every, count + 1)]
    for view, axes, name in itertools.product(
        (x, x.T, x[::-1]), choices, ("sum", "prod", "max", "any")
    ):
        fusers.reset_stats()
        alone = bits(getattr(view, name)(axes))
        assert fusers.stats().plans == 0 or dtype == "float16"
        assert alone == bits(getattr(+view, name)(axes))
    assert bits(x) == bits(array)


def test_work_of_growing_size_needs_no_plans_and_has_the_bits_of_planned_work(compile_mode):
    (scores, extra), _ = random_tensors((12, 400), (12, 1), dtype="float32")

    def step(length):
        odds = ops.exp(ops.concatenate([scores[:, :length] * 0.125, extra], axis=1))
        return bits(odds / odds.sum(axis=1, keepdims=True) - (odds > 1).mean(axis=0))

    compile_mode("never")
    for length in range(50, 100):
        step(length)
    fusers.reset_stats()
    stepped = [step(length) for length in range(100, 110) for _ in range(12)]
    assert fusers.stats().plans == 0
    for _ in range(100):
        step(100)
    assert fusers.stats().plans == 1, "a size that keeps coming back is planned after all"
    compile_mode("never")
    assert [step(length) for length in range(100, 110) for _ in range(12)] == stepped
    assert fusers.stats().plans == 11


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["maximum", "minimum", "fmax", "fmin"])
def test_extremes_choose_the_same_zero_wherever_it_lies(name, dtype):
    pairs = numpy.array([(a, b) for a in SPECIAL[:7] for b in SPECIAL[:7]] * 3, dtype)
    a, b = ops.array(pairs.T, order="C")
    whole = getattr(ops, name)(a, b)
    numpy.testing.assert_array_equal(numpy.asarray(whole), getattr(numpy, name)(*pairs.T))
    assert bits(whole) == bits([getattr(ops, name)(x, y) for x, y in zip(a, b, strict=True)])


def hot_formula(x, rate):
    return ops.tanh(x / 3.0 + 0.0) * rate - x * 0.0


def test_hot_loop_is_compiled_in_the_background_with_its_steady_scalars(compile_mode):
    compile_mode("background")
    _, (array,) = random_tensors(1 << 21, dtype="float32")
    array[: len(SPECIAL)] = SPECIAL
    x = ops.array(array)
    before = [bits(hot_formula(x, rate)) for rate in (0.125, 0.25, 0.5)]
    fusers.wait_for_compiles()
    source = fusers.explain(hot_formula(x, 0.125))
    fusers.reset_stats()
    assert [bits(hot_formula(x, rate)) for rate in (0.125, 0.25, 0.5)] == before
    assert "kf_float_i4(0x40400000ULL)" in source, "3.0 stayed the same"
    assert "0x3e000000" not in source, "the rate changed"
    # The same loop with other scalars, where the written ones no longer hold.
    other = ops.tanh(x / 5.0 + -0.0) * 2.0 - x * 1.0
    fusers.evaluate(other)
    fusers.wait_for_compiles()
    assert (fusers.stats().compiled_launches, fusers.stats().compiles) == (4, 0)
    compile_mode("never")
    assert bits(other) == bits(ops.tanh(x / 5.0 + -0.0) * 2.0 - x * 1.0)


def test_changing_scalars_and_sizes_compile_once(compile_mode):
    compile_mode("wait")
    fusers.reset_stats()
    for size in range(3000, 3020):
        x = numpy.arange(float(size))
        numpy.testing.assert_array_equal(
            numpy.asarray((ops.array(x) * size - 0.5) / (size + 0.25)),
            (x * size - 0.5) / (size + 0.25),
        )
    assert fusers.stats().compiled_launches == 20
    assert fusers.stats().compiles <= 1


def ulps(got, exact):
    with numpy.errstate(all="ignore"):
        rounded = exact.astype(got.dtype)
        errors = numpy.abs(got - exact) / numpy.spacing(numpy.abs(rounded))
    return numpy.where((got == rounded) | numpy.isnan(got) & numpy.isnan(rounded), 0, errors)


@pytest.mark.parametrize("exact", [numpy.exp, numpy.tanh, scipy.special.erf])
def test_own_float32_functions_are_within_three_ulp_over_the_whole_range(exact):
    x = numpy.arange(0, 1 << 32, 1021, dtype="uint64").astype("uint32").view("float32")
    x = numpy.concatenate([x, numpy.array(SPECIAL, "float32")])
    got = numpy.asarray(getattr(ops, exact.__name__)(x))
    with numpy.errstate(all="ignore"):
        wanted = exact(x.astype("float64"))
    assert ulps(got, wanted).max() <= 3
    assert (numpy.signbit(got) == numpy.signbit(wanted))[~numpy.isnan(x)].all()


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_own_float64_functions_are_within_two_ulp_of_the_c_library(name):
    rng = numpy.random.default_rng(0)
    spread = [rng.uniform(-scale, scale, 20_000) for scale in (1e-8, 1, 7, 1e4, 1e9, 1e15, 1e300)]
    x = numpy.concatenate([*spread, numpy.arange(50_000) * (math.pi / 2), SPECIAL])
    with numpy.errstate(all="ignore"):
        wanted = getattr(numpy, name)(x)
    got = numpy.asarray(getattr(ops, name)(x))
    assert ulps(got, wanted).max() <= 2
    assert bits(got[-len(SPECIAL) :][:2]) == bits(wanted[-len(SPECIAL) :][:2])


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((5_000_000,), 0), ((1_000_000, 3), 0), ((30_000, 150), 0), ((4, 1_000_000), 1)],
)
def test_sums_meet_the_bound_of_pairwise_summation(shape, axis):
    for array in (numpy.full(shape, 0.1, "f4"), numpy.random.default_rng(0).random(shape, "f4")):
        exact = array.sum(axis, dtype="float64")
        error = numpy.abs(numpy.asarray(ops.array(array).sum(axis)) - exact) / exact
        assert error.max() <= math.log2(shape[axis]) * 2.0**-24


def test_float16_conversions_match_numpy_for_every_value():
    halves = numpy.arange(1 << 16, dtype="uint16").view("float16")
    with numpy.errstate(all="ignore"):
        wide = halves.astype("float64")
        between = (wide[:-1] + wide[1:]) / 2
        near = numpy.concatenate([wide, between, between * (1 + 1e-12), [65519.9, 65520, 1e300]])
        assert bits(ops.array(halves).astype("float32")) == bits(halves.astype("float32"))
        for source in (near, near.astype("float32"), numpy.nextafter(near.astype("float32"), 0)):
            assert bits(ops.array(source).astype("float16")) == bits(source.astype("float16"))


def awkward_pairs(dtype):
    """Every pair of edge values, then pairs of all sizes, then quotients near whole numbers."""
    rng, dtype, count = numpy.random.default_rng(0), numpy.dtype(dtype), 40_000
    if dtype.kind == "f":
        info = numpy.finfo(dtype)
        edges = [*SPECIAL, info.max, -info.max, info.smallest_subnormal, 0.1, -0.3, 2.0**52]
        y = (rng.normal(size=count) * 2.0 ** rng.integers(-40, 40, count)).astype(dtype)
        x = y * numpy.round(rng.normal(size=count) * 2.0 ** rng.integers(0, 56, count))
        near = numpy.nextafter(x.astype(dtype), rng.choice([-9e9, 9e9], count).astype(dtype))
    else:
        info = numpy.iinfo(dtype)
        edges = [info.min, info.max, info.min + 1, 0, 1, 7, info.bits - 1, info.bits, -1, -7]
        edges = [each for each in edges if each >= info.min]
        y = rng.integers(2, 2**25, count) * rng.choice([-1, 1], count)
        x = y * rng.integers(-(2**26), 2**26, count)
        near = x + rng.integers(-1, 2, count)
    grid = numpy.array(list(itertools.product(edges, repeat=2)), dtype).T
    anything = rng.integers(0, 256, (2, count * dtype.itemsize), "uint8").view(dtype)
    small = rng.uniform(-70, 70, (2, count)).astype("float32").astype("int64")
    parts = [grid, anything, small, [x, y], [near, y]]
    return numpy.concatenate([numpy.asarray(part).astype(dtype) for part in parts], axis=1)


EXACT = {
    "f": [
        lambda xp, x, y: (x % y, x // y, xp.fmod(x, y), x % 0.3, x % -2, 7 % y),
        lambda xp, x, y: (xp.sign(x), xp.isfinite(x), xp.isinf(y)),
    ],
    "i": [
        lambda xp, x, y: (x % y, x % 7, x % (y | 2), 100 % y),
        lambda xp, x, y: (x << y, x >> y, x >> 3, 1 << y, xp.sign(x)),
    ],
}


@pytest.mark.parametrize("mode", ["never", "wait"])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "i4", "i8", "u1", "u4", "u8"])
def test_remainders_shifts_and_signs_have_the_bits_of_numpy(dtype, mode, compile_mode):
    compile_mode(mode)
    for formulas in EXACT["f" if dtype[0] == "f" else "i"]:
        with numpy.errstate(all="ignore"):
            pairs = awkward_pairs(dtype)
            expected = formulas(numpy, *pairs)
        got = formulas(ops, *ops.array(pairs))
        fusers.evaluate(got)
        assert [bits(each) for each in got] == [bits(each) for each in expected]


@pytest.mark.parametrize("mode", ["never", "wait"])
def test_float16_arithmetic_rounds_after_each_operator_as_numpy_does(mode, compile_mode):
    compile_mode(mode)

    def formulas(xp, x, y, wide):
        chain = xp.where(x < y, (x * y + 0.1) / y, xp.sqrt(abs(x - y)) - xp.square(-x))
        return chain, xp.reciprocal(y), x >= y, (wide * 0.75).astype("float16") + x, x * wide

    halves = numpy.arange(1 << 16, dtype="uint16").view("float16")
    with numpy.errstate(all="ignore"):
        arrays = halves, numpy.random.default_rng(0).permutation(halves), halves.astype("float32")
        expected = formulas(numpy, *arrays)
        exact = numpy.exp(halves.astype("float64")), numpy.tanh(halves.astype("float64"))
    tensors = [ops.array(each) for each in arrays]
    got = formulas(ops, *tensors)
    fusers.evaluate(got)
    assert [bits(each) for each in got] == [bits(each) for each in expected]
    for function, wanted in zip((ops.exp, ops.tanh), exact, strict=True):
        assert ulps(numpy.asarray(function(tensors[0])), wanted).max() <= 0.51
