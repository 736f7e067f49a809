"""The options of ufuncs, reductions and statistics, where NumPy's answer is not the obvious one."""

import warnings

import numpy
import pytest

import ops
from tests.support.libraries import both_sizes
from tests.support.samples import assert_close, leaves, moving_strides
from tests.support.versions import NUMPY

CALLS = """
np.add(f, 1.5, dtype=int, casting='unsafe'), np.add(1.5, 2, dtype='f4'), np.less(i, 300, dtype=bool)
np.add(f, i, signature='dd->d'), np.sqrt(i, signature=(None, 'f8'))
np.add(f, f, dtype=numpy.dtypes.Float64DType), np.power(i, 2, dtype='f8')
np.add(x.T, x.T, order='A'), np.add(x.T, x[:, 0], order='c'), np.negative(x, order='F')
np.add(x[0], 1, out=np.zeros(x.shape, int), casting='unsafe'), np.exp(x, out=(None,))
np.power(i, i, out=np.zeros_like(i), where=i >= 0), np.add(x, 1, out=-x, where=[1, 0])
np.divmod(x, 0.7, out=(x, -x)), np.divmod(f, 2, None, -x), np.divmod(i, 3, dtype='f4')
np.divmod(x, 2, out=(-x, x * 3), where=x > 0), np.divmod(x[0], 2, out=(None, -x))
np.clip(i, 0.5, f), np.clip(f, -1, 1, dtype='f8'), np.clip(i, 0.5, 9, out=-i, casting='unsafe')
np.round(f, 1, out=-x), np.nan_to_num(h, nan=[1, 2]), np.iscomplex(x.T)
np.isclose(x[0, 0], x[0, 1], rtol=[0.1, 100])
np.add.reduce(x, 0, None, None, False, 2)
np.add.accumulate(x, (1,)), np.multiply.reduce(x[:3], initial=None)
np.prod(np.full(len(x), 1e200), initial=0), np.prod(np.array([1e200, 1e200]), initial=1e-300)
np.max(i, 1, np.zeros(len(i)), initial=0.5), np.add.reduce(x, 1, out=(-x[:, 0],))
np.min(x, 1, where=x > 0, initial=9), np.max(x[:0], 0, initial=2), np.argmax(x, 1, i[:, 0] * 1)
np.nanmax(h, 1, initial=np.nan), np.nanmin(h, 1, initial=np.nan, where=[False, True])
np.mean(f, 1, out=-x[:, 0]), np.mean(x, 1, int), np.std(i, dtype=int), np.var(i, 1, 'f4')
np.var(x.T, 0, where=[[True], [True]], keepdims=True), np.nanvar(h, 1, ddof=1)
np.nanvar(f, 1, 'f8'), np.nanvar(f, 1, mean=x[:, :1]), np.nanstd(h, 1, out=-f[:, 0])
np.ptp(i, 1, np.zeros(len(i))), np.median(f, 1, -x[:, 0])
np.quantile(i, [0, 1], 0), np.percentile(x, 50, out=-x[0]), np.nanquantile(h, [0.2, 0.7], 1)
np.cov(x[:, 0], x.T[1:], rowvar=False), np.cov(x[:0]), np.corrcoef(x.T), np.corrcoef(x.T + 1j * f.T)
np.cumprod(np.broadcast_to(i[0], i.shape), 1), np.add(np.broadcast_to(f[0], f.shape), 1, dtype='f8')
np.sum(x, where=x[0, 0]), np.median(x[0, 0], keepdims=True), np.nan_to_num(h.T)
np.power(np.full(f.shape, -np.inf, 'f2'), 0.5), np.full(f.shape, -np.inf, 'f4') ** np.float64(0.5)
f ** np.float64(2), i ** np.int64(2), i ** np.float32(2), f ** numpy.array(-1), (x - np.inf) ** 0.5
np.quantile(f, np.float64(0.3), 0), np.percentile(f, np.float64(30), 0), np.percentile(f, 30, 0)
np.add(x[:1].reshape((1,) * 40 + (2,)), 1, np.zeros((1,) * 40 + (2,), int), casting='unsafe')
np.gradient(x.T), np.trapezoid(x[:2], np.stack([x[:2], x[2:4]]), axis=1)
"""
if NUMPY >= (2, 3):
    CALLS += "np.maximum.reduce(x, None, out=...)"
