"""A call that goes straight to NumPy gives what its operators would have given, and only then."""

import contextlib
import itertools
import warnings

import numpy
import pytest

import dispatch
import fusers
import ops
from benchmarks import functions
from tests.support import calls
from tests.support.samples import leaves


@contextlib.contextmanager
def whole_route():
    with dispatch.Library("demo") as lib:
        key = lib.define_key("Present")
        lib.fallback(key, dispatch.fallthrough)
        with dispatch.include(key):
            yield


def exactly(value):
    array = numpy.asarray(value)
    strides = [step for step, size in zip(array.strides, array.shape, strict=True) if size > 1]
    if array.dtype.kind == "f":
        # No payload of a NaN is promised. On ARM, NumPy's sort gives another than its partition.
        array = numpy.where(numpy.isnan(array), numpy.copysign(numpy.nan, array), array)
    return array.dtype, array.shape, array.tobytes() if array.dtype != object else 0, strides


@pytest.mark.parametrize("case", calls.CASES, ids=lambda case: case[:40])
@pytest.mark.parametrize("length", [4, 300])
def test_each_call_has_the_same_bits_either_way(case, length, at_once):
    at_once()
    run, _ = calls.compiled(case)
    outcomes = []
    with dispatch.Library("demo") as lib:
        for _ in range(2):
            given = calls.as_tensors(calls.arrays(length))
            outcomes.append([(type(x), exactly(x)) for x in leaves(run(ops, given))])
            outcomes[-1] += map(exactly, given.values())
            # Any user's kernel for a built-in operator sends every call the whole way.
            lib.impl("ops::erf", dispatch.DispatchKey.CUDA, lambda x: x)
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("call", functions.calls())
def test_each_timed_call_has_the_same_bits_either_way(call, at_once):
    def outcome(size):
        given = functions.names(ops, size, is_strided=size == 49)
        numpy.random.seed(0)
        exec(call if "] " in call and "= " in call else f"result = {call}", given)
        results = [*leaves(given.get("result")), given["b"], given["m"]]
        return [(type(x), "empty" in call or exactly(x)) for x in results]

    at_once()
    for size in 25, 49, 900:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            direct = outcome(size)
            with dispatch.Library("demo") as lib:
                lib.impl("ops::erf", dispatch.DispatchKey.CUDA, lambda x: x)
                assert outcome(size) == direct


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "f8", "c16"])
def test_a_mask_with_long_runs_picks_and_places_what_numpy_does(dtype):
    def program(np):
        x, places = np.arange(1000).astype(dtype), np.arange(1000)
        mask = (places % 300 < 200) | (places % 7 == 0)
        picked, spaced = x[mask], x[::-2][mask[:500]]
        x[mask] = picked[::-1]
        x[::2][mask[500:]] = x[-1]
        mask[mask] = mask[: len(picked)].copy()
        return [each.tolist() for each in (picked, spaced, x, mask)]

    assert program(ops) == program(numpy)


UFUNCS = sorted(name for name in dir(ops) if getattr(vars(ops).get(name), "nout", 0) == 1)


@pytest.mark.parametrize("name", UFUNCS)
def test_a_function_of_numbers_gives_what_it_gives_an_element(name):
    function = getattr(ops, name)
    samples = [0.3, -2.5, numpy.inf, numpy.nan, -0.0, 7, -3, numpy.float32(0.7), numpy.int8(-128)]
    samples += [numpy.float64(1e-310), numpy.complex128(1 - 2j), numpy.True_, numpy.int64(5), 2j]
    others = [1.5, 2, 0, -1, numpy.int64(3), numpy.float64(2)] if function.nin > 1 else [None]
    for x, other in itertools.product(samples, others):
        args = [x, other, 2.0][: function.nin]
        try:
            with whole_route():
                wanted = function(*args).to_numpy()
        except (TypeError, ValueError) as error:
            with pytest.raises(type(error)):
                function(*args)
        else:
            got = function(*args)
            assert isinstance(got, numpy.generic) and exactly(got) == exactly(wanted), args


