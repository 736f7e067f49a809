"""A compiled loop gives the plain function's bits, types and writes."""

import collections
import itertools
import math
from types import SimpleNamespace

import numpy
import pytest

import dispatch
import fusers
import ops
from tests.support.loops import described, outcome, runs, same_as_plain

X = numpy.random.default_rng(0).normal(size=12)
SCALE = 2.0
BOTH = pytest.mark.parametrize("np", [numpy, ops], ids=["numpy", "ops"])


@BOTH
def test_elements_wrap_and_round_in_their_own_dtypes(np):
    def kernel(np):
        small = np.array([250, 9, 131], np.uint8)
        wide = np.array([2**31 - 1, -46_341, 5], np.int32)
        single, half = np.array([0.1, 0.7, 0.3], np.float32), np.array([0.1, 7, 300], np.float16)
        flags, turns = wide > 0, np.array([1 + 2j, 0.3j, -4], np.complex64)
        total, spin, seen = 0.0, 1, False
        for i in range(3):
            small[i] = (small[i] + small[i - 1]) // 2 ^ small[i] << 3
            wide[i] = wide[i] * wide[i - 1] % 1009 - wide[i] // -7
            total += (1 - single[i]) * small[i] + 0.1
            half[i] = half[i] * half[i - 1] + 1
            spin = spin * turns[i] + abs(turns[i]) / turns[i - 1]
            seen = flags[i] + flags[i - 1]
        return small, wide, half, total, spin, seen

    same_as_plain(kernel, np)


def test_python_integers_grow_and_divide_as_in_python():
    def kernel(out):
        product, level = 1, 2**60 + 1
        for i in range(len(out)):
            product *= 2 * i + 3
            out[i] = product % 1_000_003, (i - 17) // 4, (i - 17) % -4, level % 16, 3 ** (2 - i)
            level = level + i if i < 4 else level / 2
        return product, level

    assert same_as_plain(kernel, numpy.zeros((30, 5)))[0] == (int, math.prod(range(3, 62, 2)))


@BOTH
def test_functions_have_the_bits_of_their_own_library(np):
    def kernel(np, values):
        x, out = np.array(values), np.zeros((len(values), 4))
        for i, v in enumerate(x):
            w = float(v)
            out[i, 0] = np.sin(v) + np.exp(v) * np.tanh(v) - np.log1p(v * v) + np.arctan2(v, 2)
            out[i, 1] = math.sin(w) + math.exp(w) * math.erf(w) + math.log(w * w, 3) + w**2
            out[i, 2] = abs(v) ** 1.7 + v**2 + v**3 + v % 0.3 + v // 0.3 + np.sqrt(2.0 + i)
            out[i, 3] = round(w * 9) + math.floor(w) + int(v * 5) + max(v, 0) + min(w, i, v)
        return out

    same_as_plain(kernel, np, numpy.random.default_rng(1).normal(size=200).tolist())


def test_every_form_of_loop_and_jump():
    def kernel(x, m):
        total, last = 0, None
        for i, (v, row) in enumerate(zip(x, m, strict=False), start=1):
            for j in reversed(range(-1, 3)):
                if (i + j) % 3 == 0:
                    continue
                if row[j] > 1.2:
                    break
                total += v * row[j]
            else:
                last = i
            for p, q in itertools.product(range(2), (0, -1)):
                m[p, q], m[q, p] = m[q, p], m[p, q] + (0 < v <= 1 or not i)
            k = i
            while k:
                k //= 2
            else:
                total -= 1
            if i > 8 and total < 9:
                return total, last, i, j, k
        return None

    assert len(same_as_plain(kernel, X, numpy.resize(X, (12, 5)))) == 5


def test_a_variable_that_no_trip_assigns_stays_unbound():
    def kernel(x):
        for v in x:
            if v > 100:
                found = v
        return found

    assert same_as_plain(kernel, X)[0] is UnboundLocalError


def test_arguments_may_share_memory():
    def kernel(target, source):
        for i in range(len(target)):
            target[i] = source[i] + 1.0
            target[i] += 0.5 * source[i] + source[0]
            target[i:] += 0.25 * source[: len(source) - i]

    compiled = fusers.jit(kernel, strict=True)
    for make, key in itertools.product((numpy.arange, ops.arange), (0, 1, 2)):
        found, expected = make(20.0), numpy.arange(20.0)
        for function, a in ((compiled, found), (kernel, expected)):
            function(*[(a, a), (a[1:], a[:-1]), (a, a[::-1])][key])
        assert found.tolist() == expected.tolist()
    assert runs(kernel) == 6


