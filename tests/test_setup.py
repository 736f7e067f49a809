import subprocess
import sys
from pathlib import Path


def test_a_free_threaded_python_is_refused_before_anything_is_built():
    program = (
        "import runpy, sysconfig; sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1; "
        "runpy.run_path('setup.py')"
    )
    root = Path(__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True, text=True)
    assert done.returncode == 1 and "does not support free-threaded Python" in done.stderr
