"""`python -m fusers`: what keyfuse will use on this machine. It can also clear the kernel cache."""

from __future__ import annotations

import argparse
import platform
import shlex
import sys
import time
from importlib import import_module

import numpy

from fusers import settings
from fusers.common.store import KernelCache
from fusers.cores import core_limits
from fusers.cpu.compiling import codegen
from fusers.cpu.compiling.builder import Builder, compiler_command
from fusers.cpu.compiling.fingerprint import processor
from fusers.cpu.compiling.loader import load_library
from fusers.cpu.inner import VECTORS

_VECTOR_FEATURES = ("sse4", "avx", "fma", "f16c", "asimd", "sve")


def _compiler() -> str:
    """Finding a compiler proves little, so this builds and loads a library."""
    start = time.monotonic()
    try:
        builder = Builder()
        try:
            load_library(builder.build(codegen.module_source("")), builder.scratch)
        finally:
            builder.close()
    except OSError as error:
        return f"unusable, so loops stay on the prebuilt tier: {error}"
    return f"{shlex.join(compiler_command())} works (a trial took {time.monotonic() - start:.1f} s)"


def _features() -> str:
    words = b" ".join(processor()).decode(errors="replace").split()
    return " ".join([platform.machine(), *[w for w in words if w.startswith(_VECTOR_FEATURES)]])


def _threads() -> str:
    limits = ", ".join(f"{source} {count}" for source, count in core_limits().items())
    return f"{settings.current.threads} ({limits})"


def _cupy() -> str:
    try:
        cupy = import_module("cupy")
        devices = cupy.cuda.runtime.getDeviceCount() if cupy.cuda.is_available() else 0
    except ModuleNotFoundError:
        return "not installed"
    except Exception as error:
        return f"unusable: {error}"
    return f"{cupy.__version__}, {devices} CUDA device(s)"


def _usage(cache: KernelCache) -> str:
    sizes = [status.st_size for _, status in cache.entries()]
    return f"{len(sizes)} entries, {sum(sizes) / 2**20:.1f} MB"


def _clear(cache: KernelCache) -> None:
    before = _usage(cache)
    cache.shrink(0)
    if cache.entries():
        sys.exit(f"could not remove {_usage(cache)} from {cache.folder}")
    print(f"removed {before} from {cache.folder}")


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m fusers", description="Report what keyfuse will use on this machine."
    )
    parser.add_argument("--clear-cache", action="store_true", help="remove every compiled loop")
    cache = KernelCache()
    if parser.parse_args().clear_cache:
        return _clear(cache)
    usage = f"{cache.folder}, {_usage(cache)} of {settings.current.cache_bytes >> 20} MB"
    report = {
        "Python": f"{platform.python_version()} with NumPy {numpy.__version__}",
        "compile mode": settings.current.compile,
        "compiler": _compiler(),
        "CPU features": _features(),
        "first tier": VECTORS,
        "threads": _threads(),
        "CuPy": _cupy(),
        "cache": f"refused: {cause}" if (cause := cache.refusal()) else usage,
    }
    for name, text in report.items():
        print(f"{name + ':':14}{text}")


if __name__ == "__main__":
    main()
