"""Finalizers and signal handlers may read and write any tensor, at any moment."""

import contextlib
import gc
import itertools
import logging
import os
import random
import signal
import sys
import threading
import time
import weakref

import numpy
import pytest

import dispatch
import functionalize
import fusers
import ops
from fusers.common.deferring.specialisations import forget_plans
from tests.support.workloads import compute

# Whole numbers are only ever added, so the order of the statements does not matter.
ADDITIONS = [
    "a += b",
    "a[1:-1, 2:] += b[2:, :-2] * 2 + b[1:-1, 1:-1]",
    "a[3] += b[4] * 3",
    "a[2:9, 0] += (b * b).sum(axis=1)[:7]",
    "row += 1",
    "a.T[::2] -= (b - b.max(axis=0))[::2]",
    "xp.add.at(a, ([1, 1, 3], [0, 0, 2]), 5)",
    "other[1:] += b[:-1]",
    "xp.add(other, xp.concatenate([b[5:] + 1, b[:5]]), out=other)",
]
READS = ["a.tolist()", "row.sum().item()", "(a[1:] * other[1:]).max().item()", "row[0].item()"]


def arrays(xp, side):
    b = xp.array(numpy.arange(side * side).reshape(side, side) % 7)
    a, other = b * 3 + 1, b.T * 2
    return {"xp": xp, "a": a, "b": b, "other": other, "row": a[3]}


@contextlib.contextmanager
def as_functions_are_called(handler, rng):
    sys.setprofile(lambda frame, event, _: event == "call" and rng.random() < 0.03 and handler())
    yield
    sys.setprofile(None)


@contextlib.contextmanager
def as_garbage_is_collected(handler, rng):
    def callback(phase, _):
        # Python 3.11 takes lists and tuples from free lists without looking for garbage.
        hoard[:] = [([], (each,), (each, each)) for each in range(90)]
        if rng.random() < 0.05:
            handler()

    hoard, thresholds = [], gc.get_threshold()
    gc.callbacks.append(callback)
    gc.set_threshold(1, 1 << 30, 1 << 30)
    yield
    gc.set_threshold(*thresholds)
    gc.callbacks.remove(callback)


@contextlib.contextmanager
def as_a_timer_fires(handler, rng):
    def fire(*_):
        handler()
        if is_on:
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 5e-4))

    is_on = True
    signal.signal(signal.SIGALRM, fire)
    signal.setitimer(signal.ITIMER_REAL, 1e-5)
    yield
    is_on = False
    signal.setitimer(signal.ITIMER_REAL, 0)


def check_additions(moments, side, seed):
    def handler():
        if len(done) < 60:
            statement = rng.choice(ADDITIONS + READS)
            done.append(statement)
            exec(compiled[statement], {}, live)

    rng, done = random.Random(seed), []
    compiled = {each: compile(each, "statement", "exec") for each in ADDITIONS + READS}
    live, wanted = arrays(ops, side), arrays(numpy, side)
    program = rng.choices(ADDITIONS + READS[1:], k=8)
    if seed % 4 == 0:
        forget_plans()
    with moments(handler, rng):
        for statement in program:
            exec(compiled[statement], {}, live)
        fusers.evaluate()
    for statement in program + done:
        exec(compiled[statement], {}, wanted)
    for name in ("row", "a", "b", "other"):
        assert live[name].tolist() == wanted[name].tolist(), (name, side, seed)
    return len(done)


@pytest.mark.parametrize(
    "moments", ["as_functions_are_called", "as_garbage_is_collected", "as_a_timer_fires"]
)
def test_no_write_is_lost_when_handlers_write_the_same_elements(sandbox, moments):
    def scenario(moments):
        cases = itertools.product((10, 40, 200), range(8))
        assert sum(check_additions(globals()[moments], *case) for case in cases) > 20

    sandbox.run(scenario, moments, KEYFUSE_COMPILE="never")


def test_weakref_callback_may_write_while_pending_work_is_freed(sandbox):
    def scenario():
        totals, x = ops.zeros((4, 1000)), ops.zeros(5000)
        for _ in range(50):
            view = x[1:]
            weakref.finalize(view, lambda: totals[0].add_(1))
            view += x[:-1] * 0 + 1
            del view
        assert (totals.sum().item(), x.sum().item()) == (50 * 1000, 50 * 4999)

    sandbox.run(scenario, KEYFUSE_COMPILE="never")


