"""What writes cost in memory, whom they reach, and memory that is shared with NumPy."""

import gc
import weakref

import numpy
import pytest
from numpy.testing import assert_array_equal

import functionalize
import fusers
import ops
from dispatch.memory import pool_usage
from dispatch.tensor import read, value_of
from tests.support.allocations import Allocations
from tests.support.versions import writes_through_dlpack

SIDE = 1000
NBYTES = 8 * SIDE * SIDE
SIZES = [6, 3000, 140_000]


@pytest.fixture(autouse=True)
def _no_compiles(compile_mode):
    compile_mode("never")


def computed(x):
    fusers.evaluate(x)
    return x


def address(x):
    return value_of(computed(x)).address


def square():
    return computed(ops.arange(SIDE * SIDE, dtype="f8").reshape(SIDE, SIDE) * 1.0)


SMALL_WRITES = [
    "x[3, 4] = x[2, 4] * w", "x[3] = x[2] * w", "x[:, 3] += x[:, 2] * w", "x.T[5][::2] = w",
    "x.reshape(-1)[7:90:3] *= w", "x[[1, 5, 1]] = x[:3] * w", "x[[1, 5], [2, 2]] += w",
    "x.T[::-1][[4, 9], 3] = x.T[[1, 2], 5] * w", "x[2][x[1] > 5] = w", "xp.add.at(x, [3, 3], w)",
    "xp.add.at(x.reshape(-1), [3, 3], x.reshape(-1)[[8, 9]] * w)", "x[4:6].fill(w)",
    "xp.multiply(x[1], w, out=x[2], where=x[3] > 5)", "x[0] = xp.sin(x[0]) * x[1] * w",
    "x[0, :2] = xp.sliding_window_view(x, 3, 1)[[1, 2], [5, 6]].sum(1) * w",
    "x[0, :2] = xp.sliding_window_view(x.ravel(), 2)[[7]] * w",
    "xp.maximum.at(x.ravel(), [3, 3], w)",
]  # fmt: skip
LARGE_WRITES = [
    "x += w", "x[1:] *= x[1:]", "x.T[::2] = w", "xp.sin(x, out=x)", "x[x > 5] = w",
    "x[:500] = x[500:] * w + 1", "x[1:-1, 1:-1] -= w * x[0, 1:-1]",
]  # fmt: skip


@pytest.mark.parametrize("write", SMALL_WRITES + LARGE_WRITES)
def test_a_write_goes_into_the_buffer_that_the_base_has(write):
    names = {"xp": ops, "x": square(), "w": 0.5}
    view, before = names["x"][::2], address(names["x"])
    float(view[0, 0])
    for _ in range(3):
        exec(write, names)
        assert address(names["x"]) == before


def call_in_backward(x, action):
    """Backward is measured between two hooks, when the gradient of the whole base exists."""

    def hook(grad):
        computed(grad)
        action()

    x.register_hook(hook)


@pytest.mark.parametrize("write", SMALL_WRITES)
def test_indexing_allocates_only_what_it_touches_forward_and_backward(write):
    w = ops.asarray(0.5, requires_grad=True)
    x = computed(square() * w)
    names, forward, backward = {"xp": ops, "x": x, "w": w}, Allocations(), Allocations()
    call_in_backward(x, backward.__exit__)
    x[0, 0] = w
    with forward:
        for _ in range(5):
            exec(write, names)
        computed(x)
    call_in_backward(x, backward.__enter__)
    (x * x).sum().backward()
    assert forward.peak < NBYTES / 4
    assert backward.peak < NBYTES / 4


@pytest.mark.parametrize("write", SMALL_WRITES)
def test_a_backward_that_is_itself_recorded_costs_no_more(write):
    w = ops.asarray(0.5, requires_grad=True)
    x = computed(square() * w)
    names, backward = {"xp": ops, "x": x, "w": w}, Allocations()
    call_in_backward(x, backward.__exit__)
    for _ in range(5):
        exec(write, names)
    call_in_backward(x, backward.__enter__)
    x[0, 0] = w
    (x * w).sum().backward(create_graph=True)
    assert backward.peak < NBYTES / 4


HOLDERS = {
    "read": read,
    "detached": lambda x: x.detach(),
    "pending": lambda x: x * 1,
    "copy": lambda x: x.copy(),
}


@pytest.mark.parametrize("hold", HOLDERS)
def test_a_snapshot_of_most_of_the_base_costs_at_most_one_copy(hold):
    x = square()
    held, seen = HOLDERS[hold](x[1:]), [address(x)]
    for row in range(5):
        x[row] = -1.0
        seen.append(address(x))
    assert len(set(seen[1:])) == 1
    assert_array_equal(held, square()[1:])


