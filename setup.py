"""Builds the Cython extensions. Metadata and tool settings are in pyproject.toml."""

import os
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

PACKAGES = ("dispatch", "functionalize", "fusers", "ops")

# No -march: the loops that gain from vector instructions choose them at run time.
EXACT = ["-g0", "-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
DIRECTIVES = {
    "language_level": 3,
    "auto_pickle": False,
    "boundscheck": False,
    "cdivision": True,
    "wraparound": False,
}


def extension(source: Path) -> Extension:
    headers = [str(header) for header in source.parent.glob("*.h")]
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        depends=headers,
        include_dirs=[numpy.get_include(), str(source.parent)],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
            ("CYTHON_CLINE_IN_TRACEBACK", "0"),
        ],
        extra_compile_args=["-O3" if headers else "-O2", *EXACT],
    )


sources = [source for package in PACKAGES for source in sorted(Path(package).rglob("*.pyx"))]
setup(
    ext_modules=cythonize(
        [extension(source) for source in sources],
        build_dir="build/cython",
        compiler_directives=DIRECTIVES,
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
