"""The operators that do not fuse give NumPy's results on inputs where CuPy's functions do not."""

import numpy
import pytest

import fusers
import ops
from dispatch import DispatchKey, Library
from tests.ops.records import ALL
from tests.support.gpu import agree
from tests.support.samples import assert_close

RANDOM = numpy.random.default_rng(3)
NAN, INF = numpy.nan, numpy.inf
DENORMALS = numpy.array([0, 1e-44, 3e-40, -1e-41, 0], "f4")


def whole(*shape, dtype="f8"):
    return RANDOM.integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize(
    ("bounds", "dtypes"),
    [
        ((0, 700, 1), ALL[2:5] + ALL[6:]),
        ((100, 0, -3), ALL[1:]),
        ((0.5, 40, 0.7), ALL[1:]),
        ((-0.0, 90, 0.1), ("f2", "f4", "f8")),
        ((1e6 + 0.3, 1e6 + 50, 0.1), ("f4", "f8")),
        ((2**62, 2**62 + 9, 1), ("i8", "u8")),
        ((0, 2, 1), ALL),
        ((5, 0, 1), ("i8",)),
        ((0, 9 + 9j, 1 + 1j), ("c16",)),
    ],
    ids=lambda each: str(each[:3]),
)
def test_arange_has_numpys_bits(bounds, dtypes):
    results = [ops.arange(*bounds, dtype, device="cuda") for dtype in dtypes]
    for result, dtype in zip(results, dtypes, strict=True):
        assert result.device == "cuda"
        assert_close(result, numpy.arange(*bounds, dtype), exact=True)


@pytest.mark.parametrize("dtype", ["bool", "i1", "f2", "f4", "f8"])
def test_scans_have_numpys_bits_along_any_axis(dtype):
    def program(xp, x):
        views = (x, x.T, x[::-1, :, ::2], x[:, :1], x[:0])
        return [
            scan(view, axis, dtype)
            for scan in (xp.cumsum, xp.cumprod)
            for view in views
            for axis in range(3)
        ]

    agree(program, RANDOM.uniform(-2, 2, (7, 300, 5)).astype(dtype))


def test_a_long_running_sum_is_right():
    agree(lambda xp, x: [x.cumsum(), x.cumsum(0), x.T.cumsum(1)], whole(3000, 2))


def test_a_running_product_stays_zero_whatever_follows():
    agree(lambda xp, x: [x.cumprod()], numpy.append(0, numpy.full(2000, 1e200)))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_nans_of_either_sign_sort_last(dtype):
    def program(xp, x):
        return [xp.sort(x), xp.argsort(x, stable=True), xp.sort(x[:0]), xp.argsort(x[:0, None])]

    agree(program, numpy.array([2, -NAN, -INF, NAN, 1, -NAN, INF], dtype))


@pytest.mark.parametrize("dtype", ["f2", "f4", "c16"])
def test_the_first_nan_or_extreme_is_the_one_found(dtype):
    x = whole(6, 900, dtype=dtype)
    x[[1, 1, 1, 4, 5], [3, 500, 899, 3, 3]] = NAN
    agree(lambda xp, x: [f(x, k) for f in (xp.argmax, xp.argmin) for k in (None, 0, 1)], x)


@pytest.mark.parametrize("dtype", ["f2", "f8", "c8"])
def test_nanmax_passes_over_nans_in_every_part_of_a_long_line(dtype):
    x = whole(3, 9000, dtype=dtype)
    x[0, 1:] = x[1, :-1] = NAN
    agree(lambda xp, x: [f(x, k) for f in (xp.nanmax, xp.nanmin) for k in (None, 0, 1)], x)


def test_denormal_numbers_are_not_zero():
    def program(xp, x):
        found = [x.argmax(), x.argmin(), *x.nonzero(), xp.searchsorted(x[:3], x), x.cumsum()]
        found += [xp.count_nonzero(x), xp.nanmax(x), xp.nanmin(x)]
        return [*found, x.any(), x[1:4].all(), x.max(), x.min()]

    agree(program, DENORMALS)
    agree(lambda xp, x: [x.cumsum(), (x * 1j).cumsum()], numpy.pad(DENORMALS, 1000))
    with fusers.disabled():
        agree(program, DENORMALS)