def test_a_users_kernel_is_not_passed_by():
    x, index = ops.arange(4.0), ops.array([1])
    with dispatch.Library("demo") as lib:
        lib.impl("ops::matmul", dispatch.DispatchKey.CPU, lambda a, b: numpy.float64(-1))
        lib.impl("ops::index", dispatch.DispatchKey.CPU, lambda x, index: numpy.array([-2.0]))
        lib.impl("ops::sqrt", dispatch.DispatchKey.CPU, lambda x: numpy.float64(-3))
        assert (x.dot(x), x @ x, x[index].item(), ops.sqrt(4.0)) == (-1, -1, -2, -3)
    assert (x.dot(x), x @ x, x[index].item(), ops.sqrt(4.0)) == (14, 14, 1, 2)


@pytest.mark.parametrize("size", [6, 2000])
def test_a_direct_write_reaches_no_reader_and_takes_overlap_as_numpy_does(size):
    def program(xp):
        x, index = xp.arange(size * 1.0), xp.array([3, 1, 2])
        fusers.evaluate()
        kept = [x * 2, x[:4].copy(), x[index], x.detach() if xp is ops else x.copy()]
        x[index] = x[:3].copy() + 10
        view = x[1:]
        kept.append(view * 1)
        x[index] = x[:3]
        xp.add.at(view, index, 0.5)
        x[1:4] = x[:3]
        x[x > 3] = -1
        with pytest.raises(IndexError):
            x[xp.array([0, size])] = 7.0
        return [each.tolist() for each in (*kept, x, view)]

    assert program(ops) == program(numpy)


@pytest.mark.parametrize("width", [2, 700])
@pytest.mark.parametrize("sign", "+-*/")
@pytest.mark.parametrize(
    "other",
    ["y", "y * 3", "y.T.copy().T", "y[0]", "y[:, :1]", "y.astype('f4')", "2", "x[2, 0]", "x[:8]",
     "x[1:9]", "x[2:10] * 3", "x[0]", "x[5]", "x[5, :1]"],
)  # fmt: skip
def test_an_update_of_rows_has_numpys_bits_and_spares_readers(width, sign, other, at_once):
    def program(np):
        rng = numpy.random.default_rng(0)
        x, y = (np.array(rng.uniform(1, 2, (rows, width))) for rows in (10, 8))
        kept = []
        for turn in range(5):
            exec(f"x[1:9] {sign}= {other}", {"x": x, "y": y})
            if turn == 2:
                kept += x * 2, x[3].copy(), x.detach() if np is ops else x.copy()
        return [exactly(each) for each in (x, y, *kept)]

    at_once()
    with numpy.errstate(all="ignore"):
        assert program(ops) == program(numpy)


@pytest.mark.parametrize("rank", [0, 1, 2])
@pytest.mark.parametrize("shape", [(3, 3), (2, 5), (5, 2)])
def test_a_small_pseudo_inverse_drops_the_singular_values_that_numpy_does(shape, rank):
    matrix = numpy.zeros(shape)
    matrix[range(rank), range(rank)] = [3, 1e-14][:rank]
    matrix[-1, -1] += 1e-20
    numpy.testing.assert_allclose(ops.linalg.pinv(ops.array(matrix)), numpy.linalg.pinv(matrix))


def test_a_write_to_one_of_two_results_does_not_reach_a_reader_of_the_other():
    rows, columns = ops.diag_indices(100_000)
    doubled = rows * 2
    columns[0] = 5
    assert (rows[0], doubled[0]) == (5, 0)


def test_a_long_shuffle_draws_as_numpy_does_and_spares_earlier_readers():
    def program(np):
        rng, x = np.random.default_rng(3), np.arange(50_000.0)
        before = x + 1
        rng.shuffle(x[::-2])
        return before.tolist(), x.tolist(), rng.random()

    assert program(ops) == program(numpy)


