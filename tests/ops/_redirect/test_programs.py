"""`python -m ops`, against `python` itself."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.support.sandbox import ROOT

KIND = "import numpy as np\ndef kind(_=0): return type(np.ones(2)).__name__\n"


@pytest.fixture
def run(tmp_path):
    """It writes files, given as a dict, and runs Python beside them."""

    def run(files, *words):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        settings = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        settings["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(tmp_path / "app" / "site")])
        done = subprocess.run(
            [sys.executable, *words],
            cwd=tmp_path,
            env=settings,
            capture_output=True,
            text=True,
            timeout=120,
        )
        return done.returncode, done.stdout, done.stderr

    return run


SELF = """
    "Text."
    import atexit, pickle, sys
    import numpy
    class Own: pass
    atexit.register(lambda: print(len(pickle.dumps(Own()))))
    print(sys.argv, sys.path, __name__, __doc__, __file__, __package__, __spec__ and __spec__.name)
    print(sorted(set(globals()) - {"__keyfuse__"}))
    sys.exit(7)
"""


@pytest.mark.parametrize("words", [["app/me.py"], ["-m", "app.me"], ["-mapp"], ["app"]], ids=str)
def test_a_program_sees_what_it_would_under_python(run, words):
    files = {"app/me.py": SELF, "app/__main__.py": SELF}
    words = [*words, "--jit", "-m", "--", "a b", "-h"]
    status, out, error = run(files, "-m", "ops", *words)
    assert (status, out, error) == run({}, *words) and status == 7


@pytest.mark.parametrize(
    "source",
    [
        "import numpy as np\ndef f(x):\n    return float(x) / 0\nf(1)",
        "import math\ntry:\n    int('x')\nexcept ValueError:\n    import broken",
        "import failing",
        "import math\nreturn",
        "x = (",
        "raise KeyboardInterrupt",
        "import sys\nsys.exit('words')",
        "import sys\nsys.excepthook = lambda *a: print(a[2].tb_lineno, a[2].tb_next)\n1 / 0",
    ],
)
def test_a_failure_is_reported_as_under_python(run, source):
    files = {"me.py": source, "broken.py": "def f(:", "failing.py": "import numpy\n[][0]"}
    ours = run(files, "-m", "ops", "me.py")
    assert ours == run({}, "me.py") and ours[0]


def test_only_the_programs_modules_and_named_packages_change_and_no_cache_is_spoilt(run):
    names = ["beside", "inner.deep", "added", "named", "other"]
    files = dict.fromkeys(
        [
            "app/beside.py",
            "app/inner/deep.py",
            "lib/added.py",
            "app/site/named.py",
            "app/site/other.py",
        ],
        KIND,
    )
    files["app/me.py"] = f"""
        import sys
        sys.path.append("lib")
        import {", ".join(names)}
        print({", ".join(f"{name}.kind()" for name in names)})
    """
    for written in (files, {}):
        status, out, _ = run(written, "-m", "ops", "--redirect", "named", "app/me.py")
        assert (status, out.split()) == (0, ["Tensor"] * 4 + ["ndarray"])
        assert run({}, "app/me.py")[1].split() == ["ndarray"] * 5


POOL = f"""{KIND}
import multiprocessing, sys, beside, named
def kinds(_): return kind(), beside.kind(), named.kind()
if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        print(*pool.apply(kinds, [0]), pool.apply(np.sum, [np.arange(4)]))
"""


@pytest.mark.parametrize(
    "words", ["me.py fork", "me.py spawn", "me.py forkserver", "-m me spawn"], ids=str
)
def test_child_processes_are_redirected_too(run, words):
    files = {"me.py": POOL, "beside.py": KIND, "app/site/named.py": KIND}
    status, out, error = run(files, "-m", "ops", "--redirect=named", *words.split())
    assert (status, out) == (0, "Tensor Tensor Tensor 6\n"), error


@pytest.mark.parametrize(
    ("words", "message"),
    [([], "name a program"), (["no.py"], "can't open"), (["--redirect", "no", "me.py"], "'no'")],
)
def test_a_bad_command_line_is_refused(run, words, message):
    status, out, error = run({"me.py": "print(1)"}, "-m", "ops", *words)
    assert (status, out) == (2, "") and message in error and "Traceback" not in error


def test_a_whole_program_can_be_guarded_against_nan_or_moved_to_a_device(run):
    files = {"me.py": "import numpy as np\nx = np.zeros(3)\nprint(x.device)\ny = x / x"}
    status, out, error = run(files, "-m", "ops", "--detect-nan", "me.py")
    assert (status, out) == (1, "cpu\n") and "me.py:4: y = x / x" in error
    assert run(files, "-m", "ops", "--device", "meta", "me.py")[:2] == (0, "meta\n")
    status, _, error = run(files, "-m", "ops", "--device", "gpu", "me.py")
    assert status == 2 and "unknown device 'gpu'" in error


def test_the_profile_goes_to_standard_error_even_after_an_exit(run):
    source = "import numpy as np\nprint(np.tanh(np.ones(100_000)).sum() > 0)\nraise SystemExit(3)"
    status, out, error = run({"me.py": source}, "-m", "ops", "--profile", "me.py")
    assert (status, out) == (3, "True\n") and "tanh" in error
