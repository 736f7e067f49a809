"""`make test-cuda` runs these tests on the emulator, and `make test-gpu` on a real GPU.

They need CuPy, which `make test` must not have, so only those commands collect them.
"""

import os
import sys

import pytest

TARGET = os.environ.get("KEYFUSE_TEST_CUDA")
collect_ignore_glob = [] if TARGET else ["*"]


@pytest.fixture(scope="session", autouse=True)
def cupy():
    """The module that keyfuse takes for CuPy."""
    import fusers
    from dispatch.reads import reading
    from fusers.cuda import compiler

    if TARGET == "gpu":
        import cupy

        yield cupy
        return
    from tests.cuda.emulator import stand_in

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", stand_in)
        patch.setattr(compiler, "cached_build", lambda source, target: source.encode())
        # CuPy frees memory in compiled code. The stand-in's `__del__` would pass for the user's.
        patch.setattr(reading, "_MACHINERY", (*reading._MACHINERY, "tests.cuda.emulator"))
        yield stand_in
        fusers.evaluate()
    stand_in.machine.close()


@pytest.fixture
def machine(cupy):
    if TARGET == "gpu":
        pytest.skip("needs the emulator")
    return cupy.machine


@pytest.fixture
def kernels(monkeypatch):
    """The source of each kernel that is launched from now on, with no plan left from before."""
    import fusers
    from fusers.common.deferring.specialisations import forget_plans
    from fusers.cuda import eager, gpu

    def forget():
        fusers.evaluate()
        forget_plans()
        eager._prepared.cache_clear()

    def arranger(self, chosen, *rest):
        arrange = original(self, chosen, *rest)
        return lambda addresses: sources.extend(k.source for k in chosen) or arrange(addresses)

    forget()
    sources, original = [], gpu.Gpu.arranger
    monkeypatch.setattr(gpu.Gpu, "arranger", arranger)
    yield sources
    forget()
