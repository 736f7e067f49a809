"""Which results are views, where they lie, and which of them can be written."""

import contextlib

import numpy
import pytest
from numpy.testing import assert_array_equal

import dispatch
import functionalize
import ops
from tests.support import aliasing

VIEWS = [
    "x[1:, ::-2]", "x[1]", "x[None, ..., 2]", "x[1, 2, 3, ...]", "x.T", "x.mT", "x.swapaxes(0, 2)",
    "xp.moveaxis(x, [0, 1], [-1, 0])", "x.reshape(6, -1)", "x.T.reshape(4, 6, order='F')",
    "x[:, :, ::2].reshape(2, 6)", "x.ravel()", "x.T.ravel('K')", "x[:1].squeeze()",
    "xp.expand_dims(x, (0, 2))", "xp.flip(x, (0, 2))", "xp.split(x, 2, 2)[1]",
    "xp.array_split(x, [1, 9], 1)[1]", "xp.unstack(x, axis=1)[2]", "x.real", "x.imag",
    "x.view('f8')", "x.imag.view('u8')", "x.view('f8')[..., 1:-1].view('c16')",
    "tricks.as_strided(x[1], (3, 2), (64, 16))", "tricks.as_strided(x, (2, 3), (48, 32))",
    "tricks.sliding_window_view(x, 2, 2, writeable=True)[:, :, ::2]",
]  # fmt: skip
COPIES = [
    "x.T.reshape(-1)", "x[..., ::2].ravel()", "x.flatten()", "x.copy()", "x[[0, 1]]", "x[True]",
    "x.astype(x.dtype)", "+x", "x.reshape(-1, copy=True)", "x[0, 0, 0].reshape(1)",
]  # fmt: skip
READ_ONLY = [
    "x.diagonal()", "x.diagonal(1, 1, 2)[0]", "xp.broadcast_to(x, x.shape)", "x.real.imag",
    "xp.broadcast_to(x, (2, *x.shape))[0].T", "tricks.sliding_window_view(x, 1, 0)",
    "tricks.as_strided(x, writeable=False)",
]  # fmt: skip
WRITES = [
    "v[...] = 1", "v += 1", "v.fill(1)", "v[v == v] = 1", "v[[0]] = 1", "v.copy_(1)",
    "xp.add(v, 1, out=v)", "xp.add(v, 1, out=v, where=v == v)", "xp.add.at(v, [0], 1)",
]  # fmt: skip


def names_for(xp):
    return aliasing.namespace(xp) | {"x": xp.asarray(aliasing.data(0, (2, 3, 4), "c16"))}


@pytest.mark.parametrize("text", VIEWS + COPIES)
def test_writes_reach_the_base_and_come_back_exactly_when_numpys_do(text):
    both = [names_for(numpy), names_for(ops)]
    for line in [f"v = {text}", "x *= 2", "v[...] = 5", "x[1] -= 1j"]:
        for names in both:
            exec(line, names)
        for name in "xv":
            assert_array_equal(numpy.asarray(both[1][name]), both[0][name], strict=True)
    assert (both[1]["v"].base is both[1]["x"]) == (text in VIEWS)


@pytest.mark.parametrize("text", READ_ONLY)
def test_views_that_numpy_makes_read_only_refuse_every_write(text):
    assert not eval(text, names_for(numpy)).flags.writeable
    names = names_for(ops)
    names["v"] = eval(text, names)
    for write in WRITES:
        with pytest.raises(ValueError, match="read-only"):
            exec(write, names)
    assert_array_equal(names["x"], names_for(numpy)["x"])


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("strides", [(0, 8), (8, 8), (16, 8), (24, 4)])
def test_a_write_through_a_view_that_overlaps_itself_is_refused(write, strides):
    x = ops.zeros(9)
    with pytest.raises(ValueError, match=r"overlaps itself.*\.copy\(\)"):
        exec(write, {"xp": ops, "v": ops.as_strided(x, (2, 3), strides)})
    assert not x.any()


@pytest.mark.parametrize(("shape", "strides"), [((7,), (8,)), ((2,), (-8,)), ((2, 2), (2**62, 8))])
def test_as_strided_stays_within_the_base(shape, strides):
    with pytest.raises(ValueError, match="outside its base"):
        ops.as_strided(ops.zeros(6), shape, strides)


