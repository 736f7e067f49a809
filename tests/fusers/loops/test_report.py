"""What the user is told, and where loops compile."""

import pickle
import subprocess
import sys
import warnings

import cloudpickle
import numpy
import pytest
import scipy.special

import fusers
import ops
from fusers.loops.known import known
from fusers.loops.sites import Way
from fusers.loops.twins import with_loops


def helper(x):
    for i in range(len(x)):
        x[i] += 1


def mixed(x, log):
    for step in range(3):
        helper(x)
        log.insert(0, step)
    while False:
        pass


def test_the_report_gives_each_loop_by_line(compile_mode):
    compile_mode("wait")
    compiled = fusers.jit(mixed)
    compiled(numpy.zeros(2000), [])
    first = mixed.__code__.co_firstlineno
    assert compiled.report().splitlines()[:2] == [
        "mixed: untraced, because its loops are compiled",
        f"mixed, line {first + 1}: Python, because it calls .insert of a list (line {first + 3})",
    ]
    assert f"helper, line {helper.__code__.co_firstlineno + 1}: compiled" in compiled.report()


def test_strict_names_the_construct_and_survives_a_pickle():
    compiled, x = pickle.loads(pickle.dumps(fusers.jit(mixed, strict=True))), numpy.zeros(4)
    with pytest.raises(fusers.JitError, match=r"line \d+ of mixed .* calls \.insert"):
        compiled(x, [])
    assert not x.any()


def test_a_tuple_that_is_too_long_is_refused_by_its_limit():
    @fusers.jit(strict=True)
    def total(x, parts):
        for i in range(2000):
            x[0] += parts[i % len(parts)][0]
        return x[0]

    parts = tuple(numpy.ones(1) for _ in range(33))
    assert total(numpy.zeros(1), parts[:32]) == 2000
    with pytest.raises(fusers.JitError, match="a tuple of more than 32 items"):
        total(numpy.zeros(1), parts)


def test_a_short_loop_is_unrolled_into_a_trace():
    def kernel(x):
        for _ in range(4):
            x = ops.tanh(x)
        return x

    compiled = fusers.jit(kernel)
    assert [compiled(ops.zeros(3)).tolist() for _ in range(2)] == [[0, 0, 0]] * 2
    assert compiled.hits == 1 and compiled.report().endswith("Python, because it is unrolled")


def test_a_function_with_no_source_keeps_its_python_loops():
    exec("def kernel(x):\n for i in range(len(x)):\n  x[i] = i if x[i] else 0", names := {})
    with pytest.warns(fusers.JitWarning):
        (compiled := fusers.jit(names["kernel"]))(x := numpy.ones(3))
    assert x.tolist() == [0, 1, 2] and "its source cannot be found" in compiled.report()
    with pytest.raises(fusers.JitError, match="source"):
        fusers.jit(names["kernel"], strict=True)(x)


def test_source_that_was_edited_since_is_not_used(tmp_path):
    text = "def kernel(x):\n for i in range(len(x)):\n  x[i] = {} if x[i] else 0\n"
    (file := tmp_path / "edited.py").write_text(text.format(2))
    exec(compile(text.format(1), str(file), "exec"), names := {})
    with warnings.catch_warnings(action="ignore"):
        (compiled := fusers.jit(names["kernel"]))(x := numpy.full(2000, 5.0))
    assert x[7] == 1 and "its source differs from its code" in compiled.report()


PROGRAM = """
import math
import numpy as np

def swing(length, steps):
    angle, speed = np.full(steps, 0.5), 0.0
    for t in range(1, steps):
        speed -= 0.001 * 9.81 / float(length) * math.sin(angle[t - 1])
        angle[t] = angle[t - 1] + 0.001 * speed
    return angle[-1]
"""
USE = """
import fusers, ops, sys
ops.redirect("swinging", jit=True)
from swinging import swing
slope = ops.grad(swing)(2.0, 3000)
assert fusers.stats().compiles and fusers.stats().operators < 100
assert abs(slope - (swing(2.001, 3000) - swing(1.999, 3000)) / 0.002) < 1e-5
"""


def test_a_redirected_packages_loops_compile_with_their_gradients(tmp_path):
    (tmp_path / "swinging.py").write_text(PROGRAM)
    code = f"import sys; sys.path.append({str(tmp_path)!r})\n{USE}"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_program_under_the_jit_option_runs_its_hot_loop_compiled(tmp_path):
    ending = (
        "print(float(swing(2.0, 50_000)))\nimport sys; print('fusers.loops.nests' in sys.modules)"
    )
    (file := tmp_path / "program.py").write_text(
        PROGRAM
        + ending
        + "\nimport fusers\nfusers.wait_for_compiles()\nprint(fusers.stats().compiles)"
    )
    plain, ours = (
        subprocess.check_output([sys.executable, *options, file], text=True).split()
        for options in ((), ("-m", "ops", "--jit"))
    )
    assert ours == [plain[0], "True", "1"]


def test_a_function_whose_loops_compile_in_place_can_be_pickled_by_value():
    def kernel(x):
        for i, v in enumerate(x):
            x[i] = v + 1
        while x[0] < 3:
            x[0] += 1
        return x

    assert pickle.loads(cloudpickle.dumps(with_loops(kernel)))([0, 1]) == [3, 2]


def test_a_recurrent_network_with_layers_is_still_traced():
    def network(xs, weights):
        for x in xs:
            for w in weights:
                x = ops.tanh(x @ w + 0.5 * x) * (1 - x * x) + ops.sin(x) / 2
        return x

    compiled, args = fusers.jit(network), (ops.ones((80, 2, 64)), ops.ones((2, 64, 64)) / 99)
    assert compiled(*args).tolist() == compiled(*args).tolist() and compiled.hits == 1


def test_a_loop_on_another_device_stays_in_python():
    def kernel(x):
        for i in range(1, len(x)):
            x[i] += x[i - 1]
        return x

    compiled = fusers.jit(kernel)
    assert compiled(ops.ones(600, device="meta")).device == "meta"
    assert "Python, because a tensor is on another device" in compiled.report()


def test_no_name_or_string_of_a_users_is_in_the_generated_code():
    def kernel(secret_values, secret_mode):
        for secret_index in range(3):
            if secret_mode == "*/ secret(); /*":
                secret_values[secret_index] = 1

    x = numpy.zeros(3)
    fusers.jit(kernel, strict=True)(x, "*/ secret(); /*")
    (site,) = known(kernel).sites[Way.STRICT].values()
    assert x.all() and "secret" not in site.nests[0].code.source


def log_factorials(counts):
    total = 0.0
    for i in range(len(counts)):
        total += scipy.special.gammaln(counts[i] + 1)
    return total


@pytest.mark.parametrize("np", [numpy, ops])
def test_a_loop_may_call_another_librarys_ufunc_that_has_met_a_tensor(np, compile_mode):
    compile_mode("wait")
    scipy.special.gammaln(ops.ones(2))
    found = fusers.jit(log_factorials)(np.arange(2000) % 9)
    assert found == log_factorials(numpy.arange(2000) % 9)
