"""Scalar results are NumPy's scalars, and compute what tensors compute."""

import copy
import itertools
import json
import numbers
import operator
import pickle
import warnings

import numpy
import pandas
import pytest

import dispatch
import functionalize
import fusers
import ops
from dispatch.data.dtypes import DTYPES
from dispatch.data.scalars import boxed
from tests.support.allocations import peak_of
from tests.support.fusion import bits

RESULTS = {
    "sum": lambda np, a: np.sum(a),
    "method": lambda np, a: a.max(),
    "numpy's function": lambda np, a: numpy.min(a),
    "element": lambda np, a: a[1],
    "element by an array": lambda np, a: a[np.array(1)],
    "element of a view": lambda np, a: (a + a)[::-1][0],
    "iteration": lambda np, a: next(iter(a)),
    "flat": lambda np, a: a.flat[1],
    "flat iteration": lambda np, a: next(a.flat),
    "product": lambda np, a: a @ a,
    "ufunc of a number": lambda np, a: np.exp(1.0),
    "ufunc of a scalar": lambda np, a: np.absolute(a[0]),
    "ufunc of a 0-d array": lambda np, a: np.array(a[0]) * 2,
    "reduce": lambda np, a: np.add.reduce(a),
    "argmax": lambda np, a: a.argmax(),
    "any": lambda np, a: a.any(),
    "norm": lambda np, a: np.linalg.norm(a),
    "one of several": lambda np, a: np.linalg.slogdet(np.eye(2)).sign,
    "fallback": lambda np, a: np.linalg.matrix_rank(np.eye(2)),
    "arithmetic": lambda np, a: a.sum() * 2 + a[1],
    "draw": lambda np, a: np.random.default_rng(0).integers(5),
    "choice": lambda np, a: np.random.default_rng(0).choice(a),
}


@pytest.mark.parametrize("size", [3, 3000])
@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f4", "f8", "c16"])
@pytest.mark.parametrize("name", RESULTS)
def test_where_numpy_gives_a_scalar_the_result_is_an_instance_of_its_type(name, dtype, size):
    got, wanted = (RESULTS[name](np, (np.arange(size) % 2).astype(dtype)) for np in (ops, numpy))
    assert isinstance(got, type(wanted))
    assert got == pytest.approx(wanted)
    if not isinstance(got, numpy.bool):
        assert (got.detach(), got.requires_grad, got.item()) == (got, False, got)
        assert got.__array_namespace__() is ops


def test_python_and_pandas_take_them_for_numbers():
    means = [ops.ones(2).mean(), ops.array([numpy.nan]).mean()]
    table = pandas.DataFrame([{"run": ops.arange(3)[k], "score": x} for k, x in enumerate(means)])
    assert table.dtypes.tolist() == [numpy.int64, numpy.float64]
    assert len(table.dropna()) == 1
    assert json.dumps(means[0]) == "1.0"
    assert isinstance(ops.arange(3).sum(), numbers.Integral)
    assert {1.0: "found"}[means[0]] == "found"
    assert repr([means[0], ops.arange(3)[2]]) == repr([numpy.float64(1), numpy.int64(2)])
    assert pickle.loads(pickle.dumps(means[0])) == copy.deepcopy(means[0]) == 1


def test_a_scalar_stays_a_tensor_only_while_it_must():
    w = ops.ones(3, requires_grad=True)
    assert type(w.sum()) is type(ops.ones(3, device="meta").sum()) is ops.Tensor
    with dispatch.record():
        assert type(ops.ones(3).sum()) is ops.Tensor
    with ops.no_grad():
        assert isinstance(w.sum(), float)
        assert isinstance(w[0], float)
    assert isinstance(w.sum().detach(), float)
    assert all(isinstance(each, float) for each in ops.value_and_grad(ops.sin)(1.0))


def test_users_kernels_get_tensors_and_may_give_numbers():
    seen = []
    with dispatch.Library("scalars") as lib:
        total = lib.define("total(Tensor x, Tensor scale) -> Tensor")

        @lib.impl(total, dispatch.DispatchKey.Composite)
        def _(x, scale):
            seen.append(type(scale))
            return x.sum() * scale.item()

        result = total(ops.ones(3), ops.ones(2).sum())
    assert seen == [ops.Tensor]
    assert isinstance(result, float)
    assert result == 6


def test_jit_and_capture_take_a_scalar_result_for_an_input_and_give_numbers():
    def scaled(x, scale):
        return {"total": (x * scale).sum()}

    x, compiled = ops.arange(4.0), fusers.jit(scaled)
    graph = functionalize.capture(scaled, x, x[0])
    for scale in x:
        for result in (compiled(x, scale), graph(x, scale)[0]):
            assert isinstance(result["total"], float)
            assert result["total"] == 6 * scale
    assert (compiled.hits, compiled.misses) == (3, 1)


