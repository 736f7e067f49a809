"""The fallback to NumPy, and NumPy's protocols."""

import gc
import subprocess
import sys
import weakref
from pathlib import Path

import numpy
import pytest
import scipy.special

import dispatch
import fusers
import ops
from ops._core.versions import NUMPY
from ops._interop.fallback import fallback
from tests.support import function_table
from tests.support.samples import assert_close
from tests.support.versions import REMOVED_METHODS


def leaf():
    return ops.asarray([3.0, 1.0, 2.0], requires_grad=True)


def test_every_public_name_of_numpy_is_there():
    for ours, theirs in [
        (ops, numpy),
        *[(getattr(ops, k), getattr(numpy, k)) for k in ("linalg", "fft", "random")],
    ]:
        wanted = set(theirs.__all__) - {"core", "f2py", "test"}
        assert wanted <= set(ours.__all__)
        assert [name for name in wanted if not hasattr(ours, name)] == []
    public = [
        name for name in set(dir(numpy.ndarray)) - REMOVED_METHODS if not name.startswith("_")
    ]
    assert [name for name in public if not hasattr(ops.zeros((2, 2)), name)] == []


def test_a_missing_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="'ops' has no attribute 'nonesuch'"):
        ops.nonesuch  # noqa: B018
    with pytest.raises(AttributeError, match="float64"):
        ops.float_  # noqa: B018


def test_importing_defines_every_operator_and_loads_nothing_heavy():
    program = """if True:
        import sys, dispatch, ops
        heavy = "Cython", "cupy", "scipy", "numpy.random", "numpy.fft", "ops._numpy.namespace"
        assert not sys.modules.keys() & heavy, sys.modules.keys() & heavy
        count = lambda: [op.name[:5] for op in dispatch.all_ops()].count("ops::")
        before = count()
        from ops import *
        assert count() == before
    """
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ops.union1d(x, x),
        lambda x: numpy.intersect1d(x, x),
        lambda x: ops.setdiff1d([x[0], 1], [1]),
        lambda x: ops.modf(x, ops.zeros(3)),
        lambda x: numpy.cumsum(x, out=numpy.zeros(3)),
        lambda x: numpy.copyto(numpy.zeros(3), x),
    ],
)
def test_a_gradient_is_never_lost(call):
    with pytest.raises(TypeError, match="lose the gradient"):
        call(leaf())
    with ops.no_grad():
        call(leaf())


def test_discrete_results_need_no_gradient():
    assert ops.argpartition(leaf(), 0)[0] == 1
    assert ops.array2string(leaf()) == "[3. 1. 2.]"


def test_a_write_arrives_or_is_refused():
    x, out = ops.asarray([[1.5, 2.25]]), ops.zeros(3)
    view = out[1:]
    assert ops.quantile(x, 0.5, 0, method="lower", out=view) is view
    assert out.tolist() == [0, 1.5, 2.25]
    assert ops.modf(x[0], view, None)[0] is view
    assert out.tolist() == [0, 0.5, 0.25]
    fallback(numpy.negative, "ops", "negative")(x[0], view)
    assert out.tolist() == [0, -1.5, -2.25]
    with pytest.raises(ValueError, match="read-only"):
        ops.real_if_close((x + 0j).detach())[0] = 1
    assert ops.real_if_close(x) is x


def test_a_failed_call_writes_nothing():
    x = ops.arange(3)
    with pytest.raises(IndexError):
        ops.gcd.at(x, [0, 7], 6)
    assert x.tolist() == [0, 1, 2]


def test_a_fallback_gives_no_floating_point_warning():
    assert ops.isinf(ops.geomspace(1, ops.inf, 3)[1:]).all()


@pytest.mark.parametrize(
    ("ufunc", "count"),
    [
        (numpy.exp, 1),
        (numpy.fmax, 2),
        (scipy.special.erf, 1),
        (scipy.special.gammaln, 1),
        (scipy.special.xlogy, 2),
    ],
)
@pytest.mark.parametrize("mode", ["never", "wait"])
def test_a_ufunc_joins_the_loop(ufunc, count, mode, compile_mode):
    compile_mode(mode)
    data = numpy.linspace(0.1, 3, 5000)
    x = ops.array(data)
    fusers.reset_stats()
    got = numpy.asarray(ufunc(*[x * 2, x][:count]) + 1)
    assert fusers.stats().launches == 1
    assert_close(got, ufunc(*[data * 2, data][:count]) + 1, ulps=4)


def test_scipys_erf_is_ours():
    with dispatch.record(below=dispatch.DispatchKey.Functionalize) as calls:
        scipy.special.erf(ops.asarray([1.0]))
    assert [call.op.name for call in calls] == ["ops::erf"]
    assert scipy.special.erf(ops.asarray([1j])).tolist() == [scipy.special.erf(1j)]


