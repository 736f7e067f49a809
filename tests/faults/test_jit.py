"""Under interrupts, MemoryError, threads and fork, a compiled function leaves only states that the
plain function could have left."""

import contextlib
import signal
import threading
import warnings

import numpy
import pytest

import dispatch
import fusers
import ops
from tests.faults.test_fork import in_child
from tests.faults.test_interrupts import STATEMENTS, agree, arrays, ctrl_c_at, spare_memory
from tests.faults.test_threads import together

NAMES = ["a", "b", "c", "row"]
PROGRAMS = [
    *[[each] for each in STATEMENTS],
    ["row += 1", "a[1:] = a[:-1] * 2", "c[0] = xp.cumsum(a[4])", "b[[1, 1]] += 2"],
    ["a[0] += 1", "c[1] = a[0] @ b", "a[2, [0, 5]] = 3", "c[2:] -= a[2:]"],
    ["b += 1", "c[::2] = xp.sort(b[::2])", "b *= c"],
]


def function_of(program):
    names = {"xp": ops}
    exec(f"def function({', '.join(NAMES)}): {'; '.join(program)}", names)
    return names["function"]


def check_program(program, side, faults, is_hit, xp=ops):
    """After each fault, some of the statements have happened whole, and the rest not at all."""
    states, modes = [], dispatch.local_state()
    for count in range(len(program) + 1):
        states.append(arrays(numpy, side))
        exec("\n".join(program[:count]), {}, states[-1])
    compiled = fusers.jit(function_of(program))
    for _ in range(2 * is_hit):
        compiled(*map(arrays(xp, side).get, NAMES))
    for failures, fault in enumerate(faults):
        live, hits = arrays(xp, side), compiled.hits
        if not is_hit:
            compiled.clear_cache()
        try:
            with fault:
                compiled(*map(live.get, NAMES))
                fusers.evaluate()
        except (KeyboardInterrupt, MemoryError):
            assert dispatch.local_state() == modes
            assert any(agree(live, state) for state in states), (program, failures)
        else:
            assert agree(live, states[-1]) and compiled.hits - hits == is_hit, program
            return failures
    raise AssertionError(f"{program} never finished")


def check_gradients(side, faults, is_hit):
    def step(y, row, w):
        y[1:] *= 3
        total = ops.cumsum(y, 0)[-1]
        row *= w
        return total

    compiled = fusers.jit(step)
    for failures, fault in enumerate(faults, -2 * is_hit):
        x, w = ops.ones((2, side, side), requires_grad=True), ops.full(side, 2.0)
        y, z, failed = x[0] + 0, x[1] + 0, True
        if not is_hit:
            compiled.clear_cache()
        with contextlib.suppress(KeyboardInterrupt, MemoryError):
            with fault if failures >= 0 else contextlib.nullcontext():
                compiled(y, z[1], w)
            failed = False
        (y + z).sum().backward()
        assert numpy.array_equal(x.grad, ops.stack([y, z]).detach()), failures
        assert (y[1, 0].item(), z[1, 0].item()) in [(1, 1), (3, 1), (3, 2)][2 * (not failed) :]
        if not failed and failures >= 0:
            return failures
    raise AssertionError("it never finished")


@pytest.mark.parametrize("is_hit", [True, False], ids=["hit", "miss"])
def test_ctrl_c_at_any_moment_leaves_a_state_of_the_plain_function(sandbox, is_hit):
    def scenario(is_hit):
        def faults():
            moments = range(3000) if is_hit else (k * k * k for k in range(100))
            return (ctrl_c_at(moment, False) for moment in moments)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        for program in PROGRAMS:
            for xp in (ops, numpy):
                assert check_program(program, 40, faults(), is_hit, xp) > 1
        assert check_gradients(40, faults(), is_hit) > 1

    sandbox.run(scenario, is_hit, KEYFUSE_COMPILE="never")


