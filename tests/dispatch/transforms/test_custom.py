import gc

import numpy
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import dispatch
import fusers
import ops
from tests.support.nesting import NAMES, transforms

X, V = numpy.array([0.5, -1.0, 2.0]), numpy.array([1.0, 2.0, -1.0])
A = numpy.array([[2.0, 0, 0], [1, 3, 0], [-1, 1, 4]])

pytestmark = pytest.mark.filterwarnings("ignore::fusers.JitWarning")


def in_numpy(function):
    return lambda x: function(numpy.asarray(x))


def sine_by_vjp():
    sine = ops.custom_vjp(in_numpy(numpy.sin))
    return sine.defvjp(lambda x: (sine(x), x), lambda x, grad: (grad * ops.cos(x),))


def sine_by_jvp():
    sine = ops.custom_jvp(in_numpy(numpy.sin))
    return sine.defjvp(lambda xs, vs: (sine(*xs), vs[0] * ops.cos(xs[0])))


def exp_that_saves_its_result():
    exp = ops.custom_vjp(in_numpy(numpy.exp))
    return exp.defvjp(lambda x: (y := exp(x), y), lambda y, grad: (grad * y,))


def sine_that_saves_its_slope():
    sine = ops.custom_vjp(ops.sin)
    return sine.defvjp(lambda x: (ops.sin(x), ops.cos(x)), lambda cosine, grad: (grad * cosine,))


@pytest.mark.parametrize("inner", NAMES)
@pytest.mark.parametrize("outer", ["vmap", "jvp", "grad"])
@pytest.mark.parametrize(
    "make", [sine_by_vjp, sine_by_jvp, exp_that_saves_its_result, sine_that_saves_its_slope]
)
def test_a_custom_function_works_under_two_transforms(make, outer, inner):
    table, x = transforms("cpu"), X / 3

    def nested(side, f):
        return table[outer][side](table[inner][side](lambda x: f(x * x[::-1]) * x))

    wanted = nested(1, numpy.exp if "exp" in make.__name__ else numpy.sin)(x.astype("g"))
    assert_allclose(nested(0, make())(ops.array(x)), wanted.astype(float), 0, 1e-6)


def test_the_rule_is_used_in_place_of_the_true_derivative():
    clipped = ops.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, grad: (ops.clip(grad, -1, 1),))
    assert_array_equal(ops.grad(lambda x: (clipped(x) ** 2).sum())(X), [1, -1, 1])
    rows = ops.vmap(ops.grad(lambda x: clipped(x) * 5))(X)
    summed = ops.grad(lambda x: ops.vmap(clipped)(x) @ V)(X)
    assert_array_equal([rows, summed], [[1, 1, 1], [1, 1, -1]])
    rounded = ops.custom_jvp(ops.round).defjvp(lambda xs, vs: (ops.round(xs[0]), vs[0]))
    assert_array_equal(ops.jacrev(rounded)(X), numpy.eye(3))
    assert_array_equal(ops.jacfwd(rounded)(X), numpy.eye(3))


def test_the_function_and_its_rule_may_call_scipy():
    @ops.custom_vjp
    def solve(a, b):
        return scipy.linalg.solve_triangular(a, b, lower=True)

    def backward(saved, grad):
        a, x = saved
        slope = scipy.linalg.solve_triangular(a, grad, lower=True, trans=1)
        return -numpy.tril(numpy.outer(slope, x)), slope

    solve.defvjp(lambda a, b: (x := solve(a, b), (a, x)), backward)
    plain = lambda a, b: ops.linalg.solve(ops.tril(a), b)  # noqa: E731
    for transform in (
        lambda f: ops.jacrev(f, (0, 1))(A, X),
        lambda f: ops.jacobian(f, (0, 1))(A, X),
        lambda f: ops.vmap(ops.grad(lambda a, b: f(a, b) @ V, (0, 1)), (None, 0))(A, A),
        lambda f: ops.grad(lambda a, b: ops.vmap(f, (None, 0))(a, b).prod(), (0, 1))(A, A + 1),
    ):
        for got, wanted in zip(transform(solve), transform(plain), strict=True):
            assert_allclose(got, wanted, 1e-12, 1e-14)
    with pytest.raises(ops.LostGradientError, match="differentiated in turn"):
        ops.hessian(lambda b: solve(A, b) @ b)(X)


@pytest.mark.parametrize("jacobian", [ops.jacfwd, ops.jacrev])
def test_what_the_function_closes_over_has_its_derivative_too(jacobian):
    def by_vjp(w):
        f = ops.custom_vjp(lambda x: x * w)
        return f.defvjp(lambda x: (x * w, None), lambda _, grad: (grad * w,))(w * w)

    def by_jvp(w):
        f = ops.custom_jvp(lambda x: x * w)
        return f.defjvp(lambda xs, vs: (xs[0] * w, vs[0] * w))(w * w)

    for fn in (by_vjp, by_jvp):
        assert_allclose(jacobian(fn)(X), numpy.diag(3 * X**2))


