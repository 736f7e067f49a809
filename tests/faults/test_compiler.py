"""A compiler that is missing, fails, hangs or is killed costs one warning and nothing else."""

import os
import signal
import time
import warnings
from pathlib import Path

import numpy
import pytest

import fusers
import ops
from tests.support.sandbox import is_running, wait_until
from tests.support.workloads import compute, make_hot, print_tier

HANG = "trap '' TERM; exec sleep 300"


def several_loops():
    for degree in (2, 3):
        make_hot(degree)
        fusers.wait_for_compiles()
    print_tier()


@pytest.mark.parametrize("mode", ["background", "wait"])
def test_with_no_compiler_everything_runs_on_the_first_tier_after_one_warning(sandbox, mode):
    options = {"CC": "", "PATH": sandbox.temporary, "PYTHONWARNINGS": "always"}
    printed = sandbox.run(several_loops, warning="was not found", KEYFUSE_COMPILE=mode, **options)
    assert printed == "0 tier 1"


def test_no_compiler_is_looked_for_when_compiling_is_off(sandbox):
    assert sandbox.run(several_loops, CC="/missing/cc", KEYFUSE_COMPILE="never") == "0 tier 1"


@pytest.mark.parametrize(
    ("shell", "cause"),
    [
        ("printf 'out of \\377 cheese' >&2; exit 3", "cheese"),
        ("kill -KILL $$", "killed by signal 9"),
        ("kill -KILL $PPID; exec sleep 300", "build process ended with status -9"),
        ('echo junk > "$cd_back/loops.so"; exit', "too short"),
        (': > "$cd_back/loops.c"', "does not export"),
    ],
    ids=["fails", "killed", "worker killed", "writes junk", "builds something else"],
)
def test_broken_compiler_is_reported_once_with_its_cause(sandbox, shell, cause):
    sandbox.compiler(shell)
    assert sandbox.run(several_loops, warning=cause, PYTHONWARNINGS="always").endswith("tier 1")
    sandbox.assert_nothing_is_left()
    assert not list(sandbox.cache.glob("*"))


def test_hanging_compiler_is_stopped_at_the_time_limit(sandbox):
    def scenario():
        make_hot()
        fusers.wait_for_compiles()
        # Now the worker is warm, so the short limit is spent in the compiler.
        fusers.settings.current.compile_timeout = 2
        Path("hang").touch()
        make_hot(3)
        fusers.wait_for_compiles()
        print_tier(3)

    sandbox.compiler(f"if [ -e hang ]; then {HANG}; fi")
    assert sandbox.run(scenario, warning="did not finish in 2 s") == "1 tier 1"
    sandbox.assert_nothing_is_left()


@pytest.mark.parametrize(("mode", "niceness"), [("background", 10), ("wait", 0)])
def test_compiler_gives_way_to_other_work_unless_it_is_waited_for(sandbox, mode, niceness):
    def scenario():
        make_hot()
        wait_until(lambda: os.path.exists("niceness") and os.path.getsize("niceness"))

    sandbox.compiler("nice > niceness")
    sandbox.run(scenario, KEYFUSE_COMPILE=mode)
    assert int((sandbox.folder / "niceness").read_text()) == min(os.nice(0) + niceness, 19)


def test_warning_made_an_error_is_shown_and_loses_no_work(sandbox):
    def scenario():
        warnings.simplefilter("error")
        x = ops.zeros(5000)
        for _ in range(3):
            x[1:] = x[1:] * 2 + 1
        assert numpy.asarray(x).tolist() == [0] + [7] * 4999

    sandbox.run(scenario, warning="'/missing/cc'", CC="/missing/cc", KEYFUSE_COMPILE="wait")


def test_worker_that_dies_between_builds_is_replaced(sandbox):
    def scenario():
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        compute()
        worker = int(Path("pids").read_text().split()[1])
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: not is_running(worker))
        print_tier(3)

    sandbox.compiler("")
    assert sandbox.run(scenario, KEYFUSE_COMPILE="wait") == "2 tier 2"
    sandbox.assert_nothing_is_left()


@pytest.mark.parametrize(("how", "status"), [("return", 0), ("_exit", 0), ("kill", -9)])
def test_exit_during_a_compile_leaves_no_process_or_file(sandbox, how, status):
    def scenario(how):
        make_hot()
        wait_until(lambda: os.path.exists("pids") and os.path.getsize("pids"))
        assert os.listdir("tmp")
        if how == "_exit":
            os._exit(0)
        if how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)

    # An exit that waited for this compiler would outlast the sandbox's patience.
    sandbox.compiler(HANG)
    child = sandbox.start(scenario, how, KEYFUSE_COMPILE_TIMEOUT=300)
    assert sandbox.finish(child, status).stderr == ""
    sandbox.assert_nothing_is_left()


def test_no_compiler_starts_for_a_program_that_has_not_lasted_unless_it_waits(sandbox):
    def scenario():
        make_hot(patience=1000)
        time.sleep(0.3)
        assert not os.listdir("tmp")
        print_tier()
        fusers.wait_for_compiles()
        print_tier()

    assert sandbox.run(scenario).splitlines() == ["0 tier 1", "1 tier 2"]


def test_a_script_that_keeps_ending_too_soon_finds_its_loop_compiled_later(sandbox):
    def scenario(waits):
        make_hot()
        if waits:
            wait_until(lambda: os.path.exists("pids"))
        else:
            print_tier()

    sandbox.compiler("while [ ! -e go ]; do sleep 0.05; done")
    sandbox.run(scenario, True)
    sandbox.assert_nothing_is_left()
    # Its output ends with it, although the compile goes on.
    sandbox.run(scenario, True)
    (sandbox.folder / "go").touch()
    wait_until(lambda: any(b"\0" * 99 in path.read_bytes() for path in sandbox.cache.glob("*.so")))
    wait_until(lambda: not list(sandbox.temporary.iterdir()))
    assert sandbox.run(scenario, False).endswith("tier 2")
    sandbox.assert_nothing_is_left()


def test_a_short_script_takes_up_the_loop_that_its_last_run_left_compiling(sandbox):
    def scenario(waits):
        make_hot(patience=1000)
        if waits:
            wait_until(lambda: compute() or fusers.stats().compiled_launches)
        print_tier()

    assert [sandbox.run(scenario, False) for _ in range(2)] == ["0 tier 1"] * 2
    assert sandbox.run(scenario, True) == "0 tier 2"
    wait_until(lambda: not list(sandbox.temporary.iterdir()))


@pytest.mark.parametrize("delay", [0, 0.02, 0.2])
def test_exit_as_a_compile_starts_is_silent(sandbox, delay):
    def scenario(delay):
        make_hot()
        time.sleep(delay)

    sandbox.run(scenario, delay)
    assert not list(sandbox.temporary.iterdir())


def test_ctrl_c_while_waiting_for_the_compiler_leaves_compiling_on(sandbox):
    def scenario():
        Path("user").write_text(str(os.getpid()))
        x = ops.arange(5000.0)
        x[1:] = x[1:] * 2 + 1
        try:
            numpy.asarray(x)
        except KeyboardInterrupt:
            print("interrupted")
        assert numpy.asarray(x).tolist() == [0, *range(3, 10_000, 2)]
        print(fusers.stats().compiled_launches > 0)

    sandbox.compiler(f"if mv user told 2>/dev/null; then kill -INT $(cat told); {HANG}; fi")
    assert sandbox.run(scenario, KEYFUSE_COMPILE="wait").split() == ["interrupted", "True"]
    sandbox.assert_nothing_is_left()
