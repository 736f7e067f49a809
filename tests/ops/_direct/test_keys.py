"""No direct way passes by a batch axis, a tangent, a gradient or a key that a tensor carries."""

import numpy
import pytest

import dispatch
import ops

CALLS = [
    "x[1, 2]", "x[i]", "x[c]", "x[:, i]", "x.T[1:] + 1", "np.sqrt(x)", "x.astype('f4')",
    "x.sum()", "x.mean(axis=(0, 1))", "np.max(x, 1)", "np.linalg.norm(x)", "x @ x",
    "np.dot(x[0], x)", "np.outer(x[0], x[1])", "np.linalg.inv(x)", "np.linalg.pinv(x)",
    "x.copy()", "x.flatten()", "np.array([x, x])", "np.array([x[0, 0], 1.0])", "np.vstack([x, x])",
    "np.roll(x, 1)", "np.tile(x, 2)", "np.repeat(x, 2)", "np.cumsum(x)", "np.sort(x)",
    "np.full(2, x[0, 0])", "np.linspace(x[0, 0], 1, 3)", "np.fft.fft(x).real", "np.flip(x)",
    "x.reshape(-1, 1)", "np.squeeze(x[:1])", "np.expand_dims(x, 0)", "np.swapaxes(x, 0, 1)",
    "put(y, (0, 0), x[0, 1])", "put(y, 0, x[1])", "put(y, i, x[:2])", "put(y, c, x[0])",
    "put(y.astype('f4'), 0, x[1])", "put(x.copy(), (0, 0), 1.0)", "put(x.copy(), c, 0.0)",
    "put(x.copy(), 0, y[0])", "y.__iadd__(x)", "x.copy().__imul__(2)",
    "(np.add.at(y, i, x[0]), y)[1]",
]  # fmt: skip
POINTS = numpy.random.default_rng(0).uniform(1, 2, (2, 3, 3)) + 3 * numpy.eye(3)


def put(target, key, value):
    target[key] = value
    return target


def function(call, np):
    def run(x):
        given = {"y": np.ones((3, 3)), "i": np.array([2, 0]), "c": np.array([True, False, True])}
        return eval(call, {"np": np, "put": put, "x": x, **given})

    return run


@pytest.mark.parametrize("call", CALLS)
def test_a_batch_a_tangent_and_a_gradient_all_arrive(call, at_once):
    at_once()
    ours, theirs, (x, change) = function(call, ops), function(call, numpy), POINTS
    batch = ops.vmap(ours)(ops.array(POINTS))
    numpy.testing.assert_allclose(batch, [theirs(each) for each in POINTS], 1e-6)
    slope = (theirs(x + 1e-3 * change) - theirs(x - 1e-3 * change)) / 2e-3
    tangent = ops.jvp(ours, (ops.array(x),), (ops.array(change),))[1]
    numpy.testing.assert_allclose(tangent, slope, 1e-3, 1e-6)
    gradient = ops.grad(lambda x: ours(x).sum())(ops.array(x))
    numpy.testing.assert_allclose((gradient * change).sum(), slope.sum(), 1e-3, 1e-6)


@pytest.mark.parametrize("call", CALLS)
def test_a_key_that_a_tensor_carries_sees_the_call(call, at_once):
    at_once()
    seen = []
    with dispatch.Library("demo") as lib:
        key = lib.define_key("Seeing", above=dispatch.DispatchKey.Functionalize)
        lib.fallback(key, lambda op, keys, *args: seen.append(op) or op.redispatch(keys, *args))
        function(call, ops)(dispatch.carrying(ops.array(POINTS[0]), key))
    assert seen
