import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("pretence", "words"),
    [
        ("sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1", "does not support free-threaded"),
        ("sys.platform = 'win32'", "inside WSL"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_built(pretence, words):
    imports = "import runpy, shutil, subprocess, sys, sysconfig"
    program = f"{imports}; {pretence}; runpy.run_path('setup.py')"
    root = Path(__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True, text=True)
    assert done.returncode == 1 and words in done.stderr
