"""Each line of scipy_cases.txt has SciPy's values, and the derivatives of finite differences."""

import numpy
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import ops
from tests.support.scipy_cases import CASES, as_function, inputs_of

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case[:150])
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
