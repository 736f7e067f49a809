"""The programs of tests/support/pitfalls.py, as written and on arrays large enough to defer."""

import contextlib

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import functionalize
import fusers
import ops
from tests.support import pitfalls

VALUES = [name for name in vars(pitfalls) if name.startswith("value_")]
GRADIENTS = [name for name in vars(pitfalls) if name.startswith("grad_")]
GUARDS = {
    "fused": contextlib.nullcontext,
    "unfused": fusers.disabled,
    "unfunctionalized": functionalize.disabled,
}


class Widened:
    """A namespace whose vectors are repeated past the size that is run at once."""

    def __init__(self, xp, times):
        self.xp, self.times = xp, times

    def __getattr__(self, name):
        return getattr(self.xp, name)

    def asarray(self, data, dtype=None):
        return self.xp.asarray(data * self.times if isinstance(data, list) else data, dtype=dtype)

    def ones(self, size, dtype=None):
        return self.xp.ones(size * self.times, dtype=dtype)

    def zeros(self, size):
        return self.xp.zeros(size * self.times)

    def arange(self, stop):
        return self.xp.arange(stop * self.times)

    def reshape(self, x, shape):
        return self.xp.reshape(x, (-1, *shape[1:]))


# The others name sizes or positions in their text, or are large already.
WIDENED = [
    "value_zero_dim_view_follows_writes_across_a_read",
    "value_pending_read_keeps_values_from_before_a_write",
    "value_patched_copy_survives_clearing_its_source",
    "value_equal_expressions_get_separate_storage",
    "value_nan_passes_through_min_max_and_clip",
    "value_integer_division_edges_do_not_trap",
    "value_products_are_rounded_before_subtraction",
    "value_equal_scalars_of_different_types",
    "value_float_constants_reach_the_loop_exactly",
    "value_python_scalars_stay_weak_in_a_chain",
    "value_intermediates_wrap_in_their_own_dtype",
]


def assert_same_results(name, xp, reference):
    program = getattr(pitfalls, name)
    with numpy.errstate(all="ignore"):
        expected = program(reference)
    for got, wanted in zip(program(xp), expected, strict=True):
        if name == "value_long_float32_sum_stays_accurate":
            # The bound of pairwise summation, for 2**21 terms. NumPy 2.2's own sum misses it.
            exact = numpy.full(1, float(numpy.float32(0.7)) * (2_000_003 if wanted > 1 else 1))
            if not numpy.array_equal(got, wanted):
                assert_allclose(numpy.asarray(got), exact, rtol=21 * 2.0**-24)
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        else:
            assert_array_equal(numpy.asarray(got), wanted, strict=True)


def test_all_the_programs_are_here():
    assert len(VALUES) + len(GRADIENTS) == 25


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("name", VALUES)
def test_values_are_numpys(name, guard, compile_mode):
    compile_mode("never")
    with GUARDS[guard]():
        assert_same_results(name, ops, numpy)


@pytest.mark.parametrize("times", [301, 12_001])
@pytest.mark.parametrize("name", WIDENED)
def test_values_are_numpys_when_the_work_is_deferred(name, times, compile_mode):
    compile_mode("never")
    assert_same_results(name, Widened(ops, times), Widened(numpy, times))


@pytest.mark.parametrize(
    "name",
    [
        "value_products_are_rounded_before_subtraction",
        "value_intermediates_wrap_in_their_own_dtype",
    ],
)
def test_compiled_loops_round_and_wrap_as_numpy_does(name, compile_mode):
    compile_mode("wait")
    fusers.reset_stats()
    assert_same_results(name, Widened(ops, 301), Widened(numpy, 301))
    assert fusers.stats().compiled_launches


def test_a_long_deferred_chain_is_evaluated_or_dropped(compile_mode):
    compile_mode("never")
    name = "value_very_long_chain_is_evaluated_or_dropped"
    assert_same_results(name, Widened(ops, 200), Widened(numpy, 200))


def point(*lead):
    x = numpy.random.default_rng(0).uniform(0.5, 2.0, (4, *lead, 6))
    x[2, ..., :2] = 1.0
    return x


def differences(function, x, step=1e-6):
    """The Jacobian by central differences, with the axes of `x` first."""
    steps = step * numpy.eye(x.size).reshape(-1, *x.shape)
    with numpy.errstate(all="ignore"):
        slopes = [numpy.asarray(function(x + h) - function(x - h)) / (2 * step) for h in steps]
    return numpy.reshape(slopes, x.shape + slopes[0].shape)


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients_match_finite_differences_under_numpy(name):
    program, x = getattr(pitfalls, name), ops.asarray(point(), requires_grad=True)
    program(ops, x).backward()
    wanted = differences(lambda x: program(numpy, x), point())
    assert_allclose(x.grad, wanted, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", [name for name in GRADIENTS if "thousands" not in name])
def test_second_derivatives_match_finite_differences(name):
    gradient = ops.grad(lambda x: getattr(pitfalls, name)(ops, x))
    hessian = [ops.grad(lambda x, k=k: gradient(x)[k])(point()) for k in numpy.ndindex(4, 6)]
    wanted = differences(gradient, point()).reshape(24, 4, 6)
    assert_allclose(numpy.array(hessian), wanted, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "lead", "order"),
    [
        ("grad_through_thousands_of_steps", (), 2),
        ("grad_through_thousands_of_steps", (30,), 1),
        ("grad_where_ignores_an_undefined_unselected_branch", (3000,), 2),
        ("grad_clip_and_maximum_at_lasting_ties", (3000,), 2),
        ("grad_second_order_power_near_zero_exponent", (3000,), 2),
    ],
)
def test_derivatives_of_deep_or_deferred_work(name, lead, order, compile_mode):
    compile_mode("never")
    assert ops.gradcheck(lambda x: getattr(pitfalls, name)(ops, x), point(*lead), order=order)


@pytest.mark.parametrize(
    "name", ["grad_plain_sum_after_overwriting_a_slice", "grad_assignment_with_repeated_indices"]
)
def test_derivatives_of_deferred_writes(name, compile_mode):
    compile_mode("never")
    x = numpy.random.default_rng(0).uniform(0.5, 2.0, (4, 6, 3000))
    assert ops.gradcheck(lambda x: getattr(pitfalls, name)(ops, x), x, order=2)