@pytest.mark.unsanitized
@pytest.mark.parametrize("is_hit", [True, False], ids=["hit", "miss"])
def test_running_out_of_memory_leaves_a_state_of_the_plain_function(sandbox, is_hit):
    def scenario(is_hit):
        def faults():
            return (spare_memory(megabytes << 20) for megabytes in range(2, 200, 5))

        assert sum(check_program(each, 730, faults(), is_hit) for each in PROGRAMS) > 5
        assert check_gradients(730, faults(), is_hit) > 0

    sandbox.run(scenario, is_hit, KEYFUSE_COMPILE="never")


def test_a_handlers_write_is_neither_lost_nor_traced(sandbox):
    def scenario():
        def sweeps(x):
            for _ in range(3):
                x[2:-1] = (x[1:-2] + x[3:]) / 2 + ops.cumsum(x[:1])[0] * 0

        def count(*_):
            x[0] += 1
            calls.append(None)
            signal.setitimer(signal.ITIMER_REAL, 0.001 * is_on)

        signal.signal(signal.SIGALRM, count)
        warnings.simplefilter("ignore", fusers.JitWarning)
        for _ in range(20):
            f, x, calls, is_on = fusers.jit(sweeps), ops.zeros(50_000), [], True
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            for _ in range(30):
                f(x)
            is_on = False
            signal.setitimer(signal.ITIMER_REAL, 0)
            f(x)
            assert x[0] == len(calls) > 0, (x[0], len(calls), f.debug_info()[:300])

    sandbox.run(scenario, KEYFUSE_COMPILE="never")


@pytest.mark.parametrize("part", ["out[k]", "out.T[:, k]", "out.reshape(-1, 4)[:, k]"])
def test_threads_that_write_different_parts_of_one_tensor_lose_nothing(sandbox, part):
    def scenario(part):
        def step(row):
            row += ops.exp(row * 0)
            row[1:] = row[:-1] + 1
            row[[0, 1]] += 1

        def work(f, out, k):
            for _ in range(30):
                f(eval(part))
                eval(part)[3] += 1

        for size in (4, 600, 40_000):
            f, out, expected = fusers.jit(step), ops.zeros((4, size)), numpy.zeros((4, size))
            together(lambda k, f=f, out=out: work(f, out, k))
            for k in range(4):
                work(step, expected, k)
            assert numpy.array_equal(out, expected) and f.hits > 100, size

    sandbox.run(scenario, part, KEYFUSE_COMPILE="never")


def test_threads_that_run_backward_into_one_leaf_lose_no_gradient(sandbox):
    def scenario():
        weights = ops.ones(40_000, requires_grad=True)
        f = fusers.jit(lambda: (weights * 2).sum().backward())
        f(), f()
        together(lambda k: [(f if k else f.__wrapped__)() for _ in range(300)])
        assert (numpy.asarray(weights.grad) == 2404).all() and f.hits == 900, weights.grad

    sandbox.run(scenario, KEYFUSE_COMPILE="never")


def test_other_threads_and_forked_children_see_whole_writes(sandbox):
    def scenario():
        x, done = ops.zeros(1 << 20), threading.Event()
        f = fusers.jit(lambda x: x[1:].add_(ops.exp(x[1:] * 0)))

        def count():
            while not done.is_set():
                f(x)

        def check():
            values = x.to_numpy()[1:]
            assert values.min() == values.max()

        thread = threading.Thread(target=count, daemon=True)
        thread.start()
        for _ in range(15):
            in_child(check)
            check()
        done.set()
        thread.join()
        assert f.hits

    sandbox.run(scenario, KEYFUSE_NUM_THREADS=2, KEYFUSE_COMPILE="never")


def test_a_users_kernel_may_wait_for_a_thread_that_computes(sandbox):
    def scenario():
        def kernel(x):
            return x + together(lambda _: (ops.ones(9000) * 2).sum(), 1)[0]

        def step(x):
            x[1:] += 1
            x += waiting(x)

        lib = dispatch.Library("demo")
        waiting = lib.define("waiting(Tensor x) -> Tensor")
        lib.impl(waiting, dispatch.DispatchKey.CPU, kernel)
        f, x = fusers.jit(step), ops.zeros(2)
        f(x), f(x)
        assert (x.tolist(), f.hits) == ([54_000, 54_006], 1)

    sandbox.run(scenario)
