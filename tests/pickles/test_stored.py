"""What users pickled with the first release still loads, and what they pickle now will."""

import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RELEASED = sorted((HERE / "release").glob("*.pickle"))
# The packages, and the files that pickles name and that must therefore stay where they are.
STABLE = {
    "dispatch", "dispatch.autograd", "dispatch.autograd.functional", "dispatch.keys",
    "dispatch.layout", "dispatch.levels", "dispatch.operators", "dispatch.registry",
    "dispatch.state", "dispatch.tensor", "dispatch.transforms", "functionalize", "fusers",
    "fusers.compiled.function", "ops", "ops.tree",
    "ops._pickling", "ops._tensor", "ops.fft", "ops.lib.stride_tricks",
    "ops.linalg", "ops.random",
}  # fmt: skip


def run(script, argument):
    path = os.pathsep.join([str(HERE.parents[1]), *filter(None, [os.getenv("PYTHONPATH")])])
    command = [sys.executable, "-W", "error", HERE / script, argument]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: file.stem)
def test_pickle_of_the_release_works_in_a_fresh_process(file):
    run("uses.py", file)


def modules_named(data):
    modules = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    Noting(io.BytesIO(data)).load()
    return modules


def test_new_pickles_name_only_stable_modules(tmp_path, monkeypatch):
    run("samples.py", tmp_path)
    monkeypatch.syspath_prepend(HERE)
    pickles = {file.stem: file.read_bytes() for file in tmp_path.iterdir()}
    assert pickles.keys() >= {file.stem for file in RELEASED} and RELEASED
    by_reference = pickle.loads(pickles["names"])
    assert by_reference.keys() >= pickle.loads((HERE / "release/names.pickle").read_bytes()).keys()
    unstable = {
        name: module
        for name, data in (pickles | by_reference).items()
        for module in modules_named(data) - STABLE
        if module.partition(".")[0] in STABLE
    }
    assert unstable == {}


def test_only_former_modules_and_their_public_names_are_served():
    assert pickle.loads(b"cops._reductions\nsum\n.") is sys.modules["ops"].sum
    with pytest.raises(ModuleNotFoundError):
        pickle.loads(b"cops._nonesuch\nsum\n.")
    with pytest.raises(AttributeError):
        pickle.loads(b"cops._reductions\n_public\n.")