def test_trees_settings_and_defaults():
    def power(n, p, shift=1.0):
        return {"y": p["x"] ** n + shift, "n": n}

    f = ops.custom_vjp(power, nondiff_argnums=(0,))
    f.defvjp(
        lambda n, p, shift: (power(n, p, shift), p),
        lambda n, p, grad: ({"x": 10 * grad["y"] * n * p["x"] ** (n - 1)}, None),
    )
    assert_allclose(ops.grad(lambda x: f(3, p={"x": x})["y"].sum())(X), 30 * X**2)
    with pytest.raises(ops.LostGradientError, match="nondiff_argnums"):
        ops.grad(lambda n: f(n, {"x": X})["y"].sum())(2.0)


@pytest.mark.parametrize(
    ("backward", "text"),
    [
        (lambda _, grad: grad, "a tuple of 1"),
        (lambda _, grad: (grad[:2],), r"gradients\[0\] must have shape"),
    ],
)
def test_a_bad_rule_is_named(backward, text):
    f = ops.custom_vjp(ops.sin)
    with pytest.raises(TypeError, match="no rule yet"):
        ops.grad(lambda x: f(x).sum())(X)
    f.defvjp(lambda x: (ops.sin(x), None), backward)
    with pytest.raises((TypeError, ValueError), match=text):
        ops.grad(lambda x: f(x).sum())(X)


def test_defining_it_again_takes_effect_under_jit_too():
    f = ops.custom_vjp(ops.sin)
    slope = fusers.jit(ops.grad(lambda x: f(x).sum()))
    for scale in (2, 3):
        f.defvjp(lambda x: (ops.sin(x), None), lambda _, grad, scale=scale: (grad * scale,))
        for _ in range(3):
            assert_array_equal(slope(ops.array(X)), [scale] * 3)


def test_a_later_write_does_not_reach_what_was_saved():
    def loss(x):
        y = sine_by_vjp()(x)
        x[:] = 0
        y[0] *= 2
        return y.sum()

    assert_allclose(ops.grad(loss)(X), numpy.cos(X) * [2, 1, 1])


def test_derivative_rules_hold_on_composites_and_views():
    with dispatch.Library("ruled") as library:
        through = library.define("through(Tensor x) -> Tensor", derivative=lambda grad: grad)
        library.impl(through, dispatch.DispatchKey.Composite, ops.round)
        reverse = library.define(
            "reverse(Tensor(a) x) -> Tensor(a)",
            kernel=lambda xp, x: x[...],
            derivative=lambda grad: -grad,
        )
        for jacobian in (ops.jacfwd, ops.jacrev):
            assert_array_equal(jacobian(through)(X), numpy.eye(3))
            assert_array_equal(jacobian(reverse)(X), -numpy.eye(3))
        assert_array_equal(ops.vmap(ops.grad(lambda x: reverse(through(x)) @ V))(A), [-V] * 3)


def total(f):
    return lambda x: (f(x) ** 2).sum()


ROUTES = {
    "grad": lambda f: ops.grad(total(f))(X),
    "jacfwd": lambda f: ops.jacfwd(f)(X),
    "vmap of grad": lambda f: ops.vmap(ops.grad(total(f)))(A - V),
    "grad of vmap": lambda f: ops.grad(total(ops.vmap(f)))(A - V),
    "jvp of vmap": lambda f: ops.jvp(ops.vmap(f), (A - V,), (A,))[1],
}
SECOND = {
    "hessian": lambda f: ops.hessian(total(f))(X),
    "forward twice": lambda f: ops.jacfwd(ops.jacfwd(f))(X),
    "forward of reverse": lambda f: ops.jacfwd(ops.jacrev(f))(X),
    "reverse of forward": lambda f: ops.jacrev(ops.jacfwd(f))(X),
}


def each_of(routes):
    return pytest.mark.parametrize("route", routes.values(), ids=routes)


def scaling_by_vjp():
    f = ops.custom_vjp(lambda k, x: k * x * x, nondiff_argnums=(0,))
    return f.defvjp(lambda k, x: (f(k, x), x), lambda k, x, grad: (2 * k * x * grad,))


def scaling_by_jvp():
    f = ops.custom_jvp(lambda k, x: k * x * x, nondiff_argnums=(0,))
    return f.defjvp(lambda k, xs, vs: (f(k, *xs), 2 * k * xs[0] * vs[0]))


def scaling_that_saves_its_factor():
    f = ops.custom_vjp(lambda k, x: k * x * x)
    return f.defvjp(
        lambda k, x: (f(k, x), (k, x)), lambda saved, grad: (None, 2 * saved[0] * saved[1] * grad)
    )


@each_of(ROUTES | SECOND)
@pytest.mark.parametrize("make", [scaling_by_vjp, scaling_by_jvp, scaling_that_saves_its_factor])
def test_rules_see_settings_as_they_were_and_by_sample(make, route):
    def program(scale, x):
        array, mask = numpy.arange(3), x > 0
        y = scale(array, x) + scale(mask, x)
        array += 1
        mask[:] = True
        return y

    wanted = route(lambda x: program(lambda k, x: k * x * x, x))
    assert_allclose(route(lambda x: program(make(), x)), wanted)


