"""Compiled loops change Python's own lists, read texts, and take comprehensions."""

import copy
import math
import sys
import threading
from types import SimpleNamespace

import numpy
import pytest

import fusers
import ops
from tests.support.loops import described, outcome, runs, same_as_plain


def same_in_one_run(kernel, *args, most=1):
    """With copies of nested lists. Each statement that is left to Python costs one more run."""
    found, compiled = [], fusers.jit(kernel, strict=True)
    for each in (kernel, compiled):
        given = copy.deepcopy(args)
        found.append([outcome(each, __file__, *given), described(given)])
    assert found[1] == found[0]
    assert 1 <= runs(kernel) <= most, compiled.report()


def test_items_keep_their_types_and_shared_rows_stay_shared():
    def kernel(table, first, x):
        for i in range(1, 40):
            table[i % 3][i % 4] += table[i % 3 - 1][i % 4] / 2 if i % 5 else True
            table[0], table[2] = table[2], table[0]
            first[-1], first[0] = x[i % 3] * first[0], first[1]
        return first is table[2]

    row = [1, 2.5, 3, 4]
    same_in_one_run(kernel, [row, [0] * 4, row], row, ops.arange(3, dtype="f4"), most=12)


def test_lists_are_made_grown_and_shrunk_while_they_are_gone_over():
    def kernel(queue, seen):
        rows = []
        for _ in range(3):
            for place, (depth, value) in enumerate(queue):
                if depth < 2 and len(queue) < 30:
                    queue.append((depth + 1, value * 0.5 + place))
            row = same = [0] * 2 + [z * z for z in range(4) if z != 2]
            same[0] = len(queue)
            row += seen[1:]
            while queue and len(queue) > 3:
                _, last = queue.pop()
                seen.append(last)
            rows.append(row[::-2])
            rows.append([min(seen), max(row), any(z > 9 for z in row), numpy.array(row).sum()])
        return rows

    same_in_one_run(kernel, [(0, 1.0), (1, 3.0)], [7.0, 8.0])


def test_python_takes_over_for_a_bad_index_a_large_integer_or_another_object():
    def kernel(items, order):
        for i in order:
            items[i] = items[i - 1] * 2**40 + 1
            items.append(i)

    assert same_as_plain(kernel, [1, 2, 3], (1, 2, 0, 9))[0] is IndexError

    def chained(items):
        for i in range(2):
            items[i], items[items[i]] = 2, i

    same_as_plain(chained, [1, 0, 0])


def test_a_list_that_is_taken_for_constant_is_not_changed_behind_its_back():
    def kernel(growing, same):
        total = 0
        for i in range(4):
            growing.append(i)
            total += len(same)
        return total

    items = [numpy.ones(1)]
    assert fusers.jit(lambda: kernel(items, items), strict=True)() == 2 + 3 + 4 + 5


@pytest.mark.parametrize("np", [numpy, ops], ids=["numpy", "ops"])
def test_a_history_gets_numbers_and_new_arrays(np):
    def kernel(np):
        u, history = np.ones((2, 3)), []
        for step in range(5):
            u[0] += 0.5 * u[1] - step
            history.append(u.copy())
            history.append(np.array([u[0, 0], step]))
            history.append(round(u.sum() / 7, 3))
        return history

    same_as_plain(kernel, np)


def test_texts_are_read_by_character():
    def kernel(s, t, data):
        row, check = [0] * (len(t) + 1), 0
        for letter in s:
            corner = 0
            for j in range(len(t)):
                best = corner + 1 if letter == t[j] else max(row[j], row[j + 1])
                corner, row[j + 1] = row[j + 1], best
            check += ord(letter) * data[-1] + (letter in "aeiou") + (letter < "n")
        return row[-1], check, letter

    same_in_one_run(kernel, "kitt€n in 𝒜", "sitting €", b"\x01\xf0")  # noqa: RUF001


def test_hashes_use_all_64_bits():
    def kernel(state, mask):
        h, total = 0xCBF29CE484222325, 0
        for i in range(50):
            state = (state + 0x9E3779B97F4A7C15) & mask
            z = ((state ^ (state >> 30)) * 0xBF58476D1CE4E5B9) % 2**64
            z ^= (z << 13) & ((1 << 64) - 1)
            h = ((h ^ i) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF
            total += (z >> 11) / 2**53 + z % 10 + (h > z) + h * 0.5**64
        return state, h, z, total

    same_in_one_run(kernel, 5, 2**64 - 1)


def test_functions_of_numbers_have_pythons_bits_and_errors():
    def kernel(count):
        total = 0.0
        for i in range(count):
            x = 2.675 + i / 8
            total += round(x, 2) + math.hypot(x, i) + math.gcd(i, 12) + math.isqrt(9 - i)
            total += (i > 3) is True
        return total

    same_in_one_run(kernel, 9)
    assert same_as_plain(kernel, 12)[0] is ValueError


def test_a_comprehension_has_a_gradient():
    def kernel(x):
        total = 0.0
        for i in range(len(x)):
            total += sum(x[i] * z for z in x if z > 0) + max(x[j] ** 2 for j in range(i + 1))
        return total

    x = ops.array([0.5, -1.5, 2.0, 0.25])
    found = ops.grad(fusers.jit(kernel, strict=True))(x)
    assert runs(kernel) == 1
    numpy.testing.assert_allclose(found, ops.grad(kernel)(x), rtol=1e-13)


def test_no_reference_is_lost_or_leaked():
    def kernel(table):
        for i in range(99):
            row = table[i % 2]
            table[0], table[1] = table[1], table[0]
            row[0] = row[1] / (50 - i)

    table = [[0.0, 1.5], [0.0, 2.5]]
    before = sys.getrefcount(table), sys.getrefcount(table[0]) + sys.getrefcount(table[1])
    assert outcome(fusers.jit(kernel, strict=True), __file__, table)[0] is ZeroDivisionError
    after = sys.getrefcount(table), sys.getrefcount(table[0]) + sys.getrefcount(table[1])
    assert after == before and runs(kernel)


def test_another_thread_runs_and_may_empty_the_list():
    def kernel(items):
        while len(items):
            items[0] += 1

    items = [0]

    def empty():
        while items[0] < 1_000_000:
            pass
        items.clear()

    (other := threading.Thread(target=empty)).start()
    assert outcome(fusers.jit(kernel, strict=True), __file__, items)[0] in (type(None), IndexError)
    other.join()
    assert runs(kernel)


def test_a_list_may_hold_the_elements_of_a_tensor():
    def kernel(held):
        items = held.items
        for i in range(1, 9):
            items.append(items[i] * 0.5 + items[i - 1])
        return items

    found = [
        described(each(SimpleNamespace(items=[*ops.array([1.5, 2.5], "f4")])))
        for each in (kernel, fusers.jit(kernel, strict=True))
    ]
    assert found[1] == found[0] and runs(kernel)