@pytest.mark.parametrize(
    ("ordered", "x"),
    [
        (numpy.array([-5, -1, 3], "i4"), numpy.array([0, 4], "u4")),
        (numpy.array([2**24, 2**24 + 1, 2**24 + 2]), numpy.array([2**24], "f4")),
        (numpy.array([1, complex(1, NAN), complex(NAN, 1)]), numpy.array([complex(2, NAN), 3])),
    ],
    ids=["signs", "precision", "complex"],
)
def test_searchsorted_compares_as_numpy_does(ordered, x):
    agree(lambda xp, a, x: [xp.searchsorted(a, x, side) for side in ("left", "right")], ordered, x)


def test_bincount_takes_the_dtypes_that_numpy_takes():
    def program(xp, x, weights):
        return [xp.bincount(x), xp.bincount(x > 1, weights), xp.bincount(x[:0], minlength=3)]

    agree(program, abs(whole(50, dtype="i1")), whole(50, dtype="f2"))
    with pytest.raises(TypeError):
        ops.bincount(ops.asarray([1], device="cuda"), ops.asarray([1j], device="cuda"))


def test_interp_takes_points_in_any_layout():
    def program(xp, x, knots):
        return [xp.interp(points, knots, knots * 3) for points in (x.T, x[::2], x[0, 0])]

    agree(program, whole(4, 6), numpy.array([-2.0, 0, 2]))


@pytest.mark.parametrize("sizes", [(50, 3), (4, 50), (300, 40), (64, 64), (1, 1)], ids=str)
@pytest.mark.parametrize("dtypes", [("f8", "f8"), ("f2", "f2"), ("i1", "f4"), ("bool", "bool")])
def test_convolve_adds_only_the_products_that_belong(sizes, dtypes):
    def program(xp, a, v):
        return [xp.convolve(a, v, mode) for mode in ("full", "same", "valid")]

    a, v = (abs(whole(size)).astype(dtype) for size, dtype in zip(sizes, dtypes, strict=True))
    agree(program, a, v)
    if dtypes[0] == "f8":
        a[-1], v[0] = NAN, INF
        agree(program, a + 1, v)


def test_a_float16_dot_product_is_added_up_in_float32():
    x, y = numpy.array([[300, 300, 1], [300, -300, 1]], "f2")
    agree(lambda xp, x, y: [x @ y, x[None] @ y[:, None]], x, y)


@pytest.mark.parametrize("name", ["inv", "cholesky", "solve"])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_singular_matrix_raises(name, batch):
    a = ops.ones((*batch, 3, 3), device="cuda")
    with pytest.raises(numpy.linalg.LinAlgError, match=r"Singular|positive definite"):
        getattr(ops.linalg, name)(*[a] * (1 + (name == "solve")))


def test_solve_broadcasts_its_batches():
    def program(xp, a, b):
        pairs = [(a, b), (a[0, 0], b), (a, b[0, :, 0]), (a, b[..., :0])]
        return [xp.linalg.solve(*pair) for pair in pairs]

    agree(program, numpy.diag([1, 2, 4]) * numpy.ones((2, 1, 1, 1), "f4"), abs(whole(4, 3, 2)) + 1)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_fourier_transforms_take_views_at_any_offset(dtype, cupy):
    host = whole(21, dtype=dtype)
    with Library("user") as library:
        op = library.define("spectrum(Tensor x) -> Tensor")
        library.impl(op, DispatchKey.CUDA, lambda x: cupy.fft.rfft(x))
        for pick in (lambda x: x[1:], lambda x: x.reshape(3, 7)[1]):
            view, wanted = pick(ops.asarray(host, device="cuda")), numpy.fft.rfft(pick(host))
            for got in (ops.fft.rfft(view), op(view)):
                assert_close(got, wanted, 64, cancels=True)
