"""Builds the Cython extensions. Metadata and tool settings are in pyproject.toml."""

import os
import platform
import sys
import sysconfig
from pathlib import Path

if sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(
        f"keyfuse does not support free-threaded Python ({sys.executable}), even with the GIL "
        "turned on: it needs exact reference counts to tell when memory may be overwritten. "
        "Use a standard build of Python 3.11 or later."
    )

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

PACKAGES = ("dispatch", "functionalize", "fusers", "ops")

LOOP_MODULES = ("fusers/cpu/inner.pyx", "fusers/cpu/program.pyx")
# No -march: the loops that gain from vector instructions choose them at run time.
EXACT = ["-g0", "-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
# GCC otherwise clears each small object with `rep stos`, which slows every call.
IS_X86_GCC = platform.machine() == "x86_64" and "gcc" in os.getenv(
    "CC", sysconfig.get_config_var("CC") or ""
)
TUNING = ["-mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign"] if IS_X86_GCC else []
# Indices are checked everywhere but in the hot loops that say otherwise.
DIRECTIVES = {"language_level": 3, "auto_pickle": False, "cdivision": True}


def extension(source: Path) -> Extension:
    headers = [str(header) for header in source.parent.glob("*.h")]
    # Elsewhere GCC would pack pointers into vectors through memory, which stalls on earlier stores.
    speed = ["-O3"] if source.as_posix() in LOOP_MODULES else ["-O2", "-fno-tree-vectorize"]
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        depends=[*headers, "setup.py"],
        include_dirs=[numpy.get_include(), str(source.parent)],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
            ("CYTHON_CLINE_IN_TRACEBACK", "0"),
        ],
        extra_compile_args=[*speed, *EXACT, *TUNING],
    )


sources = [source for package in PACKAGES for source in sorted(Path(package).rglob("*.pyx"))]
# For the Makefile, which builds in place: each editable install would compile everything again.
if os.getenv("KEYFUSE_BUILT_IN_PLACE"):
    sources = []
setup(
    ext_modules=cythonize(
        [extension(source) for source in sources],
        build_dir="build/cython",
        compiler_directives=DIRECTIVES,
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