@pytest.mark.parametrize(
    "text",
    [
        "x.reshape(5)", "x.reshape(-1, -1)", "x.T.reshape(-1, copy=False)",
        "x.reshape(24, order='K')", "x.reshape(2.0, 12)", "x.ravel('Z')", "x.transpose(0, 0, 1)",
        "x.transpose(0, 1)", "x.transpose(0, 1, 3)", "x.swapaxes(0, 3)",
        "xp.moveaxis(x, 0, [1, 2])", "x.squeeze(0)", "x.squeeze(5)", "xp.expand_dims(x, 5)",
        "xp.expand_dims(x, (0, 0))", "xp.flip(x, 3)", "xp.broadcast_to(x, (3, 4))",
        "xp.broadcast_to(x, (2, 3, 5))", "xp.broadcast_to(x[:1], (-1, 3, 4))",
        "x.diagonal(0, 1, 1)", "x[0, 0].diagonal()", "x.diagonal(0, 0, 3)", "xp.split(x, 2, 1)",
        "xp.array_split(x, 0)", "xp.split(x, 2, 3)", "xp.unstack(x[0, 0, 0, ...])",
        "x.T.view('f8')", "x[0, 0, 0, ...].view('f8')", "x.view('f8')[..., 1:].view('c16')",
        "x[0, 0].mT", "tricks.sliding_window_view(x, 5, 2)", "tricks.sliding_window_view(x, 2)",
        "tricks.sliding_window_view(x, -1, 0)", "x[2]", "x[0, 0, 0, 0]", "x[::0]", "x[..., ...]",
    ],
)  # fmt: skip
def test_a_bad_view_raises_numpys_kind_of_error(text):
    with pytest.raises((ValueError, TypeError, IndexError)) as wanted:
        eval(text, names_for(numpy))
    with pytest.raises(wanted.type):
        eval(text, names_for(ops))


@pytest.mark.parametrize(
    "text",
    [
        "x.reshape(24, order='f')", "x.ravel('k')", "x.T.ravel('a')", "x.reshape([4, 6])",
        "x.reshape(numpy.array([4, 6]))", "x.T.reshape(6, 4, order='A')", "x[:0].reshape(0, 5)",
        "x.reshape(24, order=None)", "x.transpose(None)", "x.transpose([2, 0, -2])",
        "x[0, 0].transpose(0)", "x[::-1].ravel('K')", "x[:, ::2].T.ravel('K')",
        "xp.broadcast_to(x[0, 0], (2, 4)).T.ravel('K')", "xp.broadcast_to(1.5, 3)",
        "x.diagonal(-7)", "x.diagonal(numpy.int8(1), -1, 0)", "xp.array_split(x, 5, -1)[4]",
        "xp.split(x, [3, 1], 2)[1]", "xp.split(x, numpy.array([1]))[0]", "xp.split(x, 2.0)[1]",
        "xp.split(x, xp.asarray(2))[1]", "xp.squeeze(x[:1, :1], -2)", "xp.squeeze(x[0, 0, 0], 0)",
        "xp.flip(x[0, 0, 0, ...])", "xp.flip(x, ())", "xp.moveaxis(x, [], [])", "x[0, 0, 0].imag",
        "tricks.sliding_window_view(x, (2, 2), (2, 2))", "tricks.sliding_window_view(x, 0, 1)",
        "tricks.as_strided(x.T, (2, 2, 2))", "x[:0].view('u1')", "x[..., :1].T.T.view('f4')",
        "xp.unstack(x[0, 0])[1]", "xp.expand_dims(x[0, 0, 0], 0)", "x[0, 0, 0].T",
    ],
)  # fmt: skip
def test_unusual_arguments_give_numpys_view(text):
    got, wanted = eval(text, names_for(ops)), eval(text, names_for(numpy))
    assert_array_equal(numpy.asarray(got), wanted, strict=True)


@pytest.mark.parametrize("size", [4, 300])
@pytest.mark.parametrize(
    "text",
    ["x.T * 2", "x.T + x", "x.T + x[0]", "x[::-1].T[::2] - 1", "xp.sin(x.T).T", "x.T.copy('K')"],
)
def test_results_have_numpys_strides_before_and_after_they_are_computed(text, size):
    got = eval(text, {"xp": ops, "x": ops.ones((size, size))})
    wanted = eval(text, {"xp": numpy, "x": numpy.ones((size, size))})
    assert got.strides == wanted.strides
    numpy.asarray(got)
    assert got.strides == wanted.strides


def test_an_element_is_a_hashable_snapshot_that_an_update_rebinds():
    x = ops.asarray([1.0, 2.0])
    first = same = x[0]
    x[0] = 7.0
    first += 1
    assert (float(same), float(first), x.tolist()) == (1.0, 2.0, [7.0, 2.0])
    assert {same: "found"}[1.0] == "found"
    with pytest.raises(TypeError):
        same[...] = 0


def test_swapping_elements_swaps_and_swapping_rows_does_as_numpy_does():
    for xp in (numpy, ops):
        x = xp.asarray([[1, 2], [3, 4]])
        x[0, 0], x[0, 1] = x[0, 1], x[0, 0]
        x[0], x[1] = x[1], x[0]
        x[1, 0], x[1, 1] = x[1, 1], x[1, 0]
        assert x.tolist() == [[3, 4], [4, 3]]