def samples(dtype):
    if dtype.kind == "b":
        return [False, True]
    if dtype.kind in "iu":
        limits = numpy.iinfo(dtype)
        return [0, 3, 70, limits.max, limits.min, *[-1] * (dtype.kind == "i")]
    tiny, huge = numpy.finfo(dtype).smallest_subnormal, numpy.finfo(dtype).max
    reals = [-0.0, 0.7, -2.3, tiny, huge, numpy.inf, numpy.nan]
    return [*reals, 0.3 - 1.7j] if dtype.kind == "c" else reals


def outcome(function, *operands):
    try:
        result = function(*operands)
    except (TypeError, ValueError, OverflowError) as error:
        return next(
            kind for kind in (TypeError, ValueError, OverflowError) if isinstance(error, kind)
        )
    return [bits(each) for each in (result if isinstance(result, tuple) else [result])]


SCALARS = [x for dtype in DTYPES[1:] for x in ops.array(samples(dtype), dtype)]
OTHERS = [*SCALARS[::3], 0, 2, -5, 2**40, 2**70, 0.5, -1.0, 1e300, 2 - 1j, True, numpy.True_]
SIGNS = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le eq ne gt ge"


@pytest.mark.parametrize("sign", [*[getattr(operator, each) for each in SIGNS.split()], divmod])
def test_arithmetic_gives_the_bits_of_tensors(sign):
    for a, b in itertools.product(SCALARS, OTHERS):
        assert outcome(sign, a, b) == outcome(sign, boxed(a), b), (a, b)
        # On the left, these two do the arithmetic themselves.
        if type(b) not in (complex, numpy.bool):
            assert outcome(sign, b, a) == outcome(sign, b, boxed(a)), (b, a)


@pytest.mark.parametrize("sign", [operator.neg, operator.pos, operator.invert, abs])
def test_unary_arithmetic_gives_the_bits_of_tensors(sign):
    for a in SCALARS:
        assert outcome(sign, a) == outcome(sign, boxed(a)), a


@pytest.mark.parametrize(
    "other", [[1, 2], (1,), "ab", None, numpy.ones(2), numpy.timedelta64(2, "s")]
)
@pytest.mark.parametrize("sign", [operator.add, operator.mul, operator.imul, operator.eq])
def test_with_other_objects_a_scalar_does_as_numpys_does(sign, other):
    def both(scalar):
        results = []
        for pair in ((scalar, copy.copy(other)), (copy.copy(other), scalar)):
            try:
                results.append(repr(sign(*pair)))
            except (TypeError, DeprecationWarning) as error:
                results.append(type(error) if isinstance(error, Warning) else TypeError)
        return results

    for dtype in ("i8", "f8"):
        assert both(ops.array([2], dtype)[0]) == both(numpy.array([2], dtype)[0])


STORES = {
    "element": lambda a, x: a.__setitem__(0, x),
    "slice": lambda a, x: a.__setitem__(slice(None), x),
    "indices": lambda a, x: a.__setitem__([0], x),
    "mask": lambda a, x: a.__setitem__(a == 0, x),
    "put": lambda a, x: a.put([0], x),
    "fill": lambda a, x: a.fill(x),
}


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("dtype", ["i1", "u1", "i8", "u8", "?", "f2"])
@pytest.mark.parametrize("value", [numpy.nan, numpy.inf, 1e30, 2.5, 300, -1, 7])
def test_a_stored_scalar_is_checked_as_in_numpy(store, dtype, value):
    def stored(np, scalar):
        array = np.zeros(2, dtype)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            STORES[store](array, scalar)
        return array

    wanted = outcome(stored, numpy, numpy.array([value])[0])
    scalar = ops.array([value])[0]
    assert outcome(stored, ops, scalar) == outcome(stored, ops, boxed(scalar)) == wanted


@pytest.mark.parametrize("convert", [float, int])
def test_a_complex_number_does_not_lose_its_imaginary_part_in_silence(convert):
    with pytest.raises(TypeError):
        convert(ops.array(1 + 2j))
    with pytest.warns(numpy.exceptions.ComplexWarning):
        assert convert(boxed(numpy.complex64(1 + 2j))) == 1


@pytest.mark.parametrize(
    "total",
    [
        lambda x: (x * x).sum(),
        lambda x: (x * x).ravel().max(),
        lambda x: ops.mean(abs(x - 1)),
        lambda x: numpy.sum(x * x),
        lambda x: numpy.add.reduce(x * x, None),
        lambda x: ops.linalg.norm(x - 1),
    ],
)
def test_a_reduction_at_the_call_does_not_store_its_temporary_operand(total):
    array = numpy.ones((1000, 1000))
    x = ops.array(array)
    assert total(x) == total(array)
    assert peak_of(lambda: total(x)) < array.nbytes / 4
