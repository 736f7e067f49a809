"""Programs that read the vectors of tied values, for NumPy and for ops alike."""

import functools

import numpy
import pytest

import fusers
import ops

RNG = numpy.random.default_rng(0)
TURN = numpy.linalg.qr(RNG.normal(size=(4, 4)))[0]
DATA, STEP, WEIGHTS = RNG.normal(size=(6, 4)), RNG.normal(size=(4, 4)), RNG.normal(size=64)
METRIC = DATA.T @ DATA

# Each gives the values in rising order, and vectors whose product with them is the matrix.
FACTORINGS = {
    "eigh": "w, v = np.linalg.eigh(a); vt = v.T",
    "svd": "v, w, vt = np.linalg.svd(a); v, w, vt = v[:, ::-1], w[::-1], vt[::-1]",
    "eig": "w, v = np.linalg.eig(a); w, v = np.sort(w), v[:, np.argsort(w)]; vt = np.linalg.inv(v)",
}


def stages(np, text, kind="eigh"):
    """The factoring and the rest, as two functions. `u` and `ut` hold the two vectors that tie."""
    *steps, result = text.split("; ")
    body = "\n    ".join(steps)
    source = f"""
def factored(a):
    a = (a + a.T) / 2
    {FACTORINGS[kind]}
    return a, w, v, vt

def rest(a, w, v, vt):
    x, u, ut, r = data + data @ a, v[:, :2], vt[:2], np.diag(vt @ a @ v)
    {body}
    return np.ravel({result}).real
"""
    scope = {"np": np, "data": np.array(DATA), "b": np.array(METRIC)}
    exec(source, scope)
    return scope["factored"], scope["rest"]


def curved(result):
    return ((result + 1) ** 2 * WEIGHTS[: result.size]).sum()


def one_element(result):
    return result[min(1, result.size - 1)]


def loss_of(np, text, kind="eigh", total=curved):
    factored, rest = stages(np, text, kind)
    return lambda a: total(rest(*factored(a)))


def matrices(low, next_lowest):
    values = [low, next_lowest, 3.0, 4.0]
    return numpy.diag(values), TURN * values @ TURN.T


def assert_is_slope(gradient, reference, a):
    change = (reference(a + 1e-6 * STEP) - reference(a - 1e-6 * STEP)) / 2e-6
    assert (gradient * STEP).sum().item() == pytest.approx(change, rel=1e-5, abs=1e-6)


def checkpointed(f):
    return functools.partial(ops.checkpoint, f)


def through(factored, rest):
    return lambda a: curved(rest(*factored(a)))


def first_of_two(batched):
    return lambda a: batched(ops.stack([a, a + METRIC]))[0]


WAYS = {
    "jit of grad": lambda f, g: fusers.jit(ops.grad(through(f, g))),
    "grad of jit": lambda f, g: ops.grad(fusers.jit(through(f, g))),
    "into jit": lambda f, g: ops.grad(through(f, fusers.jit(g))),
    "out of jit": lambda f, g: ops.grad(through(fusers.jit(f), g)),
    "checkpoints": lambda f, g: ops.grad(through(checkpointed(f), checkpointed(g))),
    "vmap of grad": lambda f, g: first_of_two(ops.vmap(ops.grad(through(f, g)))),
    "grad of vmap": lambda f, g: first_of_two(ops.grad(lambda a: ops.vmap(through(f, g))(a).sum())),
}