@pytest.mark.parametrize("hold", HOLDERS)
@pytest.mark.parametrize("rows", [1, 100])
def test_a_small_snapshot_is_copied_out_instead(hold, rows):
    x = square()
    before, held = address(x), HOLDERS[hold](x[:, :rows])
    x[:rows] = -1.0
    assert address(x) == before
    assert_array_equal(held, square()[:, :rows])


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("guard", [functionalize.enabled, functionalize.disabled, fusers.disabled])
@pytest.mark.parametrize("write", ["x[1] = 0", "x[::-1] *= 0", "x[[1, 2]] = 0", "x.fill(0)"])
@pytest.mark.parametrize("shared", [False, True])
def test_in_no_mode_does_a_write_reach_a_reader_a_saved_value_or_a_snapshot(
    size, guard, write, shared
):
    start = numpy.arange(1.0, size + 1)
    array = start.copy()
    x = ops.asarray(array, copy=not shared)
    w = ops.ones(size, requires_grad=True)
    loss, held = (x * w).sum(), [hold(part) for hold in HOLDERS.values() for part in (x, x[:2])]
    with guard():
        exec(write, {"x": x})
    loss.backward()
    assert float(x[1]) == 0
    for each in [w.grad, *held]:
        assert_array_equal(each, start[: each.size])


def test_asarray_returns_a_tensor_unless_it_must_convert():
    x = ops.ones(3)
    view = x[::2]
    assert ops.asarray(x) is ops.asarray(x, "f8", device="cpu") is x and ops.asarray(view) is view
    for other in (ops.asarray(x, "f4"), ops.asarray(x, copy=True)):
        other[0] = 9
    assert float(x[0]) == 1


def test_asarray_with_requires_grad_makes_a_new_leaf():
    x = ops.ones(3, requires_grad=True)
    for source in (x, x * 2, x[1:]):
        leaf = ops.asarray(source, requires_grad=True)
        leaf.sum().backward()
        assert leaf.is_leaf and leaf.grad.tolist() == [1] * leaf.size and x.grad is None
        with ops.no_grad():
            leaf[...] = 0
        assert source.all()


SHARERS = [
    lambda array: ops.asarray(array, copy=False),
    pytest.param(ops.from_dlpack, marks=writes_through_dlpack),
]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("share", SHARERS)
@pytest.mark.parametrize("step", [1, -2])
def test_calls_on_shared_memory_take_effect_before_they_return(share, size, step):
    array = numpy.ones(size)[::step]
    x, w = share(array), ops.ones(array.size, requires_grad=True)
    results = [x * 2 - 1, x[1:].copy(), x.max(), x[0], x.detach(), x + ops.zeros(x.size) * 3]
    loss = (x * w).sum()
    array[...] = 3
    loss.backward()
    assert all(bool((each == 1).all()) for each in [*results, w.grad])
    x[1:] += x[1:] * 2
    assert array[0] == 3 and (array[1:] == 9).all()
    x *= 2
    x[[0]] = 0
    assert array[0] == 0 and (array[1:] == 18).all()


@pytest.mark.parametrize("size", SIZES)
def test_two_tensors_on_one_array_may_overlap(size):
    array, wanted = numpy.arange(float(size)), numpy.arange(float(size))
    left, right = ops.asarray(array[1:], copy=False), ops.asarray(array[:-1], copy=False)
    left += right
    right[::-1] = left
    wanted[1:] += wanted[:-1].copy()
    wanted[:-1][::-1] = wanted[1:].copy()
    assert_array_equal(array, wanted)


@pytest.mark.parametrize("size", SIZES)
def test_an_array_operand_is_read_before_the_call_returns(size):
    array, x = numpy.ones(size), ops.zeros(size)
    results = [ops.zeros(size) + array, ops.concatenate([array, x + 1]), ops.roll(array, 1), x]
    x[1:] += array[1:]
    x[:1] = array[:1]
    array[...] = 5
    assert all(bool((each == 1).all()) for each in results)


def test_a_read_only_array_is_shared_read_only():
    array = numpy.broadcast_to(numpy.arange(3.0), (2, 3))
    with pytest.raises(ValueError, match="read-only"):
        ops.asarray(array, copy=False)[0] = 1


def test_numpy_asarray_makes_no_copy_and_numpy_array_does():
    x = square()
    before = address(x)
    alias, copy = numpy.asarray(x), numpy.array(x)
    assert alias.ctypes.data == before
    copy[0, 1] = -1
    assert float(x[0, 1]) == 1


def busy_program(finish):
    x = ops.ones((200, 300), requires_grad=True)
    y = ops.exp(x)
    views = [y[1:], y.T, y.reshape(-1)[::3]]
    views[0] *= views[0]
    views[1][[1, 1]] = ops.checkpoint(ops.tanh, views[1][:2])
    y.retain_grad()
    y.register_hook(lambda grad: grad * 2)
    finish((y * y).sum() + views[2][5], x)
    return [weakref.ref(each) for each in (x, y, *views)]


@pytest.mark.parametrize(
    "finish",
    [
        lambda loss, x: None,
        lambda loss, x: float(loss),
        lambda loss, x: loss.backward(),
        lambda loss, x: loss.backward(retain_graph=True),
        lambda loss, x: loss.backward(create_graph=True),
    ],
)
def test_everything_is_freed_without_the_garbage_collector(finish):
    gc.collect()
    gc.disable()
    try:
        before = pool_usage()[0]
        references = busy_program(finish)
        assert not any(reference() is not None for reference in references)
        assert pool_usage()[0] == before
    finally:
        gc.enable()


def test_a_loop_of_writes_holds_no_more_at_its_end():
    def steps(count):
        for k in range(count):
            x[k % 50] = x[k % 50 + 1][::-1] * 0.5
            x[1:, k % 50] += view[k % 50][1:]

    x = square()
    view = x.T
    steps(100)
    with Allocations() as allocations:
        steps(1000)
    assert allocations.held < 100_000
