"""Exit stops daemon threads where they stand. Finalizers that run after that get right values."""

import sys
import threading
import time
from pathlib import Path
from types import ModuleType

import pytest

import fusers
import ops
from tests.support.sandbox import wait_until
from tests.support.workloads import make_hot


def at_the_very_end(function):
    """The globals of a module that nothing else holds go after the daemon threads have."""
    module = sys.modules["metrics"] = ModuleType("metrics")
    module.report = type("Report", (), {"__del__": staticmethod(function)})()


def in_daemon(step):
    """Returns once `step` has been round, as far as its call of `begun`, and then some."""

    def loop():
        while True:
            step(begun.set)

    begun = threading.Event()
    threading.Thread(target=loop, daemon=True).start()
    begun.wait()
    time.sleep(0.05)


def test_write_that_a_daemon_thread_was_making_happens_once(sandbox):
    def scenario():
        def step(begun):
            counts[1:] += ops.sin(counts[1:]) * 0 + 1
            steps[0] += 1
            begun()
            fusers.evaluate()

        counts, steps = ops.zeros(1 << 22), [0]
        at_the_very_end(lambda: print(counts[-1].item() - steps[0], counts[1].item() - steps[0]))
        in_daemon(step)

    assert sandbox.run(scenario, KEYFUSE_COMPILE="never") in ("0.0 0.0", "1.0 1.0")


def test_exit_does_not_wait_for_a_daemon_threads_long_loop(sandbox):
    def scenario():
        def step(begun):
            begun()
            ops.sin(x[:, None] * x).sum().item()

        x = ops.ones(1 << 19)
        at_the_very_end(lambda: print((x * 2).sum().item()))
        in_daemon(step)

    assert sandbox.run(scenario, KEYFUSE_COMPILE="never") == "1048576.0"


@pytest.mark.parametrize("mode", ["background", "wait"])
def test_finalizer_at_exit_does_not_wait_for_a_thread_that_was_compiling(sandbox, mode):
    def scenario():
        def report(wait=fusers.wait_for_compiles):
            print((x * x - 3).sum().item())
            wait()

        x = ops.ones(4000)
        at_the_very_end(report)
        threading.Thread(target=make_hot, daemon=True).start()
        wait_until(Path("pids").exists)

    sandbox.compiler("exec sleep 300")
    assert sandbox.run(scenario, KEYFUSE_COMPILE=mode) == "-8000.0"
