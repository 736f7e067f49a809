"""Keys that tensors carry, and the calls that reach a key by way of NumPy."""

import numpy
import pytest
from numpy.testing import assert_array_equal

import dispatch
import fusers
import ops

X = numpy.array([3.0, 1.0, 2.0, 1.0])


@pytest.fixture
def tagging():
    """A key that gives each result the payload of its first argument that has one."""
    with dispatch.Library("tags") as library:
        key, seen = library.define_key("Tag", below=dispatch.DispatchKey.Autograd), []

        @library.fallback(key)
        def tag(op, keys, *args, **kwargs):
            seen.append(op.schema.name)
            found = [dispatch.payload(each, key) for each in ops.tree.leaves(args)]
            result = op.redispatch(keys, *args, **kwargs)
            payload = next(filter(None, found), None)
            return ops.tree.map(lambda x: dispatch.carrying(x, key, payload), result)

        yield key, seen


@pytest.mark.parametrize(
    "fn",
    [
        lambda np, x: x[1:] + 1,
        lambda np, x: x[2] * 2,
        lambda np, x: x.sum(),
        lambda np, x: x[[0, 2]],
        lambda np, x: x @ x,
        lambda np, x: np.array([x[0], x[1]]),
        lambda np, x: np.concatenate([np.ones(2), x]),
        lambda np, x: np.unique(x),
        lambda np, x: np.partition(x, 1),
        lambda np, x: np.median(x),
        lambda np, x: np.histogram(x, 2)[0],
        lambda np, x: np.linalg.eigvalsh(x.reshape(2, 2)),
        lambda np, x: numpy.setdiff1d(x, [1.0]),
    ],
)
def test_every_computation_reaches_the_key(tagging, fn):
    key, seen = tagging
    fn(ops, ops.array(X))
    assert not seen
    got = fn(ops, dispatch.carrying(ops.array(X), key, "tag"))
    assert dispatch.payload(got, key) == "tag"
    assert_array_equal(got.to_numpy(), fn(numpy, X))


def test_a_write_passes_the_key_to_the_base_and_its_other_views(tagging):
    key, _ = tagging
    base = ops.zeros((2, 4))
    column, before = base[:, 0], base.copy()
    base[1] = dispatch.carrying(ops.array(X), key, "tag")
    assert [dispatch.payload(each, key) for each in (column + 1, before + 1)] == ["tag", None]


def test_numpy_still_writes_and_gives_views_under_a_key():
    x = ops.array(X)
    with dispatch.record() as calls:
        numpy.ndarray.fill(numpy.asarray(x[:1]), 7.0)
        ops.trim_zeros(x)[1] = 9
        ops.place(x, x == 1, [5])
        ops.unique(x)[0] = 0
    assert x.tolist() == [7, 9, 2, 5]
    assert "ops::from_numpy" in [call.op.name for call in calls]


def test_jit_does_not_pass_a_carried_key_by(tagging):
    key, _ = tagging
    fn = fusers.jit(lambda x: x * 2)
    for payload in (None, None, "a", "b"):
        x = ops.array(X) if payload is None else dispatch.carrying(ops.array(X), key, payload)
        assert dispatch.payload(fn(x), key) == payload


@pytest.mark.parametrize(
    "statement", ["y[1:] = x[1:]", "y += x", "y[[0, 2]] = x[:2]", "ops.cumsum(x, out=y)"]
)
def test_a_write_passes_on_a_key_that_is_above_functionalize(statement):
    with dispatch.Library("high") as library:
        key = library.define_key("High", above=dispatch.DispatchKey.Functionalize)

        @library.fallback(key)
        def tag(op, keys, *args, **kwargs):
            result = op.redispatch(keys, *args, **kwargs)
            is_new = not (op.schema.is_view or op.schema.is_mutable)
            return dispatch.carrying(result, key, "tag") if is_new else result

        y = ops.zeros(4)
        view, before = y[2:], y.copy()
        exec(statement, {"ops": ops, "x": dispatch.carrying(ops.array(X), key, "tag"), "y": y})
        found = [dispatch.payload(each, key) for each in (y, view, view + 1, before)]
        assert found == ["tag", "tag", "tag", None]


def test_a_payload_from_above_functionalize_comes_out_of_the_transforms():
    with dispatch.Library("tags") as library:
        key = library.define_key("Tag")
        library.fallback(key, dispatch.fallthrough)
        sine = dispatch.get_op("ops::sin")
        library.impl(sine, key, lambda keys, x: dispatch.carrying(sine.redispatch(keys, x), key, 2))
        x = dispatch.carrying(ops.array(X).reshape(2, 2), key, 1)
        results = [
            ops.jvp(ops.sin, [x], [numpy.ones((2, 2))])[0],
            ops.vmap(ops.sin)(x),
            ops.vmap(lambda row: ops.sin(row)[::-1])(x),
            ops.vmap(lambda row: row[::-1])(x),
        ]
        assert [dispatch.payload(each, key) for each in results] == [2, 2, 2, 1]
