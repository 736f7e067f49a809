"""What the records cannot say: derivatives at special points, and functions around operators."""

import math

import numpy
import pytest
import scipy.special

import fusers
import ops
from tests.ops.records import FLOATS, Maker
from tests.support.libraries import both_sizes
from tests.support.samples import assert_close

INF, NAN = math.inf, math.nan


@both_sizes
@pytest.mark.parametrize(
    ("function", "point", "expected"),
    [
        (ops.maximum, (1, 1), (0.5, 0.5)),
        (ops.minimum, (-INF, -INF), (0.5, 0.5)),
        (ops.absolute, (0,), (0,)),
        (ops.relu, (0,), (0,)),
        (ops.sqrt, (0,), (INF,)),
        (ops.power, (0, 2), (0, 0)),
        (ops.power, (0, 0), (0, 0)),
        (ops.power, (2, 0), (0, math.log(2))),
        (lambda x: x**0 + x**1 + x**5 + 0**x, (0,), (1,)),
        (lambda x: x / 0, (1,), (INF,)),
        (lambda x: x / -0.0, (1,), (-INF,)),
        (ops.hypot, (0, 0), (0, 0)),
        (ops.arctan2, (1e-200, 1e-200), (0.5e200, -0.5e200)),
        (ops.arctan2, (1e200, 1e200), (0.5e-200, -0.5e-200)),
        (ops.arcsinh, (1e200,), (1e-200,)),
        (ops.arcsin, (1 - 2**-30,), (1 / math.sqrt(2**-29 - 2**-60),)),
        (ops.arctanh, (1 - 2**-30,), (1 / (2**-29 - 2**-60),)),
        (ops.logaddexp, (INF, 0), (1, 0)),
        (ops.logaddexp, (-INF, -INF), (0.5, 0.5)),
        (ops.logaddexp, (1e300, 1e300), (0.5, 0.5)),
        (ops.sigmoid, (-1000,), (0,)),
        (ops.tanh, (INF,), (0,)),
        (ops.floor, (NAN,), (0,)),
        (lambda x: ops.where(x > 0, ops.log(x) * ops.sqrt(x) / x, 2 * x), (-1,), (2,)),
        (lambda x: ops.where(x > 0, ops.log(x) ** 2.5 + 1 / x, 2 * x), (0,), (2,)),
        (lambda x, low: ops.clip(x, low, 2), (0, 1), (0, 1)),
    ],
)
def test_derivatives_at_special_points(function, point, expected, size):
    leaves = [ops.full(size, float(each), requires_grad=True) for each in point]
    function(*leaves).backward(ops.ones(size))
    for leaf, slope in zip(leaves, expected, strict=True):
        assert_close(leaf.grad, numpy.full(size, float(slope)), ulps=4)


@both_sizes
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "float16", "float32", "complex64"])
@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 5, -1, 0.5, 2.0, -2.0])
def test_a_python_exponent_gives_numpys_power(dtype, exponent, size):
    make = Maker(dtype)
    x = make(size) if dtype == "complex64" else numpy.resize(make.special(), size)
    try:
        with numpy.errstate(all="ignore"):
            want = x**exponent
    except (ValueError, OverflowError) as error:
        with pytest.raises(type(error)):
            ops.array(x) ** exponent
    else:
        assert_close(ops.array(x) ** exponent, want, ulps=8)


@both_sizes
@pytest.mark.parametrize("exponent", [-1, -1.0, 0.5])
@pytest.mark.parametrize(
    "form",
    [
        lambda np, z, y: z**y,
        lambda np, z, y: z.__ipow__(y),
        lambda np, z, y: np.power(z, y),
        lambda np, z, y: np.array([each**y for each in z[:4]]),
    ],
)
def test_a_complex_infinity_has_numpys_power_in_each_form(form, exponent, size):
    z = numpy.resize([complex(0, INF), complex(-INF, 1), complex(INF, -INF), 3 + 4j], size)
    with numpy.errstate(all="ignore"):
        want = form(numpy, z.copy(), exponent)
    got = form(ops, ops.array(z), exponent)
    assert_close(got.real, want.real, ulps=8)
    assert_close(got.imag, want.imag, ulps=8)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("name", "oracle"), [("sigmoid", "expit"), ("erf", "erf")])
def test_functions_that_numpy_lacks_are_within_four_ulps(name, oracle, dtype):
    x = numpy.concatenate([numpy.linspace(-17, 17, 4001), [-50, -95, -720, 720]]).astype(dtype)
    want = getattr(scipy.special, oracle)(x.astype(numpy.longdouble if name == "sigmoid" else "f8"))
    # Like SciPy's, a sigmoid that would be subnormal may be zero.
    normal = (abs(want) >= numpy.finfo(dtype).tiny) | (x == 0)
    got = numpy.asarray(getattr(ops, name)(x))
    assert_close(got[normal], want[normal].astype(dtype), ulps=4)
    assert (abs(got[~normal]) <= numpy.finfo(dtype).tiny).all()


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize(
    "bounds", [(1, 2), (None, 2), (1, None), (2, 1), (-1000, 1000), (0.5, 2), (NAN, 1), ([0, 9], 3)]
)
def test_clip_is_numpys(dtype, bounds):
    x = numpy.arange(6, dtype=dtype).reshape(3, 2)
    assert_close(ops.clip(x, *bounds), numpy.clip(x, *bounds))


@pytest.mark.parametrize("bounds", [(1, 4), (None, 4), (1, None), (None, None)])
def test_clip_takes_a_ufuncs_options(bounds):
    x, want, got = numpy.arange(6), numpy.zeros(6), ops.zeros(6)
    assert_close(ops.clip(x, *bounds, dtype="f4"), numpy.clip(x, *bounds, dtype="f4"))
    assert ops.clip(x, *bounds, out=got, where=x != 2) is got
    assert_close(got, numpy.clip(x, *bounds, out=want, where=x != 2))


@pytest.mark.parametrize("axis", [None, (0, 2), -2])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_takes_any_axes(name, axis):
    x = Maker("float64")(2, 3, 4)
    want = getattr(scipy.special, name)(x, axis=axis)
    assert_close(getattr(ops, name)(x, axis=axis), want, ulps=16, cancels=True)


@pytest.mark.parametrize("length", [8, 800])
@pytest.mark.parametrize("dtype", ["f2", "f8", "c16"])
def test_clip_gives_numpys_sign_of_zero(length, dtype):
    x = numpy.resize(numpy.array([0.0, -0.0, 1, -1], dtype), length)
    for low in (0.0, -0.0, -1.0, x[::-1], -x):
        for high in (0.0, -0.0, 1.0, x[::-1], -x):
            got = numpy.asarray(ops.clip(ops.array(x), low, high))
            assert got.tobytes() == numpy.clip(x, low, high).tobytes(), (low, high)


@pytest.mark.parametrize("shape", [(3, 4), (3, 4000)])
@pytest.mark.parametrize("wrap", [lambda fn: fn, fusers.jit], ids=["plain", "jit"])
def test_a_broadcast_array_is_read_at_the_call_and_leaves_the_order_alone(shape, wrap):
    row = numpy.arange(1.0, 1 + shape[1])
    rows = numpy.broadcast_to(row, shape)
    assert ops.negative(rows).strides == numpy.negative(rows).strides
    times_rows = wrap(lambda x: x * rows)
    for _ in range(3):
        x, before = ops.ones(shape, requires_grad=True), rows.copy()
        y = times_rows(x)
        row += 1
        y.sum().backward()
        assert y.tolist() == x.grad.tolist() == before.tolist()