def test_globals_cells_attributes_and_defaults_are_read_at_each_call(monkeypatch):
    Pair = collections.namedtuple("Pair", "low high")

    class Model:
        def __init__(self):
            self.u, self.limits, self.options = numpy.ones(4), Pair(0, 9), {"by": 1}
            self.__floor = 0.25

        @property
        def size(self):
            return len(self.u)

        def term(self, i, weight=2):
            return min(self.u[i] * weight, self.limits.high) + self.options["by"]

        def step(self):
            for i in range(4):
                self.u[i] = SCALE * self.term(i) + offset / self.size + self.__floor

    compiled, ours, theirs = fusers.jit(Model.step, strict=True), Model(), Model()
    for offset in range(3):
        monkeypatch.setitem(globals(), "SCALE", offset + 0.5)
        Model.term.__defaults__ = (offset + 1,)
        for model, step in ((ours, compiled), (theirs, Model.step)):
            model.limits, model.options["by"] = Pair(0, 3 - offset), offset
            step(model)
        assert ours.u.tolist() == theirs.u.tolist()
    assert runs(Model.step) == 3


def test_arrays_keep_their_identity_and_their_views():
    def kernel(a, b):
        for i in range(3):
            a, b = b, a
            new = a * 2
            row, tail = b[i:], new[1:]
        row[0] = tail[0] = -1
        return a, b, new

    same_as_plain(kernel, X, X + 1)
    a, b = ops.ones(4), ops.zeros(4)
    assert fusers.jit(kernel, strict=True)(a, b)[0] is b


@BOTH
def test_array_statements_have_the_plain_bits_on_both_sides_of_each_size(np):
    def kernel(np, values):
        x = np.array(values)
        m, out = x[:600].reshape(20, 30) * 1, np.zeros((4, 5))
        for i, n in enumerate((7, 100, 513, 5000)):
            out[i, 0] = np.sum(x[:n] * np.flip(x[:n])) + x[:n].mean() + np.linalg.norm(x[:n])
            out[i, 1] = m[i:].sum(axis=0)[3] + m[i : i + 3, 2:7].sum() + m.sum(axis=1)[i]
            out[i, 2] = x[x > i].sum() + np.argmax(x[:n]) + np.cumsum(x[:n])[-1]
            out[i, 3:] = np.exp(x[:n]).max(), np.diff(x[:n])[2]
            m[m > 1] = 0.5
            x[np.arange(3) * i] = np.concatenate((x[:2], x[-1:]))
        return out, m, x

    same_as_plain(kernel, np, numpy.random.default_rng(2).normal(size=5000).tolist())


def test_pending_readers_and_snapshots_keep_their_values():
    def kernel(x):
        for i in range(len(x)):
            x[i] = -1

    x = ops.arange(5000.0) * 1
    pending, snapshot = x + 1, x.detach()
    fusers.jit(kernel, strict=True)(x)
    assert (x[7], pending[7], snapshot[7], runs(kernel)) == (-1, 8, 7, 1)


def test_a_users_expression_is_compiled_and_its_kernel_never_bypassed():
    with dispatch.Library("loops") as library:
        soft = library.define("soft(Tensor x) -> Tensor", expression="x / (1 + abs(x))")
        holder = SimpleNamespace(op=soft)

        def kernel(x):
            for i in range(len(x)):
                x[i] = holder.op(x[i])

        same_as_plain(kernel, X)
        library.impl("soft", dispatch.DispatchKey.CPU, lambda x: x * 0 + 5)
        fusers.jit(kernel)(x := ops.array(X))
        assert x.tolist() == [5] * len(X)


def test_a_users_key_sees_every_operator():
    def kernel(x):
        for i in range(len(x)):
            x[i] = x[i] * 2

    with dispatch.record() as calls:
        fusers.jit(kernel, strict=True)(ops.ones(3))
    assert [each.op.name for each in calls].count("ops::multiply") == 3


def test_names_and_strings_stay_out_of_generated_code():
    def kernel(x, mode):
        for int64_t in range(len(x)):
            if mode == '"); abort(); /*':
                x[int64_t] = 1

    same_as_plain(kernel, X, '"); abort(); /*')
    (site,) = fusers.loops.known.known(kernel).sites[fusers.loops.sites.Way.STRICT].values()
    assert "abort" not in site.nests[0].code.source


