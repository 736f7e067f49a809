"""Builds the Cython extensions. Metadata and tool settings are in pyproject.toml."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

if sys.platform == "win32":
    sys.exit(
        "keyfuse does not build on Windows: it needs POSIX threads, signals and processes. Install "
        "it inside WSL. It is tested on Linux; it is written for macOS too, but has not run there."
    )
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
TUNING = "-mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign"
# Indices are checked everywhere but in the hot loops that say otherwise.
DIRECTIVES = {"language_level": 3, "auto_pickle": False, "cdivision": True}


def compiler_takes(option: str) -> bool:
    """A compiler's name does not tell: Apple's `gcc` is clang, and `cc` may be anything."""
    compiler = shlex.split(os.getenv("CC") or sysconfig.get_config_var("CC"))
    if not shutil.which(compiler[0]):
        return False
    trial = [*compiler, "-Werror", option, "-fsyntax-only", "-x", "c", os.devnull]
    return not subprocess.run(trial, capture_output=True).returncode


def extension(source: Path, tuning: list[str]) -> Extension:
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
        extra_compile_args=[*speed, *EXACT, *tuning],
    )


def main() -> None:
    sources = [source for package in PACKAGES for source in sorted(Path(package).rglob("*.pyx"))]
    # For the Makefile, which builds in place: each editable install would compile everything again.
    if os.getenv("KEYFUSE_BUILT_IN_PLACE"):
        sources = []
    tuning = [TUNING] if compiler_takes(TUNING) else []
    setup(
        ext_modules=cythonize(
            [extension(source, tuning) for source in sources],
            build_dir="build/cython",
            compiler_directives=DIRECTIVES,
            nthreads=os.cpu_count(),
        ),
        options={"build_ext": {"parallel": os.cpu_count()}},
    )


# Cython's worker processes may import this file.
if __name__ == "__main__":
    main()
