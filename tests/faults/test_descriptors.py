"""A program may close every descriptor, as a daemon does. Those that it opens next are its own."""

import contextlib
import os
import socket
import time
from pathlib import Path

import fusers
from tests.support.sandbox import wait_until
from tests.support.workloads import compute, make_hot, print_tier


@contextlib.contextmanager
def files_in_place_of_all():
    os.closerange(3, 1024)
    pairs = [socket.socketpair() for _ in range(3)]
    logs = [os.open(f"log{k}", os.O_RDWR | os.O_CREAT | os.O_TRUNC) for k in range(3)]
    ends = [end for pair in pairs for end in pair]
    for end in ends:
        end.send(b"mine")
    yield
    assert all(os.get_blocking(end.fileno()) for end in ends)
    assert [end.recv(99, socket.MSG_DONTWAIT) for end in ends] == [b"mine"] * len(ends)
    assert [os.fstat(log).st_size for log in logs] == [0] * len(logs)
    for end in ends:
        end.close()


def test_descriptors_may_be_closed_between_compiles(sandbox):
    def scenario():
        kept = os.dup(1)
        os.closerange(0, 2)
        compute()
        # What the program prints now must not reach the compiler.
        assert not os.path.exists("/proc/self/fd/1")
        os.dup2(kept, 0)
        os.dup2(kept, 1)
        with files_in_place_of_all():
            before = os.listdir("/proc/self/fd")
            if not (child := os.fork()):
                os._exit(os.listdir("/proc/self/fd") != before)
            assert os.waitpid(child, 0)[1] == 0
            print_tier(3)

    assert sandbox.run(scenario, KEYFUSE_COMPILE="wait", KEYFUSE_NUM_THREADS=1) == "2 tier 2"


def test_descriptors_may_be_closed_during_a_compile(sandbox):
    def scenario():
        make_hot()
        wait_until(Path("first").exists)
        with files_in_place_of_all():
            fusers.wait_for_compiles()
            print_tier()

    sandbox.compiler("if mkdir first 2>/dev/null; then exec sleep 300; fi")
    assert sandbox.run(scenario) == "1 tier 2"
    sandbox.assert_nothing_is_left()


def test_descriptors_may_be_closed_at_any_step_of_a_build(sandbox):
    def scenario():
        for degree in (2, 3, 4):
            make_hot(degree)
        for _ in range(300):
            with files_in_place_of_all():
                time.sleep(0.001)

    sandbox.run(scenario)