BAD_CALLS = """
np.add(f, x, casting='no'); np.add(f, 1.5, casting='equiv'); np.add(x, 1, -x, order='x')
np.add(x, x, dtype='f8', signature='dd->d'); np.add(x, 1, out=(x, x)); np.sin.outer(x, x)
np.add(x, 1, out=x[0], casting='unsafe'); np.clip(x, 0, 1, min=2); np.round(i, -1, i)
np.divmod(x, 2, out=(x, i)); np.divmod(x, 2, out=(x, np.broadcast_to(f, f.shape)))
np.nan_to_num(h, nan=1j); np.sum(x, where=i); np.sum(x, [0]); np.sum(x, True); np.sum(x, out=1)
np.sum(x, 0, initial=x[0]); np.nanmax(h, where=x > 0); np.argmax(x, (0, 1))
np.argmax(x, 1, x[:, 0]); np.mean(x[0, 0], 0); np.var(x[0, 0], 0); np.median(x[0, 0], 0)
np.nanmean(h, dtype=int); np.nanstd(h, 1, out=i[:, 0]); np.std(i, 1, int); np.sort(x, ())
np.ptp(x, 1, i[:, 0]); np.quantile(x, [[[0.5]]]); np.cov(x.T, dtype=int)
np.interp(x, x[0], x[1], left=1j); np.quantile(x, 0.5, 1, i[:, 0]); np.nan_to_num([1.0], False)
np.convolve(x[0], x[1], -1); np.searchsorted(x[0], 0, sorter=[-1, -2]); np.sort(x, kind=1)
"""


def arrays(np, size):
    x = numpy.random.default_rng(0).uniform(-2, 2, (size, 2))
    holes = x.copy()
    holes[0, 0] = holes[1] = numpy.nan
    given = {"x": x, "f": x[::-1].astype("f4"), "i": (x * 63).astype("i1"), "h": holes}
    return {name: np.array(array) for name, array in given.items()}


def run(call, np, given):
    with numpy.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return leaves(eval(call, {"np": np, "numpy": numpy, **given}))


@both_sizes
@pytest.mark.parametrize("call", CALLS.strip().splitlines(), ids=lambda call: call[:40])
def test_values_dtypes_and_memory_order_are_numpys(call, size, compile_mode):
    compile_mode("never")
    results = [run(call, np, arrays(np, size)) for np in (ops, numpy)]
    for place, (got, want) in enumerate(zip(*results, strict=True)):
        assert_close(got, want, ulps=64, cancels=True, label=f"result {place}")
        assert isinstance(got, ops.ndarray) == isinstance(want, numpy.ndarray), place
        assert not want.size or moving_strides(got) == moving_strides(want), place


@pytest.mark.parametrize("call", BAD_CALLS.strip().replace("\n", "; ").split("; "))
def test_a_bad_call_raises_what_numpy_raises_and_writes_nothing(call):
    with pytest.raises((TypeError, ValueError)) as expected:
        run(call, numpy, arrays(numpy, 4))
    given = arrays(ops, 4)
    with pytest.raises(TypeError if issubclass(expected.type, TypeError) else expected.type):
        run(call, ops, given)
    for tensor, array in zip(given.values(), arrays(numpy, 4).values(), strict=True):
        assert_close(tensor, array)


@pytest.mark.parametrize("name", ["mean", "var", "std", "nanmean", "nanvar", "nanstd"])
@pytest.mark.parametrize("where", [True, numpy.True_])
def test_a_count_does_not_overflow_in_float16(name, where):
    x = numpy.random.default_rng(0).random(70_000).astype("f2")
    want = getattr(numpy, name)(x.astype(float)).astype("f2")
    assert_close(getattr(ops, name)(ops.array(x), where=where), want, ulps=4)


def test_softmax_of_many_float16_values_does_not_vanish():
    x = ops.zeros(2**17, "f2")
    assert_close(ops.softmax(x), numpy.full(2**17, 2**-17, "f2"))
    assert_close(ops.log_softmax(x), numpy.full(2**17, numpy.log(2**-17), "f2"), ulps=1)


@both_sizes
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "f2", "f8", "c8"])
def test_a_descending_sort_is_stable_and_keeps_nan_last(dtype, size):
    values = [1, numpy.nan if dtype[0] in "fc" else -128, 0, 127, 1, 0]
    x = numpy.resize(values, size).astype(dtype)
    numbers = [k for k in range(size) if x[k] == x[k]]
    order = sorted(numbers, key=lambda k: x[k].real, reverse=True)
    order += [k for k in range(size) if x[k] != x[k]]
    assert ops.argsort(x, descending=True).tolist() == order
    assert_close(ops.sort(x, descending=True), x[order])
