"""Each transform as a map between functions of a vector, beside the same by finite differences."""

import numpy

import fusers
import ops

X = numpy.array([0.3, -0.7, 0.5])
V = numpy.array([0.4, 0.2, -0.5])
W = numpy.cos(numpy.arange(9.0)).reshape(3, 3) / 2
# Five of these differences may nest, which double precision could not bear.
_STEP = numpy.longdouble(1) / 128


def model(xp, w, x):
    """It closes over weights, and writes through views."""
    out = xp.zeros_like(w)
    out.T[0] = xp.sin(w @ x)
    out.reshape(-1)[1::3] += x * x[::-1]
    out[1:, 2] = out[:-1, 0] * w[0, 1:]
    out[2] *= xp.cos(x)
    return out.sum(1) + xp.exp(x[0] * w[2])


def slope(f, x, direction):
    step = _STEP * direction
    return (8 * (f(x + step) - f(x - step)) - f(x + 2 * step) + f(x - 2 * step)) / (12 * _STEP)


def _forward(f):
    return lambda x: slope(f, x, V)


def _reverse(f):
    return lambda x: numpy.array([slope(f, x, unit) @ V for unit in numpy.eye(3)])


def _over_three(mapped, xp):
    return lambda x: (mapped(xp.stack([x, x[::-1] / 2, x * x])).T * x).sum(1)


def transforms(device):
    """By name, ours and NumPy's."""
    v = ops.array(V, device=device)
    return {
        "vmap": (
            lambda f: _over_three(ops.vmap(f), ops),
            lambda f: _over_three(lambda rows: numpy.stack([*map(f, rows)]), numpy),
        ),
        "jvp": (lambda f: lambda x: ops.jvp(f, [x], [v])[1], _forward),
        "vjp": (lambda f: lambda x: ops.vjp(f, x)[1](v)[0], _reverse),
        "grad": (lambda f: ops.grad(lambda x: f(x) @ v), _reverse),
        "jacfwd": (lambda f: lambda x: ops.jacfwd(f)(x) @ v, _forward),
        "jacrev": (lambda f: lambda x: ops.jacrev(f)(x) @ v, _forward),
        "jacobian": (
            lambda f: lambda x: v @ ops.jacobian(lambda y: ops.tile(f(y), 2))(x)[3:],
            _reverse,
        ),
        "hessian": (
            lambda f: lambda x: ops.hessian(f)(x) @ v @ v,
            lambda f: _forward(_forward(f)),
        ),
        "jit": (fusers.jit, lambda f: f),
        "checkpoint": (lambda f: lambda x: ops.checkpoint(f, x), lambda f: f),
    }  # fmt: skip


NAMES = list(transforms("meta"))


def check_nested(names, device="cpu", calls=3):
    """The values, and the closed-over weights' gradient by `backward`. The last name is outermost.
    It is called several times, so that `jit` replays."""
    table, w = transforms(device), ops.array(W, device=device).requires_grad_()

    def nested(side, f):
        for name in names:
            f = table[name][side](f)
        return f

    def by_numpy(weights, x):
        return nested(1, lambda x: model(numpy, weights, x))(x.astype(numpy.longdouble))

    ours = nested(0, lambda x: model(ops, w, x))
    for x in [X + 0.1 * k for k in range(calls)]:
        w.grad, got = None, ours(ops.array(x, device=device))
        got.sum().backward()
        assert got.device == w.grad.device == device
    numpy.testing.assert_allclose(got.to_numpy(), by_numpy(W, x).astype(float), 0, 1e-6)
    wanted = slope(lambda weights: by_numpy(weights, x).sum(), W.astype(numpy.longdouble), W.T)
    numpy.testing.assert_allclose((w.grad.to_numpy() * W.T).sum(), float(wanted), 0, 1e-6)
    with ops.no_grad():
        unrecorded = ours(ops.array(x, device=device))
    assert not unrecorded.requires_grad
    numpy.testing.assert_allclose(unrecorded.to_numpy(), got.to_numpy(), 0, 1e-13)
