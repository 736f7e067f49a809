#!/usr/bin/env bash
# Builds a copy of the sources in build/NAME, in another way than `make build` does, and tests it.
#   tests/elsewhere.sh sanitize|clang|arm|oldest|newest [pytest arguments]
# PYTHON is the interpreter of the ordinary environment. Other Pythons come from conda-forge.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
name=${1:-}
copy=$PWD/build/$name
other=$copy/build/python

# Times are kept, so only what has changed is compiled again.
enter_copy() {
    mkdir -p "$copy"
    find "$copy" -path "$copy/build" -prune -o -type f ! -name '*.so' -exec rm {} +
    git ls-files -z --cached --others --exclude-standard |
        tar -c --null --ignore-failed-read -T - | tar -x -C "$copy"
    cd "$copy"
    export PYTHONPATH=$copy
}

get_python() {
    test -d "$other" || micromamba create --yes --quiet --prefix "$other" -c conda-forge "$@"
}

sanitize() {
    checks="-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"
    # Free lists and Python's own allocator would hide late uses of objects.
    CC=gcc CFLAGS="$checks -DCYTHON_USE_FREELISTS=0" LDFLAGS=$checks \
        "$python" setup.py --quiet build_ext --inplace
    # Python itself is not instrumented, so the run time must be loaded first, and the C++ library
    # with it for the sake of extensions that throw. Leaks are for tests/faults/test_references.py.
    LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" \
        ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 \
        PYTHONMALLOC=malloc CC="env -u LD_PRELOAD gcc $checks" \
        "$python" -m pytest -q --capture=sys -m "not unsanitized" "$@"
}

with_clang() {
    export CC=${CLANG:-clang}
    "$python" setup.py --quiet build_ext --inplace
    "$python" -m pytest -q "$@"
}

# Python runs under QEMU. The C compiler, for both tiers, is a cross compiler and runs natively.
arm() {
    version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
    emulated=$other/bin/emulated-python
    if ! test -x "$emulated"; then
        CONDA_OVERRIDE_GLIBC=2.28 get_python --platform linux-aarch64 --no-pyc "python=$version"
        "$python" -m pip install --quiet --only-binary :all: \
            --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
            --target "$other/lib/python$version/site-packages" --upgrade \
            numpy cython setuptools platformdirs cloudpickle hypothesis pytest pytest-xdist scipy
        # With -0 this script is `sys.executable`, so child processes are emulated too.
        printf '#!/bin/sh\nexec qemu-aarch64-static -L %s -0 "$0" %q "$@"\n' \
            /usr/aarch64-linux-gnu "$other/bin/python$version" >"$emulated"
        chmod +x "$emulated"
    fi
    # Any command has Cython write the C, which is the same for every machine.
    "$python" setup.py --quiet --name >/dev/null
    export CC=${ARM_CC:-aarch64-linux-gnu-gcc} KEYFUSE_COMPILE_TIMEOUT=600
    LDSHARED="$CC -shared" "$emulated" setup.py --quiet build_ext --inplace
    "$emulated" -m pytest -q "$@"
}

# The arguments are conda-forge's name for a Python, what pip must keep to, and then pytest's.
with_versions() {
    get_python "$1"
    tr ' ' '\n' <<<"$2" >build/constraints.txt
    PIP_CONSTRAINT=$copy/build/constraints.txt make build PYTHON="$other/bin/python" VENV=build/venv
    build/venv/bin/python -m fusers
    build/venv/bin/python -m pytest -q "${@:3}"
}

case $name in
sanitize | arm) enter_copy; "$name" "${@:2}" ;;
clang) enter_copy; with_clang "${@:2}" ;;
oldest) enter_copy; with_versions python=3.11 "numpy==2.2.0 scipy==1.16.0 cython==3.1.0" "${@:2}" ;;
newest) enter_copy; with_versions 'python=3.15.*=*_cp315' "" "${@:2}" ;;
*) echo "usage: $0 sanitize|clang|arm|oldest|newest [pytest arguments]" >&2 && exit 2 ;;
esac
