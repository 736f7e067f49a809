"""After Ctrl-C or a MemoryError, each statement has happened whole or not at all."""

import contextlib
import gc
import inspect
import itertools
import os
import random
import resource
import signal
import sys
import threading
import time

import numpy
import pytest

import dispatch
import fusers
import ops
from dispatch.memory import empty_pool
from fusers.common.deferring.specialisations import forget_plans
from tests.support.workloads import compute, memory, print_tier

STATEMENTS = [
    "a += b",
    "a[1:] = a[:-1] * 2 + b[1:]",
    "a[1:-1, 1:-1] = a[2:, 1:-1] + a[:-2, 1:-1]",
    "row[...] = a[5] - a.sum(axis=0)",
    "a[[3, 1, 3]] = b[:3] * 2",
    "a[a > 3] = -1",
    "a[...] = a.T",
    "xp.add(a[::2], b[::2], out=a[::2])",
    "c[...] = xp.concatenate([a[:9] + 1, (b - b.max(axis=0))[9:]]) + (c * c).sum()",
]


def arrays(xp, side):
    a = xp.asarray(numpy.arange(side * side).reshape(side, side) % 7)
    b = a * 3 + 1
    return {"xp": xp, "a": a, "b": b, "c": b.T - a, "row": a[2], "kept": a[1:4].copy()}


def agree(got, wanted):
    return all(numpy.array_equal(numpy.asarray(got[k]), wanted[k]) for k in wanted if k != "xp")


def check_statement(statement, side, faults):
    """`faults` gives context managers, until the statement survives one."""
    code = compile(statement, "statement", "exec")
    before, after, state = arrays(numpy, side), arrays(numpy, side), dispatch.local_state()
    exec(code, {}, after)
    for failures, fault in enumerate(faults):
        live = arrays(ops, side)
        try:
            with fault:
                exec(code, {}, live)
                fusers.evaluate()
        except (KeyboardInterrupt, MemoryError):
            assert dispatch.local_state() == state
            assert agree(live, before) or agree(live, after), (statement, failures)
        else:
            assert agree(live, after), statement
            return failures
    raise AssertionError(f"{statement} never finished")


def check_backward(side, faults):
    data = numpy.arange(side * side, dtype="f8").reshape(side, side) % 5
    for failures, fault in enumerate(faults):
        x, w = ops.asarray(data, requires_grad=True), ops.asarray(data.T, requires_grad=True)
        y = x * w
        y[1:] *= 2
        loss = y.sum()
        failed = True
        with contextlib.suppress(KeyboardInterrupt, MemoryError), fault:
            loss.backward(retain_graph=True)
            fusers.evaluate(x.grad, w.grad)
            failed = False
        assert ops.is_grad_enabled() and (x.grad is None) == (w.grad is None)
        if x.grad is None:
            loss.backward()
        scale = numpy.minimum(numpy.arange(1, side + 1), 2)[:, None]
        wanted = {"x": data, "y": data * data.T * scale, "dx": data.T * scale, "dw": data * scale}
        assert agree({"x": x, "y": y, "dx": x.grad, "dw": w.grad}, wanted), failures
        if not failed:
            return failures
    raise AssertionError("backward never finished")


@contextlib.contextmanager
def ctrl_c_at(moment, cold):
    """A real SIGINT, as the `moment`th function is entered or left."""
    events = itertools.count()

    def hook(frame, event, argument):
        # Closing a generator is an event too, and there Python would swallow the exception.
        if not frame.f_code.co_flags & inspect.CO_GENERATOR and next(events) == moment:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    if cold:
        forget_plans()
    try:
        sys.setprofile(hook)
        yield
    finally:
        sys.setprofile(None)


@contextlib.contextmanager
def spare_memory(nbytes):
    empty_pool()
    unlimited = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (memory("VmSize") + nbytes, unlimited[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, unlimited)


def test_ctrl_c_at_any_moment_leaves_every_tensor_right(sandbox):
    def scenario():
        def faults(cold):
            moments = (k * k * 7 for k in range(100)) if cold else range(3000)
            return (ctrl_c_at(moment, cold) for moment in moments)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        for cold in (True, False):
            for statement in STATEMENTS:
                check_statement(statement, 200, [contextlib.nullcontext()])
                assert check_statement(statement, 200, faults(cold)) > 1
            check_backward(40, [contextlib.nullcontext()])
            assert check_backward(40, faults(cold)) > 1

    sandbox.run(scenario, KEYFUSE_COMPILE="never")


def test_signals_at_random_times_never_tear_a_write(sandbox):
    def scenario():
        x, rng = ops.zeros(1 << 17), random.Random(0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(150):
            begun = done = float(x[-1])
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 2e-3))
                for _ in range(100_000):
                    begun += 1
                    x[1:] += 1
                    done += 1
            values = numpy.asarray(x)[1:]
            assert done <= values.min() == values.max() <= begun
            del values

    sandbox.run(scenario, KEYFUSE_COMPILE="never")


