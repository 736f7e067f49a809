#!/usr/bin/env bash
# Installs keyfuse into a new environment as a user would, and runs it outside the checkout.
#   tests/packaging.sh wheel     a wheel built from the sdist
#   tests/packaging.sh git       the last commit, from a git URL
# PYTHON chooses the interpreter and must have `build`. Further arguments go to pip: "numpy==2.4.2".
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
how=${1:-}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH
cd "$work"

case $how in
wheel)
    # With no option, `build` makes the sdist, and then the wheel from that alone.
    "$python" -m build --outdir dist "$checkout" >build.log 2>&1 || { cat build.log; exit 1; }
    requirements=("$(echo dist/*.whl)[demo]")
    ;;
# Older pips refuse a name and extras before a URL with no host.
git) requirements=("git+file://$checkout" tqdm) ;;
*) echo "usage: $0 wheel|git [pip arguments]" >&2 && exit 2 ;;
esac
"$python" -m venv --without-pip env
"$python" -m pip --python env/bin/python install --quiet --no-compile "${requirements[@]}" "${@:2}"
cp -r "$checkout/examples" .

export KEYFUSE_CACHE_DIR=$work/cache
KEYFUSE_COMPILE=wait env/bin/python -W error - <<'END'
import sys
from importlib import metadata

import fusers
import ops

assert ops.__file__.startswith(sys.prefix), ops.__file__
files = {str(path) for path in metadata.files("keyfuse") if ".dist-info" not in str(path)}
packages = {path.partition("/")[0] for path in files}
assert packages == {"dispatch", "functionalize", "fusers", "ops"}, packages
assert {f"{package}/py.typed" for package in packages} <= files
# Compiling needs the headers and the worker to have been installed.
assert ops.tanh(ops.arange(5000.0) * 0 + 20).sum() == 5000
assert fusers.stats().compiled_launches
END
env/bin/python examples/char_lstm.py --steps 20 --seconds 10
