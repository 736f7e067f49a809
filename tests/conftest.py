import gc
import os
import shutil
import signal
import tempfile

import pytest

# The suite must neither read nor fill the user's own kernel cache.
CACHE = os.environ["KEYFUSE_CACHE_DIR"] = tempfile.mkdtemp(prefix="keyfuse-tests-")
os.environ["KEYFUSE_CHECK"] = "1"
# A shell starts a background job with Ctrl-C ignored, and tests of interrupts would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
# With a worker on every core, BLAS's threads would spin while they wait for each other.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# A full collection walks all of pytest's records of the tests, so make those rare.
gc.set_threshold(*gc.get_threshold()[:2], 1000)


def pytest_unconfigure():
    shutil.rmtree(CACHE, ignore_errors=True)


@pytest.fixture
def compile_mode(monkeypatch):
    """Call it with "wait", "never" or "background" to choose the tier for the rest of a test."""
    import fusers
    from fusers.common.deferring.specialisations import forget_plans
    from fusers.cpu.routine import routine_for

    def choose(mode):
        fusers.evaluate()
        monkeypatch.setattr(fusers.settings.current, "compile", mode)
        forget_plans()
        routine_for.cache_clear()

    yield choose
    forget_plans()
    routine_for.cache_clear()


@pytest.fixture(autouse=True)
def at_once():
    """Most tests meet fusion with a thousand elements, so only tiny work runs at the call. Call
    this to have the rest of a test run as users' programs do."""
    from fusers.common.deferring.thresholds import Thresholds, current

    current.at_once = 0
    return lambda: setattr(current, "at_once", Thresholds().at_once)