@pytest.mark.parametrize("places", [[2, 0, 2], [-1, 0, 1], [0, 1, 3]])
@pytest.mark.parametrize(
    "line", ["x[i] = y", "x[::-1][i] = 5", "x[i] = x", "np.subtract.at(x, i, y)", "i[i] = i + 1"]
)
def test_a_write_to_a_vector_at_indices_is_numpys(places, line):
    def program(np):
        names = {"x": np.arange(3.0), "y": np.array([7.0, 8, 9]), "i": np.array(places), "np": np}
        with contextlib.suppress(IndexError):
            # NumPy 2.2 reads an index while it overwrites it, and can then write out of bounds.
            exec(line if np is ops else line.replace("i[i]", "i[i.copy()]"), names)
        return names["x"].tolist(), names["i"].tolist()

    assert program(ops) == program(numpy)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(1,), (70,), (3000,), (9, 8), (50, 60), (90, 100)])
def test_spreads_and_lengths_have_the_same_bits_either_way(shape, dtype, at_once):
    at_once()
    array = numpy.random.default_rng(0).normal(size=shape).astype(dtype)

    def outcome():
        x = ops.array(array)
        return [
            exactly(function(each, axis=axis))
            for function in (ops.var, ops.std, ops.sum, ops.linalg.norm)
            for each in (x, x.T, x[::-1], x + 1)
            for axis in (None, 0, -1)
        ]

    direct = outcome()
    with whole_route():
        assert outcome() == direct


@pytest.mark.parametrize("length", [6, 100_000])
@pytest.mark.parametrize("odd", [0, 1, -2])
def test_a_mask_with_gaps_is_judged_by_its_own_elements(length, odd, at_once):
    at_once()
    array = numpy.zeros(length, bool)
    array[odd] = True
    assert ops.array(array)[::2].any() == (odd != 1) != ops.array(~array)[::2].all()


@pytest.mark.parametrize(
    "line",
    [
        "r = np.max([s, 1, 2.5])", "r = np.sum([v, v * 2], 0)", "r = np.std([1, 2, 4])",
        "r = [1, 2, 3] * v.astype('f4')", "r = np.exp([[0, 1.0]])", "r = np.add([1], [True])",
        "r = np.atleast_2d([v, v])", "r = np.linalg.norm([3, 4])", "r = np.array(v[::-1].tolist())",
        "r = np.array(s); r += 1", "r = np.asarray(s, 'f4')", "r = np.count_nonzero(v - 1)",
        "r = np.zeros((2, 3)); r[1] = v[None]", "r = np.zeros((2, 3)); r[1] = [1.0, 2, 3]",
        "r = np.zeros(3); r[1] = v[None, :1]", "r = np.zeros(3); r[:] = np.ones((2, 3))",
        "r = np.zeros(2, complex); r[0] = -3; r[1] = 0.5", "r = np.unravel_index(7, (3, 4))",
        "r = np.unravel_index(12, (3, 4))", "r = np.nonzero(np.eye(3, 5, 1)[::-1].copy() > 0)",
        "c = np.arange(-20.0, 20)[:, None]; r = np.signbit(c @ c.T) + np.dot(c, -c.T)",
        "r = np.moveaxis(np.ones((2, 3, 4)), 0, -1).strides", "r = np.mean(v > 0)",
        "r = np.diag(v[::-1] * 1j)", "r = np.diag((v > 0)[::-2])", "r = np.diag(v[:0])",
        "r = np.zeros(3); r[1:] = [[1.0, 2]]", "r = np.zeros(3); r[:] = [v]",
        "r = np.array([[1, 2.5], [1j, s * 1j]])", "r = np.array([v * 1j, [1, 2, s]])",
        "r = np.array([1, s], complex)", "r = np.array([v, v], complex)", "r = np.array([1j], 'd')",
        "r = np.ldexp(1, np.int64(3))", "r = np.lib.scimath.sqrt(v - 1)",
        "import numpy; r = numpy.emath.arcsin(v)",
        "from functools import partial; f = partial(np.add, dtype='f4'); f(v, v); r = f(v, v)",
    ],
)  # fmt: skip
def test_lists_scalars_and_odd_shapes_give_what_numpy_does(line, at_once):
    def outcome(np):
        names = {"np": np, "v": np.arange(3.0), "s": np.arange(3.0)[2]}
        try:
            exec(line, names)
        except (ValueError, TypeError) as error:
            return isinstance(error, ValueError)
        return exactly(names["r"])[:3]

    at_once()
    assert outcome(ops) == outcome(numpy)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "view", ["x", "x.T", "x[1:, :, 1:3]", "x[::-1, 1]", "x[..., ::2]", "x[:0]"]
)
def test_a_new_shape_is_a_view_or_a_copy_as_in_numpy(view, order, at_once):
    def outcome(np, call):
        x = np.arange(24.0).reshape(3, 2, 4).copy()
        result = eval(f"{view}.{call}", {"x": x, "order": order})
        found = exactly(result)[: 4 if result.size else 3]
        result += 100
        return found, x.tolist()

    at_once()
    reshapes = [f"reshape({shape}, order=order)" for shape in ("-1", "2, -1", "(-1, 1, 2)")]
    for call in ["ravel(order)", "ravel(order=order)", "flatten(order)", *reshapes]:
        assert outcome(ops, call) == outcome(numpy, call), call