class Solver:
    def __init__(self, u):
        self.u, self.before, self.time, self.steps = u, u * 0.5, 0, 0

    def step(self, dt):
        self.u, self.before = self.u + dt * (self.before - self.u[::-1]), self.u
        if self.u[0] > 0:
            self.time += dt
            return True
        self.u[self.steps % 20] *= -1
        return False

    def run(self, count):
        for _ in range(count):
            if self.step(0.25):
                self.u[0] -= 1
            self.steps += 1


@pytest.mark.parametrize("count", [9, 40])
def test_attributes_that_a_loop_assigns_are_right_afterwards_even_after_an_error(count):
    found = []
    for run in (Solver.run, fusers.jit(Solver.run, strict=True)):
        solver = Solver(ops.array(X))
        found.append([outcome(run, __file__, solver, count), described([*vars(solver).values()])])
    assert found[0] == found[1] and runs(Solver.run)


def test_assigned_attributes_have_gradients_to_any_order():
    def loss(run, u):
        run(solver := Solver(u), 5)
        return ops.sum(solver.u**3) + solver.before[1]

    found = [
        ops.grad(lambda u, run=run: ops.sum(ops.grad(lambda u: loss(run, u))(u) ** 2))(X)
        for run in (Solver.run, fusers.jit(Solver.run, strict=True))
    ]
    numpy.testing.assert_allclose(*found, rtol=1e-12)


def test_an_attribute_that_is_reached_in_two_ways_is_one_attribute():
    def kernel(first, second):
        for _ in range(4):
            first.count += second.count

    fusers.jit(kernel, strict=True)(both := SimpleNamespace(count=1), both)
    assert both.count == 16


@BOTH
def test_more_reductions_and_joins(np):
    def kernel(np, values):
        cube, out = np.array(values).reshape(4, 5, 6), np.zeros((3, 6))
        for i in range(3):
            row, other = cube[i, 1], cube[i, 2]
            out[i] = cube[i:, 1:3].sum(axis=(0, 1)) + np.max(cube, axis=(1, 2))[i] + row.var()
            out[i] += np.add.outer(row, other)[i] + np.stack((row, other))[1] + np.std(other)
            np.multiply(out[i], np.hstack((row[:2], other[2:])), out[i])
            out[i, 0] += sum(row) + max(other) - min(row * other) + np.array([row, other])[0, 1]
        return out

    same_as_plain(kernel, np, numpy.random.default_rng(3).normal(size=120).tolist())


def test_hashes_whose_products_pass_64_bits_stay_compiled():
    def kernel(modulus):
        x, h, g = 1, -7, 3
        for i in range(50):
            x = (x * 6364136223846793005 + i) % modulus
            h = ((h << 40 ^ h) * -0x7FFFFFFFFFFFFFF1 - x) & 0xFFFFFFFFFFFF
            g = (g * x * 1103515245 + 12345) % 2**62
        return x, h, g

    same_as_plain(kernel, 2**61 - 1)
    assert runs(kernel) == 1
    same_as_plain(kernel, -(2**61))
    assert same_as_plain(kernel, 0)[0] is ZeroDivisionError


@pytest.mark.parametrize("shift", [0, 1, 700])
def test_a_loop_that_calls_vector_routines_in_strips_keeps_its_order(shift):
    def kernel(line, shift):
        x, y, level, cost = line[:600], line[shift : shift + 600], 1.0, 0.0
        for i in range(600):
            y[i] = ops.log(x[i] + level) + 2
            cost += ops.arctan(y[i]) * ops.log1p(level) + x[i] ** 0.5
            level = 0.5 * level + 0.3
        for i in range(1, 600):
            x[i] = ops.log(x[i - 1] + 1)
        return cost

    same_as_plain(kernel, numpy.linspace(1, 2, 1300), shift)


@pytest.mark.parametrize(("start", "step"), [(9, 1), (9, 4), (-3, 1), (3, -2), (40, 1), (2, 0)])
def test_a_while_that_runs_off_its_array_wraps_or_raises_as_in_python(start, step):
    def kernel(x, start, step):
        for _ in range(2):
            j, count = start, 0
            while x[j] < 50 and count < 30:
                if count % 2:
                    x[j + 1] = x[j] + 1
                j -= step
                count += 1
        return j, count

    same_as_plain(kernel, numpy.arange(12.0), start, step)


