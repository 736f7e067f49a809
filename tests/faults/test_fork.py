"""A forked child computes correctly, whatever the parent's threads were doing."""

import multiprocessing
import os
import sys
import threading
import traceback
import warnings
from pathlib import Path

import numpy
import pytest

import fusers
import ops
from tests.support.sandbox import wait_until
from tests.support.workloads import compute, make_hot, polynomial, print_tier

# From 3.12, Python warns of any fork in a process that has threads.
warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)


def in_child(function):
    pid = os.fork()
    if pid == 0:
        try:
            function()
            sys.stdout.flush()
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0


def test_child_starts_threads_of_its_own_and_keeps_pending_work(sandbox):
    def scenario():
        compute(size=1 << 20)
        x = ops.zeros(1 << 20)
        pending = x + 2
        x[1:] = pending[1:] * 3

        def check():
            compute(size=1 << 20)
            assert (x.sum(), pending.sum()) == (6 * (x.size - 1), 2 * x.size)
            assert len(os.listdir("/proc/self/task")) == 3

        in_child(lambda: (check(), in_child(check)))
        check()

    sandbox.run(scenario, KEYFUSE_NUM_THREADS=3, KEYFUSE_COMPILE="never")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing_pool_takes_and_returns_tensors(sandbox, method):
    def scenario(method):
        make_hot()
        data = [numpy.linspace(0, k, 1 << 18) for k in range(4)]
        with multiprocessing.get_context(method).Pool(2) as pool:
            results = pool.map(polynomial, [ops.array(each) * 2 for each in data])
        for result, each in zip(results, data, strict=True):
            assert numpy.array_equal(numpy.asarray(result), polynomial(each * 2))

    sandbox.run(scenario, method)


def test_fork_while_another_thread_overwrites_a_tensor_sees_whole_writes(sandbox):
    def scenario():
        x, done = ops.zeros(1 << 20), threading.Event()

        def count():
            for _ in range(100_000):
                x[1:] += 1
                if done.is_set():
                    return

        def check():
            values = numpy.asarray(x)[1:]
            assert values.min() == values.max()
            compute(size=1 << 18)

        thread = threading.Thread(target=count, daemon=True)
        thread.start()
        for _ in range(15):
            in_child(check)
        done.set()
        thread.join()

    sandbox.run(scenario, KEYFUSE_NUM_THREADS=2, KEYFUSE_COMPILE="never")


def test_fork_during_a_compile_lets_both_sides_compile(sandbox):
    def scenario():
        def finish():
            fusers.wait_for_compiles()
            print_tier()
            sys.stdout.flush()

        make_hot()
        wait_until(Path("first").exists)
        in_child(finish)
        Path("go").touch()
        finish()

    hold = "for _ in $(seq 2400); do [ -e go ] && break; sleep 0.05; done"
    sandbox.compiler(f"if mkdir first 2>/dev/null; then {hold}; fi")
    assert sandbox.run(scenario).splitlines() == ["1 tier 2"] * 2
    sandbox.assert_nothing_is_left()


def test_background_thread_imports_nothing(sandbox):
    """A module that was half imported at a fork would stay locked in the child."""

    def scenario():
        main, seen = threading.get_ident(), set()
        sys.addaudithook(lambda event, _: threading.get_ident() != main and seen.add(event))
        make_hot()
        wait_until(lambda: "os.rename" in seen)
        assert "import" not in seen

    sandbox.run(scenario)
