#!/usr/bin/env bash
# Installs keyfuse into a new environment as a user would, and runs it outside the checkout.
#   tests/packaging.sh wheel     the wheel that `make wheel` left in dist/
#   tests/packaging.sh git       the last commit, from a git URL
# PYTHON chooses the interpreter. Further arguments go to pip: "numpy==2.2.0".
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
how=${1:-}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH
cd "$work"

case $how in
wheel) requirements=("$(echo "$checkout"/dist/*manylinux*.whl)[demo]") ;;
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
# With an empty cache, and no compiler to be found.
bare() { env -u CC PATH= KEYFUSE_CACHE_DIR="$work/empty" env/bin/python "$@"; }
bare examples/tour.py
bare examples/char_lstm.py --steps 20 --seconds 10