@pytest.mark.parametrize("size", [4, 40_000])
@pytest.mark.parametrize(
    ("write", "error"),
    [
        ("x[1:] = x", ValueError), ("x[::2] += x[1:]", ValueError), ("x += 0.5", TypeError),
        ("x[:] = 2**70", OverflowError), ("x **= x - 1", ValueError), ("x[x.size] = 0", IndexError),
        ("x[[0, x.size]] = 9", IndexError), ("x[x > 0] = x", ValueError),
        ("x += x[:, None][:2]", ValueError), ("xp.add(x, 0.5, out=x)", TypeError),
        ("xp.add(x, 1, out=x, where=x)", TypeError), ("x.copy_(x.to_device('meta'))", ValueError),
        ("x.fill([1, 2])", (TypeError, ValueError)),
    ],
)  # fmt: skip
def test_a_failed_write_raises_at_once_and_changes_nothing(write, error, size):
    x = ops.arange(size) * 2
    view = x[::-1]
    with pytest.raises(error):
        exec(write, {"xp": ops, "x": x})
    assert_array_equal(x, numpy.arange(size) * 2)
    assert_array_equal(view, numpy.arange(size)[::-1] * 2)


@pytest.mark.parametrize("size", [10, 1000, 50_000])
@pytest.mark.parametrize("share", [False, True])
@pytest.mark.parametrize("steps", [(4, 1), (1, 4), (3, 2), (-3, -1), (-1, 2)])
def test_a_vector_is_read_whole_before_one_with_another_step_overwrites_it(size, share, steps):
    wanted = numpy.arange(4.0 * size)
    held = wanted.copy()
    x = ops.asarray(held, copy=not share)
    x[:: steps[0]][:size] = x[:: steps[1]][:size]
    wanted[:: steps[0]][:size] = wanted[:: steps[1]][:size].copy()
    assert_array_equal(x, wanted)


def test_nothing_below_functionalize_aliases_or_mutates():
    x = ops.zeros((3, 4))
    with dispatch.record(below=dispatch.DispatchKey.Functionalize) as calls:
        x.T[::-1][1:].reshape(3, 3)[0] += 1
        x[0][[1, 1]] = 2
    assert not any(call.op.schema.is_view or call.op.schema.is_mutable for call in calls)
    assert {"ops::as_strided_scatter", "ops::index_scatter"} <= {call.op.name for call in calls}


@pytest.mark.parametrize("size", [4, 300])
@pytest.mark.parametrize("line", ["row[0] = 3", "row.fill(1)", "row += 1", "row[[0, 2]] = 5"])
def test_a_view_stays_writable_when_its_base_becomes_read_only(line, size):
    def run(np):
        x = np.ones((size, size)) * 2
        row, before = x[1], x + 1
        x.setflags(write=False)
        exec(line, {"row": row})
        with pytest.raises(ValueError, match="read-only"):
            x[0] = 0
        return x[:2].tolist(), before.sum()

    assert run(ops) == run(numpy)


@pytest.mark.parametrize("size", [4, 300])
@pytest.mark.parametrize("mode", [contextlib.nullcontext, functionalize.disabled, dispatch.record])
def test_what_is_read_only_may_be_made_writable_where_numpy_allows(size, mode):
    def run(np):
        x = np.ones((size, size)) * 2
        diagonal, before = np.diag(x), x + 1
        diagonal.flags.writeable = True
        diagonal[1:] += 5
        x.setflags(write=False)
        row, outside = x[1], numpy.asarray(x)[:]
        with pytest.raises(ValueError, match=r"(?i)writ"):
            row.setflags(write=True)
        x.setflags(write=True)
        row.setflags(write=True)
        x[0] = 7
        row *= 2
        return x[:3].tolist(), outside[:3].tolist(), outside.flags.writeable, before.sum()

    with mode():
        assert run(ops) == run(numpy)


def test_a_diagonal_that_is_made_writable_passes_gradients():
    def weighted(x):
        y = x * x
        diagonal = y.diagonal()
        diagonal.flags.writeable = True
        diagonal[:] = x[0]
        return y.sum()

    assert ops.grad(weighted)(ops.array([[1.0, 2], [3, 4]])).tolist() == [[1, 5], [6, 0]]


def test_a_snapshot_cannot_be_made_writable():
    x = ops.ones(3)
    for fixed in (x.detach(), x.detach()[1:], ops.frombuffer(bytes(8)), x.imag):
        fixed.setflags(write=False)
        with pytest.raises(ValueError, match="snapshot"):
            fixed.setflags(write=True)