@pytest.mark.parametrize(
    "name",
    "erfc erfinv expit gamma gammaln i0 j0 log_expit logit ndtr ndtri xlogy".split(),  # noqa: SIM905
)
def test_scipys_common_functions_differentiate(name):
    ufunc = getattr(scipy.special, name)
    assert ops.gradcheck(ufunc, [numpy.array([0.2, 0.7]), numpy.array([1.5, 0.4])][: ufunc.nin])


def test_other_ufuncs_run_in_numpy():
    x = ops.asarray([0.5, 1.0])
    assert_close(ops.stack(scipy.special.sici(x)), scipy.special.sici([0.5, 1.0]))
    assert numpy.frompyfunc(str, 1, 1)(x).tolist() == ["0.5", "1.0"]


def test_a_ufunc_that_is_no_operator_is_not_kept():
    def use(table):
        numpy.frompyfunc(lambda v: v * table[0], 1, 1)(ops.ones(3))
        return weakref.ref(table)

    kept = use(numpy.ones(1))
    gc.collect()
    assert kept() is None


def test_numpy_answers_for_itself_when_a_tensor_comes_with_labels():
    numbers, labels = numpy.broadcast_arrays(ops.arange(2), "x")
    assert (numbers.tolist(), labels.tolist()) == ([0, 1], ["x", "x"])


def test_arrays_and_tensors_mix():
    array, x = numpy.ones(1000), ops.arange(1000.0)
    total, joined = array + x, numpy.concatenate([array, x])
    alias = array
    array += x
    assert array is alias
    assert isinstance(total, ops.Tensor)
    assert total.tolist() == array.tolist()
    assert joined[:1000].tolist() == [1] * 1000


@pytest.mark.parametrize(
    "function",
    [
        lambda np, a: np.sum(a * a),
        lambda np, a: np.linalg.norm(a - 1, axis=1),
        lambda np, a: np.einsum("ij,ij->i", a + 1, a),
        lambda np, a: np.outer(a[0], a[1]) * 2 + a,
        lambda np, a: np.diff(a) * 2,
        lambda np, a: np.nansum(np.triu(a)),
        lambda np, a: np.roll(a, 1, 0) + np.roll(a, -1, 1) - 2 * a,
    ],
)
def test_a_composite_is_one_loop(function):
    data = numpy.random.default_rng(0).random((200, 200))
    a = ops.array(data)
    fusers.reset_stats()
    got = numpy.asarray(function(ops, a))
    assert fusers.stats().launches == 1
    assert_close(got, function(numpy, data), ulps=8, cancels=True)


def test_the_table_of_functions_is_up_to_date():
    # The list that follows the table depends on NumPy's version.
    written = (Path(__file__).parents[3] / "docs" / "functions.md").read_text()
    if NUMPY < (2, 4):  # where rounding integers gives the array itself
        written = written.replace("`round` | fused |", "`round` | fused, view |")
    made, heading = function_table.page(), function_table.FALLBACKS
    assert written.partition(heading)[0] == made.partition(heading)[0]


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_a_matrix_that_numpy_makes_keeps_its_product():
    x = ops.asarray([[1.0, 2.0], [3.0, 4.0]])
    assert (ops.asmatrix(x) * ops.asmatrix(x)).tolist() == [[7, 10], [15, 22]]
    swap = numpy.matrix([[0, 1], [1, 0]])
    assert ((swap * x).tolist(), (x * swap).tolist()) == ([[3, 4], [1, 2]], [[2, 1], [4, 3]])
    assert (ops.bmat([[x, x]]) * numpy.ones((4, 1))).tolist() == [[6], [14]]


def test_a_ufunc_with_two_results_takes_only_the_first_output():
    first = ops.zeros(2)
    fraction, whole = ops.modf(ops.asarray([1.5, -2.25]), first)
    assert fraction is first
    assert (first.tolist(), whole.tolist()) == ([0.5, -0.25], [1, -2])


@pytest.mark.parametrize(
    "name",
    [
        "arange",
        "array",
        "asanyarray",
        "asarray",
        "ascontiguousarray",
        "asfortranarray",
        "eye",
        "identity",
        "ones",
        "require",
        "tri",
        "zeros",
    ],
)
def test_creation_takes_like(name):
    assert_close(getattr(ops, name)(3, like=ops.ones(1)), getattr(numpy, name)(3))


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_extremes_of_a_large_view_are_found_where_numpy_finds_them(axis):
    array = numpy.random.default_rng(0).integers(0, 999, (300, 200))
    for key in (..., numpy.s_[::-1, 1::2]):
        x = ops.array(array)[key]
        assert_close(x.argmax(axis), array[key].argmax(axis))
        assert_close(x.argmin(axis), array[key].argmin(axis))
