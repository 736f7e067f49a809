"""What is within a stated limit works, and what is past it is refused with the limit's value."""

import functools
from unittest import mock

import numpy
import pytest

import dispatch
import fusers
import ops
from dispatch.autograd import checkpointing
from dispatch.reads import known, reading


@pytest.fixture
def library():
    with dispatch.Library("limits") as library:
        yield library


def nested(depth):
    data = 1.0
    for _ in range(depth):
        data = [data]
    return data


def test_rank_64_is_fused():
    data = numpy.arange(2048.0).reshape((2,) * 11 + (1,) * 53)
    x = ops.array(data)
    result = (x.T * 2 + 1).sum(axis=-1)
    assert numpy.array_equal(numpy.asarray(result), (data.T * 2 + 1).sum(axis=-1))
    assert ops.array(nested(64)).ndim == 64


@pytest.mark.parametrize(
    "make",
    [
        lambda x: ops.zeros((1,) * 65),
        lambda x: x.reshape((1,) * 65),
        lambda x: x[None],
        lambda x: ops.expand_dims(x, 0),
        lambda x: ops.stack([x, x]),
        lambda x: ops.broadcast_to(x, (1,) * 65),
        lambda x: ops.array(nested(65)),
        lambda x: x + nested(65),
    ],
)
def test_rank_65_is_refused(make):
    with pytest.raises((ValueError, IndexError), match="64"):
        make(ops.ones((1,) * 64))


def test_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    for use in (ops.array, ops.ones(1).__add__):
        with pytest.raises(ValueError, match="64"):
            use(endless)


def test_shape_whose_bytes_overflow_is_refused():
    column = ops.broadcast_to(ops.ones(1), (1 << 40, 1))
    for make in (lambda: ops.empty((1 << 40, 1 << 40)), lambda: column + column.T):
        with pytest.raises(ValueError, match="too big"):
            make()


OVERSIZED = """
    np.zeros(1 << 55)
    np.zeros(1 << 63)
    np.zeros((2, 1 << 70))
    np.ones((1 << 28, 1 << 28), order="F")
    np.full(1 << 55, 2.0)
    np.zeros_like(wide)
    np.array_split(x, 1 << 55)
    np.array_split(x, 1 << 70)
    np.split(x[:0], 1 << 62)
    np.concatenate([wide, wide])
    np.concatenate([wide] * 40)
    np.concatenate([wide, wide], dtype="f4")
    np.stack([wide, wide])
    np.pad(x, 1 << 55)
    np.pad(x, 1 << 55, "reflect")
    np.pad(x, 1 << 61, "edge")
    np.einsum("i,j", wide[: 1 << 28], wide[: 1 << 28])
    np.einsum("i,j", wide[: 1 << 28], wide[: 1 << 28], dtype="f2", casting="unsafe")
    np.einsum("i,j", wide, wide)
    np.einsum(",".join("i" * 64), *[x] * 64)
"""


@pytest.mark.unsanitized
@pytest.mark.parametrize("call", OVERSIZED.strip().split("\n    "))
def test_an_oversized_call_raises_what_numpy_raises(call):
    """No address space is this large, however the system overcommits."""

    def refusal(np):
        x = np.arange(4.0)
        kinds = (MemoryError, OverflowError, ValueError)
        with pytest.raises(kinds) as raised:
            eval(call, {"np": np, "x": x, "wide": np.broadcast_to(x[:1], 1 << 55)})
        # The traceback is still alive here, and must hold no work that cannot be done.
        fusers.evaluate()
        return [issubclass(raised.type, kind) for kind in kinds]

    assert refusal(ops) == refusal(numpy)


def test_operator_takes_64_tensors_and_no_more(library):
    def define(count):
        names = [f"x{k}" for k in range(count)]
        schema = f"total{count}({', '.join(f'Tensor {name}' for name in names)}) -> Tensor"
        return library.define(schema, expression=" + ".join(names))

    total = define(64)
    for size in (3, 3000):
        result = total(*[ops.full(size, float(k)) for k in range(64)])
        assert (numpy.asarray(result) == sum(range(64))).all()
    with pytest.raises(dispatch.SchemaError, match="64"):
        define(65)


@pytest.mark.parametrize("count", [0, 257])
def test_thread_count_out_of_range_is_refused(count):
    with pytest.raises(ValueError, match="1 to 256"):
        fusers.set_num_threads(count)


def spy(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def wrapped(wrap, depth):
    return functools.reduce(lambda inner, _: wrap(inner), range(depth), lambda x: ops.sin(x))


def checkpointed(inner):
    return lambda x: ops.checkpoint(inner, x * 0.99)


def test_a_chain_of_jit_wrappers_is_read_once():
    chain = wrapped(fusers.jit, 100)
    with spy(known, "_is_decorator") as looks:
        assert chain(ops.array([1.0])).item() == pytest.approx(numpy.sin(1.0))
    assert 0 < looks.call_count < 300


@pytest.mark.filterwarnings("ignore::fusers.JitWarning")
@pytest.mark.parametrize("wrap", [lambda inner: fusers.jit(lambda x: inner(x)), checkpointed])
def test_nesting_too_deep_is_refused_before_each_level_has_read_the_rest(wrap, monkeypatch):
    monkeypatch.setattr(known, "MOST_STEPS", 100)
    monkeypatch.setattr(reading, "MOST_STEPS_AROUND", 500)
    chain = wrapped(wrap, 2000)
    with spy(reading.Reads, "begin") as readings, pytest.raises(RecursionError):
        chain(ops.array([1.0], requires_grad=True))
    assert readings.call_count == 5
    shallow = wrapped(fusers.jit, 1)
    shallow(ops.ones(1))
    assert shallow.has_trace_for(ops.ones(1))


@pytest.mark.parametrize("depth", [3, 60])
def test_only_the_outer_checkpoints_run_again(depth):
    x = ops.array([1.0, 2.0], requires_grad=True)
    with spy(checkpointing._Checkpoint, "_run_again") as runs:
        wrapped(checkpointed, depth)(x).sum().backward()
    assert runs.call_count == min(depth, 16)
    scale = 0.99**depth
    numpy.testing.assert_allclose(x.grad, scale * numpy.cos([scale, 2 * scale]))
