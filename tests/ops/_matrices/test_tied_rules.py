"""Tied vectors that meet users' rules, hooks and seeds."""

import numpy
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import dispatch
import ops
from tests.support.ties import FACTORINGS, METRIC, STEP, curved, matrices, stages


@pytest.mark.parametrize("place", [0, -1])
@pytest.mark.parametrize("count", [1, 2])
def test_vectors_are_followed_through_a_custom_rule(count, place):
    @ops.custom_vjp
    def copies(x):
        return (x * 1,) if count == 1 else (x * 1, x * 2)

    copies.defvjp(lambda x: (copies(x), None), lambda _, g: (g[0] + 2 * sum(g[1:]),))

    def element(a):
        v = copies(ops.linalg.eigh(a)[1])[place]
        return (v * ops.diag(v.T @ (a - ops.eye(4)) @ v) @ v.T)[1, 0]

    scale = 16 if count == 2 and place else 1
    assert ops.grad(element)(matrices(1, 2)[0])[1, 0] == pytest.approx(scale)
    with pytest.raises(LinAlgError, match="off the tie"):
        ops.grad(element)(matrices(1, 1)[0])


def passing(backward):
    same = ops.custom_vjp(lambda x: x * 1)
    return same.defvjp(lambda x: (x * 1, None), lambda _, g: (backward(g),))


@pytest.mark.parametrize("text", ["(u := f(v)) * np.log(w) @ u.T", "v * f(np.log(w)) @ v.T"])
def test_a_rule_that_cuts_its_gradient_does_not_pass_for_a_constant(text):
    def element(a, f):
        w, v = ops.linalg.eigh(a)
        return eval(text, {"np": ops, "w": w, "v": v, "f": f})[1, 0]

    assert ops.grad(element)(ops.eye(2), passing(lambda g: g.clip(-1, 1)))[1, 0] == 1
    for backward in (ops.Tensor.to_numpy, ops.Tensor.detach, lambda g: g if g.any() else None):
        with pytest.raises(LinAlgError, match="off the tie"):
            ops.grad(element)(ops.eye(2), passing(backward))


def test_the_gradients_of_views_and_of_steps_between_may_be_asked_for():
    a, x = ops.array(numpy.eye(2), requires_grad=True), ops.ones(2, requires_grad=True)
    w, v = ops.linalg.eigh(a)
    (turned := v.T).retain_grad()
    loss = x @ (scaled := v * ops.log(w)) @ turned @ ops.array([0.0, 1])
    by_a, *_ = dispatch.autograd.gradients(loss, [a, x, w, scaled], retain_graph=True)
    loss.backward()
    for found in (by_a, a.grad):
        assert_allclose(found, [[0, 0], [1, 1]])


@pytest.mark.parametrize("kind", FACTORINGS)
def test_a_limit_is_not_taken_for_a_constant_where_its_seed_is_zero(kind):
    factored, rest = stages(ops, "v * np.exp(w) @ vt", kind)
    result, pull = ops.vjp(lambda a: rest(*factored(a)), matrices(1, 1)[0])
    with pytest.raises(LinAlgError, match="second derivatives"):
        ops.grad(lambda seed: (pull(seed)[0] * STEP).sum())(result * 0)


def test_an_operator_that_reads_its_operands_values_is_not_trusted_at_a_tie():
    rules = {
        "v": lambda grad, v, w: (grad + grad.T) @ v.to_numpy() * w.to_numpy(),
        "w": lambda grad, v: ops.diag(v.T @ grad @ v),
    }
    with dispatch.Library("tied") as lib:
        rebuilt = lib.define("rebuilt(Tensor v, Tensor w) -> Tensor", derivative=rules)
        lib.impl("rebuilt", dispatch.DispatchKey.CPU, lambda v, w: v * w @ v.T)

        def element(a):
            w, v = ops.linalg.eigh(a)
            return rebuilt(v, w - 1)[1, 0]

        assert ops.grad(element)(matrices(1, 2)[0])[1, 0] == 1
        with pytest.raises(LinAlgError, match="off the tie"):
            ops.grad(element)(matrices(1, 1)[0])


def test_a_limit_does_not_bypass_a_hook():
    w, v = ops.linalg.eigh(ops.array(numpy.eye(2), requires_grad=True))
    v.register_hook(lambda g: g / 2)
    with pytest.raises(LinAlgError, match="off the tie"):
        (v * ops.log(w) @ v.T)[1, 0].backward()


def test_a_seed_for_tied_vectors_is_refused_unless_it_leaves_them_out():
    _, pull = ops.vjp(lambda a: tuple(ops.linalg.eigh(a)), matrices(1, 1)[0])
    with pytest.raises(LinAlgError, match="off the tie"):
        pull((ops.ones(4), ops.array(METRIC)))
    seed = numpy.outer([1.0, 0, 0, 0], [0, 0, 1, 0])
    assert pull((ops.zeros(4), seed))[0][2, 0] == 0.5


def test_backward_at_a_tie_frees_the_graph_and_calls_each_hook_once():
    a, seen = ops.array(matrices(1, 1)[1], requires_grad=True), []
    w, v = ops.linalg.eigh(a)
    (doubled := 2 * (v * ops.log(w) @ v.T)).register_hook(seen.append)
    (loss := curved(doubled.ravel())).backward()
    assert len(seen) == 1
    with pytest.raises(RuntimeError, match="freed"):
        loss.backward()
