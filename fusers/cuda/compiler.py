"""Builds a kernel's source into a cubin with NVRTC, which needs no driver and no toolkit.

CuPy's own compiler is not used, because it flushes denormal numbers to zero.
"""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from fusers import settings
from fusers.common import handle
from fusers.common.store import KernelCache

# No contraction and no approximations: real arithmetic has the bits that it has on the CPU.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
HEADERS = Path(__file__).parent
_CACHING_VERSION = (12, 9)


@functools.cache
def _headers() -> dict[bytes, bytes]:
    return {path.name.encode(): path.read_bytes() for path in sorted(HEADERS.glob("*.cuh"))}


@functools.cache
def _nvrtc() -> tuple[Any, tuple[int, ...]]:
    try:
        from cuda.bindings import nvrtc

        return nvrtc, tuple(nvrtc.nvrtcVersion()[1:])
    except (ImportError, RuntimeError, OSError) as error:
        raise RuntimeError(
            "device 'cuda' needs the NVRTC compiler, which could not be loaded; install "
            "keyfuse[cuda12] or keyfuse[cuda13], which bring it"
        ) from error


def _fetched(program: Any, measure: Any, fetch: Any) -> bytes:
    contents = bytearray(measure(program)[1])
    fetch(program, contents)
    return bytes(contents)


def build(source: str, target: str, *options: str) -> tuple[bytes, str]:
    """The code for a `target` such as "sm_90", or PTX for "compute_90"; and the compiler's log."""
    (nvrtc, version), headers = _nvrtc(), _headers()
    status, program = nvrtc.nvrtcCreateProgram(
        source.encode(), b"fused.cu", len(headers), list(headers.values()), list(headers)
    )
    if status:
        raise RuntimeError(f"NVRTC could not start: {status.name}")
    try:
        # NVRTC's own cache would double ours, and a hit in it has no log.
        options += ("--no-cache",) * (version >= _CACHING_VERSION)
        flags = [flag.encode() for flag in (f"--gpu-architecture={target}", *OPTIONS, *options)]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = _fetched(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        text = log.rstrip(b"\0").decode(errors="replace")
        if status:
            raise RuntimeError(
                f"NVRTC could not build a kernel for {target}: {status.name}\n{text}"
            )
        if target.startswith("sm_"):
            return _fetched(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), text
        return _fetched(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX), text
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def target_for(capability: int) -> str:
    """A GPU that is newer than NVRTC gets PTX, which its driver finishes."""
    known = _nvrtc()[0].nvrtcGetSupportedArchs()[1]
    older = [each for each in known if each <= capability]
    if not older:
        raise RuntimeError(
            f"this GPU (sm_{capability}) is too old for the installed NVRTC, which starts at "
            f"sm_{min(known)}; keyfuse[cuda12] supports older GPUs than keyfuse[cuda13]"
        )
    return f"sm_{capability}" if capability in known else f"compute_{max(older)}"


def cached_build(source: str, target: str) -> bytes:
    cache, key = KernelCache("cubin"), repr((_nvrtc()[1], target, OPTIONS, _headers(), source))
    code = cache.load(key)
    if code is None:
        if settings.current.debug >= 3:
            settings.log(f"compiling for {target}:\n{source}")
        code = build(source, target)[0]
        handle.count_compile()
        cache.store(key, code)
    return code