@pytest.mark.parametrize(
    "program",
    [
        "pairs(x).item()",
        "(ops.sin(x[:, None] * x).sum(axis=1) * 2 + 1)[0].item()",
        "x[1:] += pairs(x); x.tolist()",
        "pairs(ops.arange(x.size * 1.0) * 2).item()",
        "in_another_thread(); (x + 1).tolist()",
    ],
)
def test_ctrl_c_stops_a_loop_that_would_take_an_hour(sandbox, program):
    def scenario(program):
        def pairs(x):
            return ops.sin(x[:, None] * x).sum()

        def in_another_thread():
            threading.Thread(target=pairs, args=[x], daemon=True).start()
            time.sleep(0.1)

        x = ops.arange(1 << 20, dtype="f8")
        fusers.evaluate(x)
        signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            exec(compile(program, "program", "exec"), globals() | locals())
        except KeyboardInterrupt:
            print("stopped")

    assert sandbox.run(scenario, program, KEYFUSE_COMPILE="never") == "stopped"


def test_loop_that_was_stopped_or_whose_input_a_handler_wrote_gives_the_right_values(sandbox):
    def scenario():
        def spoil(_, frame):
            calls.append(frame)
            x[0] = -1e9 * len(calls)
            x[-1] = -1
            if len(calls) == 1:
                raise KeyboardInterrupt

        x, calls = ops.arange(30_000.0), []
        fusers.evaluate(x)
        sums = (x[:, None] < x).sum(axis=1)
        signal.signal(signal.SIGALRM, spoil)
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        with contextlib.suppress(KeyboardInterrupt):
            fusers.evaluate(sums)
        got = sums.tolist()
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert got == list(range(30_000))[::-1] and calls

    sandbox.run(scenario, KEYFUSE_COMPILE="never")


def test_signal_handler_may_read_tensors_at_any_moment(sandbox):
    def scenario():
        def faults(live):
            def hook(frame, event, argument):
                if event == "call" and rng.random() < 0.02:
                    numpy.array(live[rng.choice(["a", "b", "c", "row"])])

            sys.setprofile(hook)

        rng = random.Random(0)
        gc.set_threshold(5)
        for statement in STATEMENTS * 6:
            forget_plans()
            live, wanted = arrays(ops, 200), arrays(numpy, 200)
            exec(statement, {}, wanted)
            faults(live)
            exec(statement, {}, live)
            fusers.evaluate()
            sys.setprofile(None)
            assert agree(live, wanted), statement

    sandbox.run(scenario, KEYFUSE_COMPILE="never")


@pytest.mark.unsanitized
def test_running_out_of_memory_leaves_every_tensor_right(sandbox):
    def scenario():
        def faults():
            return (spare_memory(megabytes << 20) for megabytes in range(2, 200, 5))

        assert sum(check_statement(each, 730, faults()) for each in STATEMENTS) >= len(STATEMENTS)
        assert check_backward(730, faults()) > 0

    sandbox.run(scenario, KEYFUSE_COMPILE="never")


@pytest.mark.unsanitized
def test_tensor_too_large_to_store_fails_only_when_it_is_read(sandbox):
    def scenario():
        a, y = ops.ones(1 << 20), ops.zeros(1000)
        with spare_memory(1 << 30):
            huge = a[:, None] * a
            for _ in range(1500):
                y = y + 1
            a[0] = 2
            a[1:] = a[1:] * 3
            assert (y[0], a[0], a[1]) == (1500, 2, 3)
            try:
                numpy.asarray(huge)
            except MemoryError as error:
                print(error)

    assert "unable to allocate" in sandbox.run(scenario, KEYFUSE_COMPILE="never")


@pytest.mark.unsanitized
def test_process_that_holds_many_gigabytes_compiles_without_forking(sandbox):
    def scenario():
        # Mapped but untouched. A fork must account for all of it, and would run this hook.
        held = [numpy.empty(1 << 30, "int8") for _ in range(48)]
        os.register_at_fork(before=lambda: print("forked"))
        print_tier()
        del held

    assert sandbox.run(scenario, KEYFUSE_COMPILE="wait") == "1 tier 2"


@pytest.mark.unsanitized
@pytest.mark.parametrize("megabytes", [3, 12, 400])
def test_under_an_address_space_limit_it_compiles_or_carries_on(sandbox, megabytes):
    def scenario(megabytes):
        with spare_memory(megabytes << 20):
            for _ in range(1000):
                compute()
            fusers.wait_for_compiles()
            print_tier()

    done = sandbox.finish(sandbox.start(scenario, megabytes))
    assert done.stdout == "1 tier 2\n" or (megabytes < 400 and done.stderr.count("Warning:") == 1)
