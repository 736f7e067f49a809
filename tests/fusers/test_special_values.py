"""Special values mean the same on every path: at once, alone, on both tiers, and unfused."""

import functools
import itertools
import warnings

import numpy
import pytest

import fusers
import ops
from dispatch.data.dtypes import DTYPES
from tests.ops.records import all_records
from tests.support.fusion import always_planned
from tests.support.samples import REFUSALS, assert_close

# Work on this many elements is deferred, and runs with no plan if it is one operator.
LONE = 600
POINTWISE = [record for record in all_records() if record.op.pointwise]


@pytest.fixture(autouse=True)
def first_tier(compile_mode):
    compile_mode("never")
    with numpy.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


@functools.cache
def special(dtype):
    dtype = numpy.dtype(dtype)
    if dtype.kind == "b":
        return numpy.array([0, 1, 2, 128, 255], "u1").view(bool)
    if dtype.kind in "iu":
        info = numpy.iinfo(dtype)
        edges = [info.min, info.min + 1, -2, -1, 0, 1, 2, info.bits, info.max - 1, info.max]
        return numpy.array([each for each in edges if each >= info.min], dtype)
    info = numpy.finfo(dtype)
    sizes = [0, info.smallest_subnormal, 0.5, 1, 3, info.max, numpy.inf]
    reals = numpy.array([*sizes, *[-float(each) for each in sizes], numpy.nan], info.dtype)
    if dtype.kind == "f":
        return reals
    return numpy.array(list(itertools.product(reals[[0, 7, 3, 11, 6, 14]], repeat=2))).view(dtype)