@pytest.mark.parametrize("target", ["x", "x.T", "x[::-1, 1:]"])
@pytest.mark.parametrize(
    "line",
    [
        "t.sort()", "t.sort(0, kind='stable')", "t.partition(1)", "t.put([0, 5], [-1, -2])",
        "np.put(t, np.array([1, 1]), t[0, :2])", "np.putmask(t, t > 4, [7, 8])",
        "np.place(t, t > 4, [7.0, 8])", "np.copyto(t, t[::-1])", "np.copyto(t, 2, where=t > 4)",
        "np.fill_diagonal(t, [1, 2])", "np.put_along_axis(t, t.argsort()[:, :1], 9, 1)",
    ],
)  # fmt: skip
def test_a_function_that_writes_does_as_numpys_and_spares_readers(target, line, at_once):
    def outcome(np):
        x = np.array(numpy.arange(12.0).reshape(3, 4) * 7 % 12)
        kept, row = x.detach() if np is ops else x.copy(), x[1]
        for _ in range(2):
            assert eval(line, {"np": np, "t": eval(target, {"x": x})}) is None
            # The second time nothing else holds the memory.
            kept = kept.copy()
        return [exactly(each) for each in (x, row, kept)]

    at_once()
    assert outcome(ops) == outcome(numpy)


def test_a_put_that_fails_midway_writes_nothing(at_once):
    at_once()
    x = ops.arange(4.0)
    with pytest.raises(IndexError):
        x.put([0, 9], [5.0, 6.0])
    assert x.tobytes() == numpy.arange(4.0).tobytes()


class Tagged(numpy.ndarray):
    pass


@pytest.mark.parametrize(
    "line",
    [
        "r = np.add(q, x, out=x); assert r is x", "r = np.add(x, x, out=q); assert r is q",
        "r = np.broadcast_arrays(x, q, subok=True)[0]; r[0] = 9", "r = np.linalg.norm(q)",
        "r = np.concatenate([x[::-1], words])", "np.copyto(x[1:], q[:2])", "r = x * q",
        "r = np.where(x > 0, words, 'z')", "r = np.zeros(2, object)", "r = np.array(['a', 1])",
        "r = np.atleast_1d(words, x)[1]; r += 1", "r = np.unique(words, return_counts=True)[1]",
    ],
)  # fmt: skip
def test_a_call_that_numpy_gets_shares_and_writes_as_it_does_there(line):
    def outcome(np):
        x, q = np.arange(3.0), numpy.arange(5.0, 8).view(Tagged)
        names = {"np": np, "x": x, "q": q, "words": numpy.array(list("aba")), "r": x}
        doubled = x * 2
        exec(line, names)
        r = names["r"]
        kind = isinstance(r, np.ndarray), isinstance(r, Tagged), r.dtype
        return kind, [each.tolist() for each in (r, x, q, doubled)]

    with whole_route():
        watched = outcome(ops)
    assert outcome(ops) == watched == outcome(numpy)