def test_handler_that_writes_whenever_python_code_runs_does_not_stall_the_program(sandbox):
    def scenario():
        def count(frame, event, _):
            if event == "call" and frame.f_code.co_name in ("make_plan", "note_run", "<lambda>"):
                calls.append(event)
                totals[1:] += 1

        calls, totals, x = [], ops.zeros(1000), ops.zeros((100, 100))
        sys.setprofile(count)
        for step in range(5):
            x[1:, step:] += 1
        total = x.sum().item()
        sys.setprofile(None)
        assert total == 99 * 490 and totals.tolist() == [0] + [len(calls)] * 999 and calls

    sandbox.run(scenario, KEYFUSE_COMPILE="never", KEYFUSE_CHECK=1)


def test_timer_that_is_quicker_than_planning_does_not_recurse_without_end(sandbox):
    def scenario():
        def look(*_):
            if len(seen) < 5:
                seen.append(y[0].item())

        y, seen = ops.zeros(2000), []
        for step in range(300):
            y = y + step
        signal.signal(signal.SIGALRM, look)
        signal.setitimer(signal.ITIMER_REAL, 5e-4, 5e-4)
        while len(seen) < 5:
            time.sleep(0.01)
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert set(seen) == {sum(range(300))} and fusers.stats().plans <= 3

    sandbox.run(scenario, KEYFUSE_COMPILE="never")


def test_handler_that_needs_a_compile_during_one_gets_its_own_loop(sandbox):
    def scenario():
        signal.signal(signal.SIGUSR1, lambda *_: (compute(3), open("handled", "w").close()))
        with open("user", "w") as file:
            file.write(str(os.getpid()))
        compute(2)
        assert os.path.exists("handled") and fusers.stats().compiled_launches

    wait = "for _ in $(seq 2400); do [ -e handled ] && break; sleep 0.05; done"
    sandbox.compiler(f"if mv user told 2>/dev/null; then kill -USR1 $(cat told); {wait}; fi")
    sandbox.run(scenario, KEYFUSE_COMPILE="wait")


def test_finalizer_may_wait_for_a_thread_that_is_reading_a_tensor(sandbox):
    def scenario():
        class Noisy:
            def __del__(self):
                thread.start()
                assert is_logging.wait(60)
                log.warning("finalized")

        class Total:
            def __str__(self):
                is_logging.set()
                return str(pending.sum().item())

        def collect(frame, event, _):
            if frame.f_code.co_name == "make_plan":
                sys.setprofile(None)
                garbage = Noisy()
                garbage.cycle = garbage
                del garbage
                gc.collect()

        log, is_logging, pending = logging.getLogger(), threading.Event(), ops.ones(5000) * 2
        log.addHandler(logging.StreamHandler(sys.stdout))
        thread = threading.Thread(target=log.warning, args=("%s", Total()))
        sys.setprofile(collect)
        compute()
        thread.join()

    assert sandbox.run(scenario, KEYFUSE_COMPILE="never").split() == ["10000.0", "finalized"]


@pytest.mark.parametrize("size", [8, 30_000])
@pytest.mark.parametrize("never_fails", [False, True])
@pytest.mark.parametrize("mode", [functionalize.enabled, functionalize.disabled])
def test_a_write_in_the_middle_of_a_users_mutating_kernel_counts(size, never_fails, mode):
    x, y, interruptions = ops.zeros(size), ops.zeros(size), [0, 1]

    def kernel(first, second):
        first += 1
        if interruptions:
            (x, y)[interruptions.pop()][0] += 10
        second += 1

    with dispatch.Library("interrupted") as lib, mode():
        op = lib.define("bump_(Tensor(a!) x, Tensor(b!) y) -> ()", never_fails=never_fails)
        lib.impl(op, dispatch.DispatchKey.CPU, kernel)
        op(x, y)
        op(x, y)
    assert x[:2].tolist() == y[:2].tolist() == [12, 2]
