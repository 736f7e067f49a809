#!/usr/bin/env bash
# Runs pytest with the Cython modules and the generated loops under ASan and UBSan. It works on a
# copy of the sources in build/sanitize, so the ordinary build is left alone. It needs GCC.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
copy=$PWD/build/sanitize
checks="-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"

# Times are kept, so only what has changed is compiled again.
mkdir -p "$copy"
find "$copy" -path "$copy/build" -prune -o -type f ! -name '*.so' -exec rm {} +
git ls-files -z --cached --others --exclude-standard |
    tar -c --null --ignore-failed-read -T - | tar -x -C "$copy"
cd "$copy"

# Free lists and Python's own allocator would hide late uses of objects.
CC=gcc CFLAGS="$checks -DCYTHON_USE_FREELISTS=0" LDFLAGS=$checks \
    "$python" setup.py --quiet build_ext --inplace

# Python itself is not instrumented, so the run time must be loaded first, and the C++ library
# with it for the sake of extensions that throw. Leaks are for tests/faults/test_references.py.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 \
    PYTHONMALLOC=malloc PYTHONPATH=$copy CC="env -u LD_PRELOAD gcc $checks" \
    exec "$python" -m pytest -q --capture=sys -m "not unsanitized" "$@"
