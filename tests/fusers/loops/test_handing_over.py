"""Python takes over from compiled code, and hands back to it."""

import _thread
import gc
import math
import threading
import time
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy
import pytest

import fusers
import ops
from fusers.loops.sites import Way
from tests.support.loops import runs, same_as_plain


def test_an_error_is_raised_at_the_users_line_with_earlier_writes_in_place():
    def kernel(a, kind):
        for i in range(3):
            for j in range(4):
                a[i, j] = 7
                a[i, j] += a[i, j + (kind == 0)]
                a[i, j] += 1 / (i - kind) if kind == 1 else math.sqrt(i + 1 - kind * j)

    errors = [same_as_plain(kernel, numpy.zeros((3, 4)), kind)[0] for kind in range(3)]
    assert errors == [IndexError, ZeroDivisionError, ValueError]


def test_a_handler_sees_the_variables_as_they_were_at_the_error():
    def kernel(a):
        total = 0
        try:
            for i in range(9):
                half = i // 2
                total += a[i]
        except IndexError:
            return total, i, half

    assert same_as_plain(kernel, numpy.ones(5))[1:] == [(int, 5), (int, 2)]


def test_python_goes_on_inside_the_functions_that_a_loop_has_called():
    def grown(row, start):
        for j in range(len(row)):
            row[j] += 1
            start *= 1000
        return start

    def outer(row, start):
        found = grown(row, start)
        row[0] *= 2
        return found % 7

    def kernel(m):
        total = 0
        for i in range(len(m)):
            while m[i, 0] < 5:
                total += outer(m[i], 10**i)
            else:
                total += 100
        return total, i

    same_as_plain(kernel, numpy.zeros((9, 5)))


def test_a_statement_that_cannot_be_compiled_runs_in_python_when_its_turn_comes(compile_mode):
    def kernel(x, seen):
        total = 0.0
        for i in range(2):
            for j in range(len(x)):
                total += x[j]
                if j == 400:
                    seen.insert(i, (i, total))
                    total = -total
                x[j] = 2
        return total

    compile_mode("wait")
    compiled, seen = fusers.jit(kernel), []
    assert compiled(numpy.ones(1000), seen) == -(198 + 802) + 1198
    assert seen == [(0, 401), (1, 1000)] and runs(kernel, Way.EAGER)
    assert "Python runs line" in compiled.report()


def test_the_loops_inside_one_that_cannot_be_compiled_still_compile(compile_mode):
    def total(x):
        found = 0.0
        for v in x:
            found += v * v
        return found

    def kernel(named):
        return {name: total(x) for name, x in named.items()}

    compile_mode("wait")
    assert fusers.jit(kernel)({"a": numpy.ones(900), "b": numpy.full(800, 2.0)}) == {
        "a": 900,
        "b": 3200,
    }
    assert runs(total, Way.EAGER) == 2


def test_a_function_that_the_loop_calls_sees_the_loops_variables(compile_mode):
    def kernel(x):
        def shifted(v):
            return v + k

        for k in range(len(x)):
            x[k] = shifted(x[k])

    compile_mode("wait")
    fusers.jit(kernel)(x := numpy.zeros(2000))
    assert x.tolist() == [*range(2000)]


def test_a_long_first_call_moves_to_compiled_code(compile_mode):
    def kernel(n):
        state = 1
        for _ in range(n):
            state = (state * 48_271 + 11) % 2_147_483_647
        return state

    compile_mode("background")
    n, modulus = 100_000_000, 2_147_483_647
    power = pow(48_271, n, modulus)
    expected = (power + 11 * (power - 1) * pow(48_270, -1, modulus)) % modulus
    assert fusers.jit(kernel)(n) == expected and runs(kernel, Way.EAGER) == 1


def spin(flags, x):
    while not flags.stop:
        x[0] += 1
        x[1] += 1


def when_running(x, action):
    def wait():
        while x[0] < 1e6:
            time.sleep(0.001)
        action()

    thread = threading.Thread(target=wait)
    thread.start()
    return thread


def test_other_threads_run_meanwhile_and_the_loop_sees_their_flag():
    flags, x = SimpleNamespace(stop=False), numpy.zeros(2)
    thread = when_running(x, lambda: setattr(flags, "stop", True))
    fusers.jit(spin, strict=True)(flags, x)
    thread.join()
    assert x[0] == x[1] >= 1e6


def test_an_interrupt_stops_a_compiled_loop_between_two_trips():
    x = numpy.zeros(2)
    thread = when_running(x, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        fusers.jit(spin, strict=True)(SimpleNamespace(stop=False), x)
    thread.join()
    assert x[0] == x[1] >= 1e6


def test_a_write_that_python_refuses_is_refused():
    def kernel(x):
        for i in range(len(x)):
            x[i] = 1

    compiled = fusers.jit(kernel, strict=True)
    with pytest.raises(ValueError, match="read-only"):
        compiled(ops.zeros(3).detach())
    with pytest.raises(RuntimeError, match="leaf"):
        compiled(leaf := ops.zeros(3, requires_grad=True))
    with ops.no_grad():
        compiled(leaf)
    assert leaf.tolist() == [1, 1, 1] and leaf.requires_grad and runs(kernel) == 1


def test_errstate_raises_inside_a_loop():
    def kernel(x):
        for i in range(len(x)):
            x[i] = 1 / x[i]

    with numpy.errstate(divide="raise"), pytest.raises(FloatingPointError):
        fusers.jit(kernel, strict=True)(ops.zeros(3))


def test_threads_share_one_compiled_loop_and_no_run_keeps_its_arrays():
    def kernel(x):
        total = 0.0
        for _ in range(20):
            half = x * 0.5
            for i in range(len(x)):
                total += half[i]
                x[i] = half[i] + 1
        return total

    compiled, expected = fusers.jit(kernel, strict=True), kernel(numpy.ones(99))
    with ThreadPoolExecutor(4) as pool:
        assert {*pool.map(lambda _: compiled(numpy.ones(99)), range(40))} == {expected}
    gc.disable()
    try:
        x = ops.ones(99, requires_grad=True) * 1
        reference = weakref.ref(x)
        compiled(x).backward()
        del x
        assert reference() is None
    finally:
        gc.enable()


def test_a_loop_that_is_left_to_python_lets_go_of_its_items_when_it_breaks():
    def numbers(log):
        try:
            yield from range(5)
        finally:
            log.append("closed")

    def kernel(log):
        for k in numbers(log):
            if k == 2:
                break
        log.append("after")
        return log

    with warnings.catch_warnings(action="ignore"):
        compiled = fusers.jit(kernel)
        assert [compiled([]) for _ in range(3)] == [["closed", "after"]] * 3


def test_a_while_that_has_always_been_short_compiles_when_it_proves_long(compile_mode):
    def kernel(out, n):
        total = 0
        while n > 0:
            total, n = total + n % 7, n - 1
        out[0] = total

    compile_mode("wait")
    compiled, out = fusers.jit(kernel), ops.zeros(1, int)
    for n in [50_000, *[3] * 40, 50_000]:
        before = runs(kernel, Way.EAGER)
        compiled(out, n)
        assert out[0] == sum(k % 7 for k in range(n + 1))
        assert n == 3 or runs(kernel, Way.EAGER) > before
