"""The generated kernels, with the product's own geometry and packing, against NumPy."""

import numpy
import pytest

import fusers
import ops
from fusers.cuda import geometry
from tests.support.gpu import agree
from tests.support.samples import assert_close

RANDOM = numpy.random.default_rng(7)


def whole(*shape, dtype="f4"):
    """Small whole numbers, whose sums are exact in any order."""
    return RANDOM.integers(-4, 5, shape).astype(dtype)


def widths(sources):
    return [int(each.partition("int width = ")[2].partition(";")[0]) for each in sources]


@pytest.fixture(params=["32-bit", "64-bit"])
def either_index(request, kernels, monkeypatch):
    if request.param == "64-bit":
        monkeypatch.setattr(geometry, "NARROW_LIMIT", 0)
    yield
    index = "i8" if request.param == "64-bit" else "i4"
    assert all(f"typedef {index} Index;" in source for source in kernels)


@pytest.fixture(params=["forward", "reversed"])
def either_order(request, cupy, monkeypatch):
    if hasattr(cupy, "machine"):
        monkeypatch.setattr(cupy.machine, "reversed", request.param == "reversed")


@pytest.mark.parametrize("size", [0, 1, 3, 16, 255, 257, 1023, 4099, 140_001])
@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", "f8", "c16"])
def test_any_size_is_covered_exactly(dtype, size, either_index):
    agree(lambda xp, x, y: [x * 3 + y], whole(size, dtype=dtype), whole(size, dtype=dtype))


@pytest.mark.parametrize(("dtype", "width"), [("i1", 16), ("f2", 8), ("f4", 4), ("c8", 2)])
def test_aligned_operands_move_128_bits_at_a_time(dtype, width, kernels):
    agree(lambda xp, x, y: [x * 3 + y], whole(99, dtype=dtype), whole(99, dtype=dtype))
    assert widths(kernels) == [width]


@pytest.mark.parametrize("dtype", ["i1", "f4"])
def test_one_plan_serves_every_alignment(dtype, either_index):
    def program(xp, x, y):
        results = []
        for start in range(5):
            results.append(x[start : start + 1001] + y[:1001])
            y[start : start + 1001] += 1
        return results

    agree(program, whole(1006, dtype=dtype), whole(1006, dtype=dtype))


MAPS = {
    "transposed": lambda xp, x, y: [x.T + y.reshape(40, 24)],
    "reversed": lambda xp, x, y: [x[::-1, ::-1] - y],
    "stepped": lambda xp, x, y: [x[::2, 1::3] * y[1::2, :13]],
    "row broadcast": lambda xp, x, y: [x + y[3]],
    "column broadcast": lambda xp, x, y: [x + y[:, 3:4] * y[5, 5]],
    "outer product": lambda xp, x, y: [x[:, :1, None] * y[:7, :8]],
    "stencil": lambda xp, x, y: [x[1:-1, 2:] + x[1:-1, :-2] + x[2:, 1:-1] - y[:-2, 1:-1]],
    "five axes": lambda xp, x, y: [x.reshape(2, 3, 4, 5, 8).T + y.reshape(8, 5, 4, 3, 2)],
    "several outputs": lambda xp, x, y: [x + y, x > y, (x * y).astype("f8"), x.astype("i2")],
    "split": lambda xp, x, y: [x[:, :20] * x[:, 20:]],
    "concatenated": lambda xp, x, y: [xp.concatenate([x + 1, y[:, :7] * 2, x], axis=1)],
    "stacked": lambda xp, x, y: [xp.stack([x + 1, y - 1], axis=-1)],
    "filled": lambda xp, x, y: [xp.zeros_like(x), xp.full_like(y, 2.5) + x],
    "scatter": lambda xp, x, y: [x.__setitem__((slice(2, 9), slice(4, 36)), y[:7, 8:] * 2) or x],
    "overlap": lambda xp, x, y: [x.__setitem__(slice(1, None), x[:-1] + y[1:]) or x],
    "complex parts": lambda xp, x, y: [x.ravel()[2:-2].view("c16").view("f4") + 1],
    "half-aligned complex": lambda xp, x, y: [x.astype("f8").ravel()[1:-1].view("c16") * 2],
}


@pytest.mark.parametrize("name", MAPS)
def test_operands_of_any_layout(name, either_index):
    agree(MAPS[name], whole(24, 40), whole(24, 40))