@pytest.mark.parametrize(
    "line",
    [
        "r = n; r += x; assert r is n", "r = np.add(x, 1, out=n); assert r is n", "x *= n; r = x",
        "r = n[1:]; r -= np.asarray(n)[:-1]", "r = np.add(n[::-1], n, out=n)", "r = n * x; n += 1",
        "r = np.sqrt(n); n[0] = 1", "r = np.dot(n, x)", "r = np.outer(n, n).T @ x", "r = n @ x",
        "r = n.astype(int); r += x", "n.flags.writeable = False; n += x", "r = n[:2]; r += x",
        "r = np.exp(n[0, ...] * 0)", "r = n.astype('f4'); r /= x + 1", "r = np.add(n, x, out=(x,))",
    ],
)  # fmt: skip
def test_numpys_small_arrays_are_read_and_written_at_the_call(line, at_once):
    def outcome(np):
        names = {"np": np, "x": np.arange(3.0), "n": numpy.array([4.0, 9, 16])}
        try:
            exec(line, names)
        except (ValueError, TypeError) as error:
            names["r"] = isinstance(error, ValueError)
        return [exactly(names[name]) for name in "rxn"]

    at_once()
    assert outcome(ops) == outcome(numpy)


@pytest.mark.parametrize("shape", [(3, 5), (40, 30)])
@pytest.mark.parametrize("dtype", ["?", "i1", "i4", "i8", "f4"])
def test_sums_and_products_of_mixed_dtypes_are_numpys_either_way(dtype, shape, at_once):
    drawn = numpy.random.default_rng(0).integers(-(1 << 60), 1 << 60, shape)
    given = drawn % 2 == 0 if dtype == "?" else drawn.astype(dtype)
    whole = given if given.dtype.kind == "b" else (drawn % 9).astype(dtype)

    def program(np):
        x, y, weights = np.array(given), np.array(whole), np.ones(shape[::-1])
        sums = [f(each, axis) for f in (np.sum, np.mean) for each in (x, x.T) for axis in (0, 1)]
        return [*sums, x.sum(), x.var(0)], [np.dot(y, weights), weights @ y, y.T @ weights[0]]

    at_once()
    sums, products = program(ops)
    with dispatch.Library("demo") as lib:
        lib.impl("ops::erf", dispatch.DispatchKey.CUDA, lambda x: x)
        assert [*map(exactly, program(ops)[0])] == [*map(exactly, sums)]
    wanted_sums, wanted_products = program(numpy)
    assert [*map(exactly, products)] == [*map(exactly, wanted_products)]
    for got, wanted in zip(sums, wanted_sums, strict=True):
        assert got.dtype == wanted.dtype
        numpy.testing.assert_allclose(got, wanted, 1e-4 if dtype == "f4" else 1e-12)


@pytest.mark.parametrize("order", "CF")
def test_a_small_array_of_numpys_is_read_at_the_call_in_its_own_order(order):
    def program(np):
        given, x = numpy.arange(6.0).reshape(2, 3).copy(order), np.ones((2, 3), order=order)
        results = [np.array(given), x * given, np.sum(given, 0), np.dot(x.T, given)]
        results += [np.concatenate([given, x]), np.stack([given, given]), np.hstack([x, given])]
        given[...] = -1
        return [*map(exactly, results)]

    assert program(ops) == program(numpy)
