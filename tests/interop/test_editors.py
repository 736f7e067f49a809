"""pyright, and a real notebook kernel."""

import sys

import pytest
from jupyter_client.manager import start_new_kernel

from tests.support import checkers
from tests.support.manual import ROOT


def test_numpy_code_is_clean_under_pyright_and_slips_are_caught(tmp_path):
    checkers.check(tmp_path, "pyright", "--pythonpath", sys.executable)


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    manager, client = start_new_kernel(startup_timeout=120, cwd=tmp_path)
    yield client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def run(kernel, cell):
    """All that a cell shows."""
    shown = []

    def note(message):
        content = message["content"]
        shown.extend([content.get("text", ""), content.get("data", {}).get("text/plain", "")])
        shown.extend(content.get("traceback", ()))

    kernel.execute_interactive(cell, output_hook=note, timeout=120)
    return "".join(shown).strip()


def test_a_notebook_is_redirected_and_has_help_and_completion(kernel, tmp_path):
    (tmp_path / "beside.py").write_text("import math\ndef f(x): return math.exp(2 * float(x))")
    assert run(kernel, "import numpy as before") == ""
    assert "before was imported before" in run(kernel, "%load_ext ops")
    assert run(kernel, "import numpy as np, beside, pandas\nfrom math import sin") == ""
    assert run(kernel, "x = np.arange(3.0)\nx") == "Tensor([0., 1., 2.])"
    assert run(kernel, "print(np.grad(lambda t: beside.f(t) + sin(t))(0.0))") == "3.0"
    assert run(kernel, "type(pandas.Series(x).to_numpy())") == "numpy.ndarray"
    assert run(kernel, "%time isinstance(x.sum(), float)").endswith("True")
    assert "ZeroDivisionError" in run(kernel, "y = 1\nisinstance(y / 0, float)")
    for text, wanted in [("np.linalg.so", "solve"), ("x.backw", "backward"), ("np.ex", "exp")]:
        matches = kernel.complete(text, reply=True, timeout=120)["content"]["matches"]
        assert wanted in [each.rpartition(".")[2] for each in matches]
    page = kernel.inspect("np.exp", reply=True, timeout=120)["content"]["data"]["text/plain"]
    assert "exponential" in page
    run(kernel, "%unload_ext ops")
    assert run(kernel, "import numpy as np\nnp.arange(2)") == "array([0, 1])"


def test_a_cell_defines_its_operators_again_and_the_tools_name_its_lines(kernel):
    cell = """
import dispatch, fusers, ops
lib = dispatch.Library("demo")
root = lib.define("root(Tensor x) -> Tensor", expression="sqrt(x - {})")
key = lib.define_key("Logging")
print(root(ops.array([4.0])))
"""
    assert [run(kernel, cell.format(k)) for k in (0, 0, 3)] == ["[2.]", "[2.]", "[1.]"]
    assert "demo::root made a NaN" in run(kernel, "with ops.detect_nan(): root(ops.zeros(2))")
    cell = "with fusers.profile(quiet=True) as p:\n    ops.sort(ops.ones(10**6))\np.lines[0].source"
    assert run(kernel, cell) == "'ops.sort(ops.ones(10**6))'"
