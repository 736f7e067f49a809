"""Asking for a GPU where there is no CuPy."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
import sys
sys.modules["cupy"] = None
import ops
assert "fusers.cuda" not in sys.modules
for ask in (lambda: ops.zeros(3, device="cuda"), lambda: ops.ones(2).to_device("cuda:1")):
    try:
        ask()
    except RuntimeError as error:
        print(error)
print(ops.ones(2) + 1)
"""


def test_the_error_says_what_to_install_and_the_cpu_still_works():
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, cwd=root)
    *errors, result = done.stdout.splitlines()
    assert (len(errors), result) == (2, "[2. 2.]"), done.stderr
    for error in errors:
        assert "needs CuPy, which is not installed" in error
        assert "keyfuse[cuda12]" in error and "keyfuse[cuda13]" in error