@each_of(ROUTES | SECOND)
def test_a_pullback_can_be_saved(route):
    sine = ops.custom_vjp(ops.sin).defvjp(lambda x: ops.vjp(ops.sin, x), lambda pull, g: pull(g))
    assert_allclose(route(sine), route(ops.sin))


@each_of(ROUTES)
def test_the_function_may_reuse_its_buffers(route):
    y, slope = numpy.zeros((2, 3))

    def forward(x):
        x = numpy.asarray(x)
        return numpy.sin(x, out=y), numpy.cos(x, out=slope)

    sine = ops.custom_vjp(lambda x: forward(x)[0]).defvjp(forward, lambda s, grad: (s * grad,))
    assert_allclose(route(sine), route(ops.sin))


def masking(draw):
    def forward(x):
        factor = draw()
        return factor * x * x, factor * x

    return ops.custom_vjp(lambda x: forward(x)[0]).defvjp(forward, lambda s, grad: (2 * s * grad,))


@each_of(SECOND)
def test_higher_derivatives_are_for_the_numbers_that_were_drawn(route):
    ours, numpys = ops.random.default_rng(0), numpy.random.default_rng(0)
    factor = numpys.random(3)
    assert_allclose(route(masking(lambda: ours.random(3))), route(lambda x: factor * x * x))
    assert ours.random() == numpys.random()
    with pytest.raises(ops.LostGradientError, match="gave other values"):
        route(masking(lambda: numpys.random(3)))


def closing_by_vjp(w):
    f = ops.custom_vjp(lambda x: x * x * w)
    return f.defvjp(lambda x: (f(x), x), lambda x, grad: (2 * x * w * grad,))


def closing_by_jvp(w):
    f = ops.custom_jvp(lambda x: x * x * w)
    return f.defjvp(lambda xs, vs: (f(*xs), 2 * xs[0] * w * vs[0]))


@each_of(SECOND)
@pytest.mark.parametrize("make", [closing_by_vjp, closing_by_jvp])
def test_second_derivatives_with_a_closure_are_right_or_refused(make, route):
    w = ops.array(V).requires_grad_()
    assert_allclose(route(make(w)).detach(), route(lambda x: x * x * V))
    assert_allclose(route(lambda w: make(w * w)(V)), route(lambda w: V * V * w * w))
    with pytest.raises(ops.LostGradientError, match="closes over"):
        route(lambda x: make(ops.cos(x))(x))


def test_a_shared_tensor_that_scipy_only_reads_is_not_written():
    solve, a = ops.custom_vjp(scipy.linalg.solve), ops.array(A)
    assert_allclose(ops.vmap(solve, (None, 0))(a, A), numpy.linalg.solve(A, A.T).T)


def test_running_for_each_sample_leaves_nothing_for_the_collector():
    def tensors():
        return sum(isinstance(each, ops.Tensor) for each in gc.get_objects())

    mapped = ops.vmap(sine_by_vjp())
    mapped(A)
    gc.disable()
    try:
        before = tensors()
        mapped(A)
        assert tensors() == before
    finally:
        gc.enable()


def test_python_numbers_leave_single_precision_single():
    by_jvp = ops.custom_jvp(lambda x, k=2.0: x * k)
    by_jvp.defjvp(lambda xs, vs: (by_jvp(*xs), vs[0] * xs[1] + vs[1] * xs[0]))
    by_vjp = ops.custom_vjp(lambda x, k=2.0: x * k)
    by_vjp.defvjp(lambda x, k: (x * k, k), lambda k, grad: (grad * k, None))
    x = X.astype("f")
    for f in (by_jvp, by_vjp):
        for got in (*ops.jvp(f, [x], [x]), ops.vjp(f, x)[0], ops.vjp(f, x)[1](x)[0]):
            assert_array_equal(got.to_numpy(), 2 * x, strict=True)


def test_a_rule_that_runs_in_backward_sees_the_same_draws_and_no_later_write():
    generator, w = ops.random.default_rng(0), ops.ones(3)
    f = ops.custom_jvp(lambda x: x * w * generator.random(3))
    f.defjvp(lambda xs, vs: (xs[0] * (k := w * generator.random(3)), vs[0] * k))
    y, pull = ops.vjp(f, X)
    assert_allclose(pull(X)[0], y)
    w[0] = 5
    with pytest.raises(ops.LostGradientError, match="gave other values"):
        pull(X)


def test_stop_gradient_leaves_nothing_live():
    class Holder:
        def __init__(self, x):
            self.x = x

    array = X.copy()
    stopped = ops.stop_gradient([array])
    array[:] = 0
    assert_array_equal(stopped[0], X)
    with pytest.raises(TypeError, match=r"in x\[0\], a Holder"):
        ops.grad(lambda x: ops.stop_gradient([Holder(x)])[0].x @ x)(X)
