"""A replay's bits, memory and threads, and what it does about users' keys and kernels."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import dispatch
import fusers
import ops
from dispatch import DispatchKey
from tests.support.allocations import Allocations

SIZE = 1 << 19
NBYTES = 8 * SIZE


def bits(tensors):
    return [numpy.asarray(each).tobytes() for each in tensors]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(3, 5), (16, 32), (19, 27), (300, 170)], ids=str)
def test_a_replay_has_the_bits_of_the_plain_function(shape, dtype, compile_mode):
    def fn(x):
        y = ops.tanh(x * 0.3) + ops.exp(x[::-1]) / 7
        y[1:] -= y[:-1].mean(0)
        wide = ops.broadcast_to(x[0], shape)
        return y, y.sum(), y.T.sum(1), x[:, 1:].sum(1), wide.sum(), (y * x).prod(0), y.var()

    compile_mode("never")
    compiled, x = fusers.jit(fn), ops.asarray(numpy.random.default_rng(0).normal(size=shape), dtype)
    assert bits(compiled(x)) == bits(compiled(x)) == bits(fn(x))


def test_a_large_concatenation_may_be_read_in_place_and_outlive_a_write(compile_mode):
    def fn(x):
        rolled = ops.concatenate([x[1:], x[:1]])
        x += ops.concatenate([x[-1:], x[:-1]]) * 2
        x[5:] -= rolled[5:]
        return rolled * x

    compile_mode("never")
    compiled, mine, plain = fusers.jit(fn), numpy.arange(SIZE) % 7, ops.arange(SIZE) % 7
    for _ in range(3):
        assert bits([compiled(mine), mine]) == bits([fn(plain), plain])


def test_a_replay_plans_nothing_and_fuses_even_tiny_work():
    f, x = fusers.jit(lambda x: ops.sqrt(x * x + 1) - x / 2), ops.ones(8)
    f(x), f(x)
    fusers.reset_stats()
    f(x)
    assert (fusers.stats().launches, fusers.stats().plans, fusers.stats().operators) == (1, 0, 0)


def chain(x):
    for _ in range(30):
        x = ops.cumsum(x * 0.5 + 1) / SIZE
    return x


def fill(x):
    for start in range(20):
        x[start::20] += 1
        x[[start]] = 0


def peak_of(fn, *args):
    with Allocations() as allocations:
        result = fn(*args)
        fusers.evaluate()
    del result
    return allocations.peak


def count(x):
    for _ in range(3):
        x[5:9] += 1
        x[x[:4].astype(int)] += 1


def sweep(x):
    for _ in range(6):
        x[1:-1] = (x[2:] + x[:-2]) / 2


@pytest.mark.parametrize("between", ["nothing", "edge", "reader", "failure"])
@pytest.mark.parametrize("xp", [ops, numpy], ids=["tensor", "array"])
def test_sweeps_that_reuse_the_buffer_of_their_input_spoil_nothing(between, xp):
    def fn(x, index):
        seen = [x[:3] * 1]
        for step in range(5):
            x[1:-1] = (x[2:] + x[:-2]) / 2
            if between == "edge":
                x[0] = step
            elif between == "reader":
                seen.append(x.copy() if step % 2 else x[::-1] * 2)
            elif between == "failure" and step == 2:
                seen.append(x[index])
        return seen

    compiled, expected = fusers.jit(fn), numpy.random.default_rng(0).random(2000)
    x = xp.array(expected)
    for _ in range(3):
        assert bits(compiled(x, xp.array([1]))) == bits(fn(expected, [1]))
        assert bits([x]) == bits([expected])
    if between == "failure":
        for run, array in ((compiled, x), (fn, expected)):
            with pytest.raises(IndexError):
                run(array, numpy.array([2000]))
        assert bits([x]) == bits([expected])


def test_a_replayed_stencil_needs_one_more_buffer(compile_mode):
    compile_mode("never")
    compiled, x = fusers.jit(sweep), numpy.arange(SIZE, dtype=float)
    compiled(x)
    assert peak_of(compiled, x) < 1.5 * NBYTES


@pytest.mark.parametrize("fn", [chain, fill, count])
@pytest.mark.parametrize("xp", [ops, numpy], ids=["tensor", "array"])
def test_neither_a_miss_nor_a_hit_needs_more_memory_than_the_plain_function(fn, xp, compile_mode):
    compile_mode("never")
    compiled, x, plain = fusers.jit(fn), xp.arange(SIZE, dtype=float), ops.arange(SIZE, dtype=float)
    allowed = peak_of(fn, plain) + NBYTES // 2
    assert [peak_of(compiled, x) < allowed for _ in range(3)] == [True] * 3


def test_a_trace_keeps_no_tensor_alive_and_backward_frees_what_was_saved():
    f = fusers.jit(lambda x: ops.exp(ops.sin(x * 2)).sum())
    with Allocations() as allocations:
        losses = []
        for _ in range(2):
            losses.append(f(ops.ones(SIZE, requires_grad=True)))
            losses[-1].backward()
        fusers.evaluate()
    assert allocations.held < NBYTES // 2


def test_a_long_chain_of_calls_runs_backward_and_is_freed():
    f, x = fusers.jit(lambda x: x + x * 0), ops.ones((), requires_grad=True)
    y = x
    for _ in range(30_000):
        y = f(y)
    y.backward()
    del y
    assert x.grad == 1


def test_threads_trace_and_replay_at_once_on_one_closed_over_tensor():
    w = ops.arange(3000.0)
    tail = w[1:]
    f = fusers.jit(lambda x, k: sum((x[1:] * tail + w[:-1] for _ in range(10)), k))
    start, interval = threading.Barrier(4), sys.getswitchinterval()

    def work(k):
        start.wait()
        return [f(ops.full(3000, float(step)), k % 2).sum().item() for step in range(30)]

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    low, high = sum(range(2999)), sum(range(3000))
    assert found == [[10 * (s * high + low) + k % 2 * 2999 for s in range(30)] for k in range(4)]
    assert f.hits >= 116


def test_work_that_another_thread_does_for_the_function_is_not_frozen():
    with ThreadPoolExecutor(1) as pool:
        f = fusers.jit(lambda x: pool.submit(ops.multiply, x, 2).result() + 1)
        with pytest.warns(fusers.JitWarning, match="effects are unknown"):
            assert f(ops.ones(1)).item() == 3
        assert f(ops.full(1, 2.0)).item() == 5


def test_a_users_key_sees_every_call():
    f, x = fusers.jit(lambda x: ops.sin(x) + ops.sin(x)), ops.ones(2)
    f(x)
    with dispatch.record(below=DispatchKey.Functionalize) as calls:
        f(x)
    assert [call.op.name for call in calls] == ["ops::sin", "ops::sin", "ops::add"]
    assert f.has_trace_for(x)


def test_a_users_key_that_the_function_turns_on_sees_every_call():
    seen = []
    with dispatch.Library("demo") as lib:
        key = lib.define_key("Counting")
        lib.fallback(key, lambda op, keys, *args: seen.append(op) or op.redispatch(keys, *args))
        f = fusers.jit(dispatch.include(key)(ops.sin))
        with pytest.warns(fusers.JitWarning, match="user's key"):
            f(ops.asarray([1.0]))
        f(ops.asarray([1.0]))
    assert len(seen) == 2


@pytest.mark.parametrize("name", ["ops::negative", "ops::softmax"])
def test_an_override_takes_effect_and_ends_at_once(name):
    op, x = dispatch.get_op(name), ops.ones(2)
    f, usual = fusers.jit(lambda x: op(x) * 2), (op(x) * 2).tolist()
    f(x)
    with dispatch.Library("demo") as lib:
        lib.impl(op, DispatchKey.CPU, lambda x, *rest: x + 10)
        assert f(x).tolist() == f(x).tolist() == [22, 22]
    assert (f(x).tolist(), f.hits) == (usual, 1)


def test_users_operators_run_on_every_call_and_may_keep_their_operands():
    kept = []
    with dispatch.Library("demo") as lib:
        keep, scale_ = lib.define("keep(Tensor x) -> ()"), lib.define("scale_(Tensor(a!) x) -> ()")
        lib.impl(keep, DispatchKey.CPU, kept.append)
        lib.impl(scale_, DispatchKey.CPU, lambda x: numpy.multiply(x, 3, out=x))

        @fusers.jit
        def f(x):
            y = x + 1
            keep(y), keep(y)
            y[0] = -1
            scale_(x[1:])
            return y * 2

        x = ops.ones(1000)
        assert [f(x)[:2].tolist() for _ in range(2)] == [[-2, 4], [-2, 8]]
    assert ([each[:2].tolist() for each in kept], f.hits) == ([[2, 2]] * 2 + [[2, 4]] * 2, 1)


def test_a_users_fused_operator_joins_the_loop_and_is_differentiated():
    with dispatch.Library("demo") as lib:
        op = lib.define("bend(Tensor x) -> Tensor", expression="x * x", derivative=lambda x: 2 * x)
        f = fusers.jit(lambda x: op(x + 1).sum())
        assert [ops.grad(f)(ops.full(600, k))[0] for k in (1.0, 2.0)] == [4, 6]
        assert "call " not in f.debug_info()


@pytest.mark.parametrize(("columns", "is_traced"), [(20, True), (5000, False)])
def test_a_column_with_a_gradient_is_traced_only_if_its_matrix_is_small(columns, is_traced):
    halve = fusers.jit(lambda column: column.mul_(0.5))
    leaf = ops.ones((100, columns), requires_grad=True)
    matrix = leaf * 1
    for k in (0, 0, 1, 2):
        halve(matrix[:, k])
    matrix.sum().backward()
    assert leaf.grad[7, :4].tolist() == [0.25, 0.5, 0.5, 1]
    assert bool(halve.hits) == is_traced
