import numpy
import pytest

import dispatch
import ops
from dispatch.autograd import GradcheckError, gradcheck

POINT = numpy.linspace(0.5, 2.0, 6).reshape(2, 3)


@pytest.fixture
def square_with():
    """Makes an operator that squares, with any derivative."""
    with dispatch.Library("checked") as library:
        yield lambda derivative: library.define(
            "square(Tensor x) -> Tensor", expression="x * x", derivative=derivative
        )


@pytest.mark.parametrize("point", [POINT, POINT + 1j * POINT[::-1], POINT.astype("f4"), POINT.T])
def test_right_derivatives_pass_to_third_order(point):
    assert gradcheck(lambda x, y: (ops.sin(x) * y, abs(y).sum()), (point, point[0]), order=3)


def test_a_wrong_element_is_named(square_with):
    error = numpy.zeros((2, 3))
    error[1, 2] = 0.01
    with pytest.raises(GradcheckError, match=r"order 1 .* input 0 .* element \(1, 2\)"):
        gradcheck(square_with(lambda x: 2 * x + error), POINT)


def test_one_wrong_element_in_a_large_input_is_found(square_with):
    error = numpy.arange(50_000) == 777
    with pytest.raises(GradcheckError, match="random direction"):
        gradcheck(square_with(lambda x: 2 * x + error), numpy.ones(50_000))


@pytest.mark.parametrize(
    "derivative", [lambda x: 2 * x.detach(), lambda grad, x: 2 * x * grad.detach()]
)
def test_a_derivative_that_cannot_be_differentiated_fails_only_at_second_order(
    square_with, derivative
):
    square = square_with(derivative)
    assert gradcheck(square, POINT)
    with pytest.raises(GradcheckError, match="order 2"):
        gradcheck(square, POINT, order=2)


def test_a_missing_conjugate_is_found(square_with):
    square = square_with(lambda grad, x: 2 * x * grad)
    assert gradcheck(square, POINT)
    with pytest.raises(GradcheckError):
        gradcheck(square, POINT * (1 + 1j))


@pytest.mark.parametrize("bad", [numpy.nan, numpy.inf])
def test_a_gradient_that_is_not_finite_fails(square_with, bad):
    with pytest.raises(GradcheckError):
        gradcheck(square_with(lambda x: x * bad), POINT)


@pytest.mark.parametrize(
    ("derivative", "kind", "found"),
    [
        (lambda grad: grad[:, :2], ValueError, r"shape \(2, 2\)"),
        (lambda x: x[:, :2], ValueError, r"shape \(2, 2\)"),
        (lambda grad: "grad", TypeError, "a str"),
        (lambda x: "x", TypeError, "a str"),
    ],
)
def test_a_gradient_that_does_not_fit_names_its_operator(square_with, derivative, kind, found):
    message = rf"of checked::square gave {found}, which does not fit float64\[2, 3\]$"
    with pytest.raises(kind, match=message):
        gradcheck(square_with(derivative), POINT)


def test_a_lost_gradient_fails():
    with pytest.raises(GradcheckError):
        gradcheck(lambda x: x.detach() * 2, POINT)


def test_a_written_argument_is_a_result_and_the_original_is_left_alone(square_with):
    square, x = square_with(lambda x: 3 * x), ops.array(POINT)

    def update(x):
        x[0] = square(x[0])

    with pytest.raises(GradcheckError):
        gradcheck(update, x)
    numpy.testing.assert_array_equal(x, POINT)


def test_only_tensors_that_require_a_gradient_are_inputs_if_any_does():
    x = ops.asarray(POINT, requires_grad=True)
    assert gradcheck(lambda x, y: x * y.detach(), (x, ops.array(POINT)))
    assert x.grad is None


def test_there_must_be_something_to_check():
    with pytest.raises(TypeError, match="no argument"):
        gradcheck(ops.sin, ops.arange(3))
    with pytest.raises(TypeError, match="gave no"):
        gradcheck(lambda x: x > 0, POINT)
    with pytest.raises(ValueError, match="positive"):
        gradcheck(ops.sin, POINT, order=0)
