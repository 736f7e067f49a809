import subprocess
import sys
import textwrap

import pytest
import threadpoolctl

import fusers
from tests.support.manual import ROOT


def run(source):
    command = [sys.executable, "-W", "error", "-c", textwrap.dedent(source)]
    return subprocess.check_output(command, cwd=ROOT, text=True).split()


@pytest.mark.parametrize(
    "imports",
    [
        "import threadpoolctl, ops",
        "import ops, threadpoolctl",
        "import ops, importlib.util; importlib.util.find_spec('threadpoolctl')",
    ],
)
def test_a_limit_keeps_loops_off_other_threads(imports):
    printed = run(f"""
        {imports}
        import fusers, psutil, threadpoolctl

        def threads_started_by_a_loop():
            before = psutil.Process().num_threads()
            fusers.evaluate(ops.sin(ops.ones(1 << 22)) + 1)
            return psutil.Process().num_threads() - before

        fusers.settings.current.compile = "never"
        fusers.set_num_threads(3)
        with threadpoolctl.threadpool_limits(1):
            print(threads_started_by_a_loop())
        print(threads_started_by_a_loop())
    """)
    assert printed == ["0", "2"]


def test_importing_ops_leaves_threadpoolctl_alone():
    printed = run("""
        import sys, ops
        print("threadpoolctl" in sys.modules)
        import threadpoolctl
        print(type(threadpoolctl.__loader__).__name__)
    """)
    assert printed == ["False", "SourceFileLoader"]


def test_the_pool_is_listed_once_and_can_be_limited_alone():
    before = fusers.get_num_threads()
    pools = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "keyfuse"]
    assert [pool["num_threads"] for pool in pools] == [before]
    with threadpoolctl.threadpool_limits(1, user_api="blas"):
        assert fusers.get_num_threads() == before
    with threadpoolctl.threadpool_limits(10_000, user_api="keyfuse"):
        assert fusers.get_num_threads() == fusers.settings.MAX_THREADS
    assert fusers.get_num_threads() == before