def test_the_root_of_a_scalar_is_numpys_at_negative_zero_and_infinity():
    def kernel(x):
        for i in range(len(x)):
            x[i] = x[i] ** 0.5

    same_as_plain(kernel, numpy.array([-numpy.inf, -0.0, 2.0]))


@pytest.mark.parametrize("exponent", [-1, -1.0, 0.5])
def test_each_form_of_a_complex_power_keeps_its_value_at_infinity(exponent):
    def kernel(z, out, y):
        for i in range(len(z)):
            out[0, i] = z[i] ** y
            out[1, i:] = ops.power(z[i:], y)
            out[2, i:] = z[i:] ** y

    z = numpy.array([complex(0, numpy.inf), complex(-numpy.inf, 1), 3 + 4j])
    same_as_plain(kernel, z, numpy.zeros((3, 3), complex), exponent)


@BOTH
def test_the_library_itself_is_called_for_a_function_with_no_loops_here(np):
    def kernel(np, out):
        p, x, total = np.eye(3), np.array([0.5, -1.0, 2.0]), 0.0
        for step in range(6):
            gain = np.linalg.inv(p + np.diag(x * x) + np.eye(3))
            p = np.triu(gain) + np.expand_dims(np.sort(x), 0) * 0.1
            x = np.cross(x, np.linalg.solve(gain.T, x[::-1])) / np.linalg.norm(p, axis=1)
            total += np.interp(0.3 * step, [0, 1, 2], x) + np.linalg.norm(p) + np.prod(x)
            total += np.allclose(x, 0) + np.searchsorted(np.linspace(0, 1, 9), 0.2, side="right")
            total += np.linalg.norm(x, 1) + np.linalg.norm(x, np.inf) + np.linalg.norm(x, 3)
            total += np.allclose(x, x * (1 + step * 4e-6)) + np.allclose(p, p + 1, atol=1.0 * step)
            np.linalg.cholesky((4.5 - step) * np.eye(np.shape(x)[0]))
            out[step] = total

    before = runs(kernel)
    assert same_as_plain(kernel, np, numpy.zeros(6))[0] is numpy.linalg.LinAlgError
    assert runs(kernel) == before + 1


@BOTH
def test_numpys_scalars_round_to_some_places_as_they_do(np):
    def kernel(np):
        x, out = np.array(X * 100), []
        for single, whole in zip(x.astype("f4"), x.astype("i2"), strict=False):
            out.append((round(single, 2), np.round(single, 1), round(whole, 1)))
        return out

    same_as_plain(kernel, np)


def accumulate_and_tell(c, a, b, first, step):
    for k in range(first, len(a)):
        weight = 0.5 * a[k]
        for j in range(b.shape[1]):
            c[j * step] = 0.9 * c[j * step] + weight * b[k, j]
    return k, j, weight


def accumulate(c, a, b, first, step):
    for k in range(first, len(a)):
        weight = 0.5 * a[k]
        for j in range(b.shape[1]):
            c[j * step] = 0.9 * c[j * step] + weight * b[k, j]


@pytest.mark.parametrize("function", [accumulate, accumulate_and_tell])
def test_trips_that_add_to_one_row_keep_their_order_whatever_that_row_overlaps(function):
    def apart(m):
        return m[11], m[12, :11], m[:11, :10]

    def among_the_rows(m):
        return m[6], m[12, :11], m[:11, :10]

    def among_the_weights(m):
        return m[12], m[12, :11], m[:11, :10]

    def too_short(m):
        return m[11, :9], m[12, :11], m[:11, :10]

    compiled, file = fusers.jit(function, strict=True), function.__code__.co_filename
    for views in (apart, among_the_rows, among_the_weights, too_short):
        for first, step in [(0, 1), (3, 1), (9, 1), (-2, 1), (0, 0), (0, 2), (0, -1)]:
            found = []
            for each in (function, compiled):
                m = numpy.random.default_rng(0).random((13, 20))
                result = outcome(each, file, *views(ops.asarray(m)), first, step)
                found.append([result, described(m)])
            assert found[1] == found[0], (views.__name__, first, step)
    assert runs(function)


def test_an_index_that_is_negative_only_by_wrapping_counts_from_the_end():
    def kernel(x, large):
        total = 0.0
        for i in range(len(x)):
            if x[i] > 1:
                total += x[large[i].astype(numpy.int64) + i]
        return total

    same_as_plain(kernel, numpy.arange(5.0), numpy.full(5, 2**64 - 4, "u8"))
