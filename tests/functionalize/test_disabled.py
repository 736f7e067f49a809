"""With Functionalize off, views and writes reach the back end as they are."""

import numpy
import pytest
from numpy.testing import assert_array_equal

import dispatch
import functionalize
import fusers
import ops
from dispatch.tensor import value_of


def test_views_and_writes_are_not_rewritten():
    x = ops.zeros((3, 4))
    below = dispatch.DispatchKey.Functionalize
    with functionalize.disabled(), dispatch.record(below=below) as calls:
        x.T.add_(1)
    assert [call.op.name for call in calls] == ["ops::transpose", "ops::add_"]
    assert x.all()


def test_nothing_is_deferred():
    x = ops.arange(5000.0)
    with functionalize.disabled():
        assert not functionalize.is_enabled()
        x[1:] *= 2
        results = [x, x + 1, x[::2].sum(keepdims=True), ops.zeros(5000), ops.concatenate([x, x])]
    assert all(value_of(each).work is None for each in results)
    assert fusers.explain(x + 1) != fusers.explain(*results)


@pytest.mark.parametrize("size", [6, 3000, 140_000])
def test_aliases_made_on_either_side_of_the_switch_stay_aliases(size):
    def program(xp, guard):
        x = xp.arange(float(size)) * 2
        outer = x[::-1]
        outer[1:] += 1
        with guard():
            inner, y = x.reshape(2, -1).T, x + 1
            tail = y[1:]
            outer[::2] *= 3
            inner[1] = -1
        inner[:, 0] -= outer[: size // 2]
        tail *= 2
        with guard():
            y[::2] = 0
            x[[0, 1]] = tail[:2]
        return x, outer, inner, y, tail

    for got, wanted in zip(
        program(ops, functionalize.disabled), program(numpy, numpy.errstate), strict=True
    ):
        assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    "write",
    [
        "tracked[0] = 1", "tracked *= 2", "tracked[[0]] = 1", "plain[:] = tracked",
        "plain += tracked", "xp.sin(tracked, out=plain)", "xp.add.at(plain, [0], tracked[0])",
        "plain[plain > 0] = tracked[0]", "xp.multiply.at(plain, [0], tracked[0])",
    ],
)  # fmt: skip
def test_a_write_that_needs_a_gradient_is_refused(write):
    names = {"xp": ops, "tracked": ops.ones(3, requires_grad=True) * 2, "plain": ops.ones(3)}
    with functionalize.disabled():
        with pytest.raises(RuntimeError, match=r"functionalize\.enabled\(\)"):
            exec(write, dict(names))
        assert (names["tracked"].tolist(), names["plain"].tolist()) == ([2] * 3, [1] * 3)
        with functionalize.enabled():
            exec(write, dict(names))
        with ops.no_grad():
            exec(write, dict(names))


def test_gradients_flow_through_reads_and_views():
    @functionalize.disabled()
    def function(x):
        return ops.sin(x.T[::-1][1:]) * x[[0, 0], 1] + x[1, 1] * x.diagonal()

    assert ops.gradcheck(function, numpy.arange(6.0).reshape(2, 3), order=2)
    x = ops.ones((2, 3), requires_grad=True)
    with functionalize.disabled():
        (x[0, 1] + x[[1, 1]].sum()).backward()
        with ops.no_grad():
            x -= x.grad
    assert x.is_leaf and x.tolist() == [[1, 0, 1], [-1, -1, -1]]