def test_offsets_beyond_32_bits_choose_wide_indices(kernels):
    x = ops.empty(5 << 30, "u1", device="cuda")
    far = x[3 :: 1 << 29]
    far[...] = ops.arange(10, dtype="u1", device="cuda")
    assert (far + 1).tolist() == list(range(1, 11))
    assert (int(far.sum()), int(x[3 + (9 << 29)])) == (45, 9)
    assert sum("typedef i8 Index;" in source for source in kernels) >= 3


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        *[((size,), None) for size in (1, 31, 1025, 300_003)],
        *[(shape, 1) for shape in ((3001, 3), (70, 33), (9, 1000), (3, 40_004), (5, 0), (0, 5))],
        *[(shape, 0) for shape in ((3, 3001), (70, 33), (1000, 12), (20_001, 3), (600, 260))],
        ((6, 50, 20), 1),
        ((6, 50, 20), (0, 2)),
    ],
    ids=str,
)
def test_sums_over_any_axes(shape, axis, either_index, either_order):
    agree(lambda xp, x: [(x * 2).sum(axis)], whole(*shape))


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("dtype", ["bool", "i1", "u8", "f2", "f8", "c8"])
def test_every_reduction_of_every_kind_of_dtype(dtype, axis):
    def program(xp, x):
        return [getattr(x, name)(axis) for name in ("sum", "max", "min", "any", "all")]

    agree(program, whole(37, 48, dtype="i1").astype(dtype))


def test_a_nan_anywhere_reaches_the_extremes():
    x = whole(8, 3000)
    x[range(6), [0, 1, 255, 1024, 2047, 2999]] = numpy.nan
    agree(lambda xp, x: [x.max(1), x.min(1), x.max(0)], x)


@pytest.mark.parametrize("shape", [(1 << 21,), (1 << 19, 4)], ids=str)
def test_a_long_sum_is_as_accurate_as_a_pairwise_one(shape):
    total = ops.full(shape, 0.1, "f4", device="cuda").sum(0)
    assert_close(total, numpy.full(shape[1:], numpy.float32(0.1) * shape[0]), ulps=8)


def normalised(xp, x):
    shifted = abs(x - x.max(-1, keepdims=True)) ** 0.5
    return [shifted / (xp.floor(shifted) + 1).sum(-1, keepdims=True)]


@pytest.mark.parametrize(
    "shape", [(300, 2), (70, 33), (9, 1000), (3, 5, 64), (8, 9000), (8, 12_000), (1, 700)], ids=str
)
def test_a_row_goes_through_its_reductions_in_one_kernel(
    shape, kernels, either_index, either_order
):
    agree(normalised, whole(*shape))
    assert len(kernels) == 1


def test_rows_too_long_for_a_block_take_several_kernels(kernels):
    agree(normalised, whole(8, 40_000))
    assert len(kernels) > 1


def test_numbers_are_arguments_so_changing_one_compiles_nothing(kernels):
    for rate, size in ((0.5, 100), (-3.25, 333), (1e-40, 9000)):
        agree(lambda xp, x, rate=rate: [x - rate * x], whole(size))
    assert (len(kernels), len(set(kernels))) == (3, 1)


def test_numbers_of_mixed_sizes_are_packed_where_the_source_expects_them():
    def program(xp, x):
        return [((x.astype("i1") + 3).astype("f2") * 1.5 > 2) * (1 + 2j) + (x.astype("i2") - 300)]

    agree(program, whole(77))


def test_arguments_past_the_drivers_limit_go_through_memory(kernels):
    def program(xp, x):
        for step in range(270):
            x = x + complex(step, -step)
        return [x]

    agree(program, whole(9, dtype="c16"))
    assert ["const Args* " in source for source in kernels] == [True]


@pytest.mark.parametrize("axis", [0, 1])
def test_glu_is_one_kernel_forward_and_one_backward(axis, kernels):
    values = RANDOM.normal(size=(16, 200)).astype("f4")
    x = ops.asarray(values, device="cuda", requires_grad=True)
    first, second = numpy.split(values.astype("f8"), 2, axis)
    upstream, gate = whole(*first.shape), 1 / (1 + numpy.exp(-second))
    gradient = ops.asarray(upstream, device="cuda")
    y = ops.glu(x, axis)
    numpy.testing.assert_allclose(y.detach(), first * gate, rtol=1e-6)
    assert widths(kernels) == [4]
    y.backward(gradient)
    wanted = numpy.concatenate([upstream * gate, upstream * first * gate * (1 - gate)], axis)
    numpy.testing.assert_allclose(x.grad, wanted, rtol=1e-5, atol=1e-6)
    assert widths(kernels) == [4, 4]


def test_explain_shows_the_source_that_runs(kernels):
    y = ops.tanh(ops.asarray(whole(64), device="cuda")) + 1
    text = fusers.explain(y)
    assert not kernels
    fusers.evaluate(y)
    assert len(kernels) == 1 and kernels[0] in text