def columns(*dtypes):
    """Every combination of special values, as one array for each dtype."""
    values = [special(dtype).ravel() for dtype in dtypes]
    places = numpy.indices([len(each) for each in values]).reshape(len(values), -1)
    places = places[:, :: 1 + places.shape[1] // 1500]
    repeats = -(-LONE // places.shape[1])
    return [numpy.tile(each[k], repeats) for each, k in zip(values, places, strict=True)]


def at_once(function, arrays):
    starts = range(0, len(arrays[0]), 500)
    pieces = [function(*[ops.array(x[k : k + 500]) for x in arrays]) for k in starts]
    return numpy.concatenate([each.to_numpy() for each in pieces])


def alone(function, arrays):
    return function(*map(ops.array, arrays)).to_numpy()


def planned(function, arrays):
    with always_planned():
        return alone(function, arrays)


def unfused(function, arrays):
    with fusers.disabled():
        return alone(function, arrays)


def outcome(path, *args):
    try:
        return path(*args)
    except REFUSALS as error:
        return next(kind for kind in REFUSALS if isinstance(error, kind))


def assert_same_meaning(got, wanted, ulps, label):
    """Equal up to rounding, in which no zero changes its sign."""
    if isinstance(got, type) or isinstance(wanted, type):
        assert got is wanted, label
        return
    assert_close(got, wanted, ulps, label=label)
    if wanted.dtype.kind == "f":
        zeros = (got == 0) & (wanted == 0)
        assert numpy.array_equal(numpy.signbit(got[zeros]), numpy.signbit(wanted[zeros])), label


def assert_paths_agree(function, reference, arrays, ulps, label):
    first, wanted = outcome(at_once, function, arrays), outcome(reference, *arrays)
    assert_same_meaning(first, wanted, ulps, label)
    assert_same_meaning(outcome(unfused, function, arrays), wanted, ulps, f"{label}, unfused")
    for path in (alone, planned):
        got = outcome(path, function, arrays)
        if isinstance(first, type):
            assert got is first, label
        else:
            assert_close(got, first, label=f"{label}, {path.__name__}", exact=True)


def arity(record):
    return len(next(iter(record.make(record.dtypes[-1]))))


def with_number(function, place, number, *arrays):
    return function(*arrays[:place], number, *arrays[place:])


@pytest.mark.parametrize("record", POINTWISE, ids=lambda record: record.name)
def test_elementwise_operators_on_special_values(record):
    for dtype in record.dtypes:
        arrays = columns(*[dtype] * arity(record))
        assert_paths_agree(record.op, record.reference, arrays, record.ulps, dtype)


@pytest.mark.parametrize(
    "record", [each for each in POINTWISE if arity(each) == 2], ids=lambda record: record.name
)
def test_one_operand_may_be_a_special_number(record):
    """A number has loops of its own, and is checked apart. It may choose another operator."""
    function = getattr(ops, record.name, record.op)
    for dtype in {"bool", "int8", "uint64", "float32", "float64"} & {*record.dtypes}:
        for place, number in itertools.product((0, 1), [*special(dtype).tolist(), -1, 2**64]):
            pair = [
                functools.partial(with_number, each, place, number)
                for each in (function, record.reference)
            ]
            assert_paths_agree(*pair, columns(dtype), record.ulps, f"{dtype}, {number} at {place}")


def castable(source, target):
    """Special values, but for those whose conversion C leaves undefined."""
    values = special(source).ravel()
    if source.kind in "fc" and target.kind in "iu":
        values = values[(values.real >= 0) & (values.real < 100)]
    return numpy.resize(values, LONE)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts_of_special_values(source):
    for target in DTYPES:
        cast = functools.partial(lambda dtype, x: x.astype(dtype), target)
        assert_paths_agree(cast, cast, [castable(source, target)], 0, str(target))


@pytest.mark.parametrize("source", ["f2", "f4", "f8"])
def test_casts_out_of_range_give_what_numpy_gives_for_a_lone_element(source):
    """That depends on the processor. In NumPy's vector loops it depends on the place too."""
    sizes = numpy.array([1.5, 300, 7e4, 2**31, 3e9, 2**32, 5e9, 2**63, 1e19, 2**64, numpy.inf])
    values = numpy.array([*sizes, *-sizes, numpy.nan]).astype(source)
    for target in [each for each in DTYPES if each.kind in "iu"]:
        wanted = numpy.concatenate([values[k : k + 1].astype(target) for k in range(len(values))])
        cast = functools.partial(lambda dtype, x: x.astype(dtype, copy=False), target)
        for path in (at_once, alone, planned):
            got = path(cast, [numpy.resize(values, LONE)])
            assert got.tolist() == numpy.resize(wanted, LONE).tolist(), (target, path.__name__)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32"])
def test_compiled_loops_give_the_first_tiers_bits(dtype, compile_mode):
    """All the operators read the same operands, so that they share one compiled loop."""
    arrays, results = columns(dtype, dtype), []
    for mode in ("never", "wait"):
        compile_mode(mode)
        fusers.reset_stats()
        x, y = map(ops.array, arrays)
        found = {str(target): x.astype(target) for target in DTYPES}
        found |= {each.name: outcome(each.op, *(x, y, x)[: arity(each)]) for each in POINTWISE}
        fusers.evaluate()
        results.append(found)
    assert fusers.stats().compiled_launches
    for name, first in results[0].items():
        if not isinstance(first, type):
            assert_close(results[1][name], first, label=name, exact=True)


def moves(xp, x, chosen):
    y = x.copy()
    y[1::2] = x[::2]
    filled = xp.empty_like(x)
    filled[...] = x[2:3]
    joined = xp.concatenate([x[::-1], y])
    return x.copy(), x.astype(x.dtype), xp.where(chosen, x, x[::-1]), y, filled, joined


@pytest.mark.parametrize("mode", ["never", "wait"])
def test_moving_elements_keeps_their_bytes(mode, compile_mode):
    """Behind a view lie booleans that are not 0 or 1, and NaNs with payloads."""
    compile_mode(mode)
    raw = numpy.random.default_rng(0).integers(0, 256, 80_000, "u1")
    raw[::3], raw[1::5] = 255, 127
    dtypes = ["?", "f2", "f4", "f8", "c8"] if mode == "never" else ["?", "f4"]
    for dtype, size in itertools.product(dtypes, (20, LONE, 10_000)):
        x, chosen = raw.view(dtype)[:size], raw[:size] > 99
        got = moves(ops, ops.array(x), ops.array(chosen))
        fusers.evaluate(got)
        for number, (mine, theirs) in enumerate(zip(got, moves(numpy, x, chosen), strict=True)):
            assert mine.to_numpy().tobytes() == theirs.tobytes(), (dtype, size, number)
