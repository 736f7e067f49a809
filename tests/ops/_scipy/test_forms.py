"""Each line of scipy_cases.txt has SciPy's values, and the derivatives of finite differences."""

import contextlib
import re
from operator import attrgetter

import numpy
import pytest
import scipy.linalg
import scipy.sparse
import scipy.stats
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import ops
from ops._scipy.stats import FAMILIES
from tests.support.function_table import names_with_forms
from tests.support.scipy_cases import CASES, as_function, inputs_of
from tests.support.transforming import assert_transposes, check_vmap

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case[:150])
# Which values are zeros depends on the sample, and backward cannot call a closure over a batch.
NOT_FOR_BATCHES = ("(A0 > 0)", "(S - S).nnz", "S.tocsr().nnz", "LinearOperator((")
pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")


@pytest.fixture(autouse=True)
def first_tier(compile_mode):
    compile_mode("never")


def parts(result):
    if isinstance(result, tuple | list):
        return [part for each in result for part in parts(each)]
    return [result.toarray() if scipy.sparse.issparse(result) else result]


def tensors(case, **options):
    return [ops.array(each, **options).copy() for each in inputs_of(case).values()]


@each_case
def test_values_are_scipys_with_and_without_a_gradient(case):
    expected = parts(as_function(case, False)(*[x.copy() for x in inputs_of(case).values()]))
    for requires_grad in (False, True):
        found = parts(as_function(case)(*tensors(case, requires_grad=requires_grad)))
        for ours, theirs in zip(found, expected, strict=True):
            ours = ours.detach() if isinstance(ours, ops.Tensor) else ours
            assert_allclose(numpy.asarray(ours), theirs, 1e-9, 1e-11)
            assert numpy.shape(ours) == numpy.shape(theirs)
            assert numpy.asarray(ours).dtype.kind == numpy.asarray(theirs).dtype.kind


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", [x for x in CASES if "tol=1e-1" not in x], ids=lambda x: x[:150])
def test_single_precision_gives_scipys_dtypes_signs_and_order(case):
    given = [x.astype("F" if x.dtype.kind == "c" else "f") for x in inputs_of(case).values()]
    found = parts(as_function(case)(*[ops.array(x, requires_grad=True).copy() for x in given]))
    for ours, theirs in zip(found, parts(as_function(case, False)(*given)), strict=True):
        ours = numpy.asarray(ours.detach() if isinstance(ours, ops.Tensor) else ours)
        assert ours.dtype == numpy.asarray(theirs).dtype
        assert_allclose(ours, theirs, 1e-3, 1e-3)


@pytest.mark.parametrize("dtype", "fFd")
@pytest.mark.parametrize("driver", ["gesdd", "gesvd"])
def test_a_gradient_changes_no_sign_of_a_singular_vector(dtype, driver):
    a = numpy.random.default_rng(1234).random((13, 23)).astype(dtype)
    found = ops.scipy.linalg.svd(ops.array(a, requires_grad=True), lapack_driver=driver)
    for ours, theirs in zip(found, scipy.linalg.svd(a, lapack_driver=driver), strict=True):
        assert_allclose(ours.detach(), theirs, atol=1e-9)


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_no_square_overflows_where_scipys_does_not(scale):
    x = numpy.array([3.0, 4.0]) * scale
    length, slope = ops.value_and_grad(ops.scipy.linalg.norm)(x)
    assert_allclose([length, *slope], [5 * scale, 0.6, 0.8])
    density = ops.scipy.stats.cauchy.logpdf(ops.array(x, requires_grad=True))
    assert_allclose(density.detach(), scipy.stats.cauchy.logpdf(x))


SETTINGS = [
    "f = interpolate.CubicSpline(knots, y); f.extrapolate = False",
    "f = interpolate.CubicSpline(knots, y); f.c = 2 * f.c",
    "f = interpolate.interp1d(knots, y); f.fill_value = 0",
    "f = interpolate.RegularGridInterpolator((knots,), y); f.method = 'nearest'",
    "f = stats.norm(s); f.random_state = 3",
    "f = sparse.csr_array(A); f.indices = rows",
]


@pytest.mark.parametrize("case", SETTINGS)
def test_a_setting_that_would_be_ignored_is_refused(case):
    with pytest.raises(AttributeError, match="cannot set"):
        as_function(f"{case}; f")(*tensors(case, requires_grad=True))


def test_multigammaln_is_refused_outside_its_domain():
    with pytest.raises(ValueError, match="must be above"):
        ops.scipy.special.multigammaln(ops.array(0.7, requires_grad=True), 3)


def flat(case):
    """One vector of all that a line gives, less any infinities."""
    function = as_function(case)

    def joined(*args):
        values = ops.concatenate([ops.ravel(each) for each in parts(function(*args))])
        return ops.where(ops.isinf(values), 0, values)

    return joined


@each_case
def test_two_orders_of_derivative_match_finite_differences(case):
    assert ops.gradcheck(flat(case), tensors(case), order=2)


@each_case
def test_tangents_are_the_transposes_of_gradients(case):
    # As in `ops.linalg`, forward mode cannot tell that a complex vector's phase goes unused.
    is_refused = case == "abs(linalg.eigh(H)[1])"
    with pytest.raises(LinAlgError, match="phase") if is_refused else contextlib.nullcontext():
        assert_transposes(flat(case), list(inputs_of(case).values()))


@each_case
def test_a_batch_and_its_gradients_are_those_of_a_loop(case):
    samples = [[x * scale for x in inputs_of(case).values()] for scale in (1, 1.001)]
    function, places = flat(case), tuple(range(len(samples[0])))

    def with_slopes(*args):
        values, pullback = ops.vjp(function, *args)
        return function(*[x.copy() for x in args]), pullback(values)

    is_refused = any(each in case for each in NOT_FOR_BATCHES)
    with pytest.raises(ops.BatchError) if is_refused else contextlib.nullcontext():
        check_vmap(with_slopes, samples, places)


def test_every_function_with_a_form_has_a_case():
    text = " ".join(CASES)
    for module, names in names_with_forms().items():
        called = {attrgetter(name)(scipy) for name in re.findall(rf"(?<![\w.]){module}\.\w+", text)}
        assert [x for x in names if attrgetter(f"{module}.{x}")(scipy) not in called] == []


@pytest.mark.parametrize("name", FAMILIES)
def test_tails_and_the_ends_of_a_support_are_scipys(name):
    ours, theirs = getattr(ops.scipy.stats, name), getattr(scipy.stats, name)
    x, shapes = [-30, -1, 0, 0.5, 1, 2, 30, numpy.nan], (2, 0.5)[2 - theirs.numargs :]
    for method in ("cdf", "sf", "logpdf" if hasattr(theirs, "logpdf") else "logpmf"):
        found = getattr(ours, method)(ops.array(x, requires_grad=True), *shapes)
        with numpy.errstate(all="ignore"):
            assert_allclose(found.detach(), getattr(theirs, method)(x, *shapes), 1e-9)
