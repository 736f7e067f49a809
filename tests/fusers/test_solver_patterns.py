"""What solvers do beside plain arithmetic shares launches and plans, and gives NumPy's values."""

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fusers
import ops
from fusers.common.deferring.specialisations import forget_plans
from tests.support.fusion import bits, launches_of, random_tensors

N = 40_000


@pytest.fixture(autouse=True)
def first_tier(compile_mode):
    compile_mode("never")


def agree(program, *arrays):
    """Runs it under both, and returns the launches that it took."""
    tensors = [ops.array(each) for each in arrays]
    launches, got = launches_of(program, ops, *tensors)
    copies = [each.copy() for each in arrays]
    for ours, theirs in zip([*got, *tensors], [*program(numpy, *copies), *copies], strict=True):
        assert_array_equal(numpy.asarray(ours), theirs, strict=True)
    return launches


def normal(*shape):
    return numpy.random.default_rng(sum(shape)).normal(size=shape)


@pytest.mark.parametrize(
    "keys",
    [
        [numpy.s_[:, k] for k in range(4)],
        [numpy.s_[:, k] for k in (3, 1)],
        [numpy.s_[:N:4, 1], numpy.s_[1:N:4, 1]],
        [numpy.s_[:9000], numpy.s_[-9000:]],
    ],
)
def test_evenly_spaced_writes_to_one_base_share_a_launch(keys):
    def program(xp, field, x):
        for k, key in enumerate(keys):
            field[key] = x * k + 1
        return [field]

    assert agree(program, normal(N, 4), normal(*numpy.empty((N, 4))[keys[0]].shape)) == 1


def test_components_that_cover_a_new_array_save_its_fill():
    def program(xp, x):
        field = xp.zeros((N, 3))
        for k in range(3):
            field[:, k] = x + k
        return [field]

    assert agree(program, normal(N)) == 1


@pytest.mark.parametrize("between", ["", "old = v[:, 2] * 2", "kept = v.copy()", "x += 1"])
@pytest.mark.parametrize("second", ["v[:, 1]", "v[:, 0]", "v[::-1, 1]"])
@pytest.mark.parametrize("source", ["x * 3", "old + 1", "v[:, 0] + x", "v[:, 2] + x"])
def test_writes_that_meet_keep_their_order(between, second, source):
    def program(xp, v, x):
        names = {"v": v, "x": x, "kept": x}
        exec(f"old = v[:, 0] + 0\nv[:, 0] = x + 2\n{between}\n{second} = {source}", names)
        exec("v[:, 2] = old * x", names)
        return names["old"], names["kept"]

    agree(program, normal(N, 3), normal(N))


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "f8", "c16"])
@pytest.mark.parametrize("kind", ["i8", "i4", "u1", "i1"])
def test_a_gather_runs_in_the_loop_that_uses_it(dtype, kind):
    table = (normal(120, 100) * 3).astype(int).astype(dtype)
    i, j = numpy.random.default_rng(0).integers(0, 99, (2, N)).astype(kind)
    assert agree(lambda xp, f, i, j: [f[i, j] * f[1:, ::-1][i, 5]], table, i, j) <= 4
    tensors = ops.array(table), ops.array(i)
    assert "take(" in fusers.explain(tensors[0][3][tensors[1]] * 2)


@pytest.mark.parametrize("kind", ["i8", "i1"])
def test_a_gather_checks_its_indices_at_the_call(kind):
    indices = numpy.zeros(N, kind)
    indices[-1] = -1
    agree(lambda xp, x, i: [x[i] + 1], normal(300), indices)
    for wrong in (100, -101):
        indices[-1] = wrong
        with pytest.raises(IndexError):
            ops.ones(100)[ops.array(indices)]


@pytest.mark.parametrize(
    "then",
    [
        "x[5] = 9", "x *= 2", "i[:] = 0", "numpy.asarray(i)[:] = 10**9", "numpy.asarray(x)[:] = 1",
        "x[1:] = y[1:]", "x[:] = x + y", "x = x * 2 + y", "x[i] = y + 1",
    ],
)  # fmt: skip
def test_a_pending_gather_keeps_the_values_of_its_call(then):
    def program(xp, x, i):
        names = {"x": x.copy(), "i": i.copy(), "numpy": numpy}
        exec(f"y = x[i] + 1\n{then}", names)
        return names["x"], names["y"]

    agree(program, normal(N), numpy.random.default_rng(0).permutation(N))


@pytest.mark.parametrize(
    ("update", "fuses"),
    [
        ("x[m] += 2", True),
        ("x[m] = y[m]", True),
        ("x[y > 0] = x[m] * y[y > 0] - 1", True),
        ("x[m] = y[::-1][m[::-1]]", False),
        ("x[m] = y[m][::-1] + 1", False),
        ("x[m] = y[m] - y[m].max()", False),
        ("t = x[m]; x[0] = 7; y[m] = t * 2", False),
    ],
)
def test_an_update_under_a_mask_is_one_loop(update, fuses):
    def program(xp, x, y, m):
        exec(update, {"x": x, "y": y, "m": m})
        if xp is ops and fuses:
            assert "where(" in fusers.explain(x)
        return [x]

    y = normal(200, 201)
    agree(program, y.T.reshape(y.shape) * 3, y, y > 0)


def test_a_source_picked_by_another_mask_must_fit():
    x = ops.array(normal(N))
    with pytest.raises(ValueError, match=r"shape|values"):
        x[x > 0] = x[x > -1] + 1


def test_vectors_of_many_lengths_share_a_plan():
    (x,), (a,) = random_tensors((2 * N,))
    totals, plans = [], []
    forget_plans()
    fusers.reset_stats()
    for n in range(33_000, 65_536, 1111):
        y = x[:n] * x[n:0:-1] + 1
        centred = y - y.max(keepdims=True)
        total = centred.sum()
        wanted = a[:n] * a[n:0:-1] + 1
        assert_array_equal(numpy.asarray(centred), wanted - wanted.max())
        totals.append((total, wanted - wanted.max()))
        plans.append(fusers.stats().plans)
    # The first length gets its own, and the second gets those that serve the rest.
    assert 0 < plans[1] == plans[-1] == 2 * plans[0]
    for total, terms in totals:
        assert bits(total) == bits(ops.array(terms, ndmin=2).sum())


@pytest.mark.parametrize("shape", [(3001, 100), (1100, 300), (70_001, 5)])
def test_rows_and_then_columns_take_one_pass(shape):
    def program(p):
        shares = p / p.sum(1, keepdims=True)
        return shares, shares.sum(0)

    array = numpy.abs(normal(*shape))
    launches, (shares, totals) = launches_of(program, ops.array(array))
    assert launches == 1
    assert_allclose(numpy.asarray(shares), program(array)[0], rtol=1e-14)
    assert bits(totals) == bits(ops.array(shares).sum(0))


@pytest.mark.parametrize("mode", ["never", "wait"])
def test_components_are_used_where_they_lie(mode, compile_mode):
    def program(xp, e, h):
        e[1:, :, 0] += (h[1:, :, 1] - h[:-1, :, 1]) * h[1:, :, 2]
        if xp is ops:
            assert "[3 * i]" in fusers.explain(e)
        return [e]

    compile_mode(mode)
    agree(program, normal(70, 150, 3), normal(70, 150, 3)[::-1].copy())


@pytest.mark.parametrize(
    "line",
    [
        "y = xp.roll(x, (1, -3), (0, 1))",
        "y = xp.block([[x, x * 2], [x[:5], x[:5]]])",
        "row = xp.hstack([x, x + 1]); y = xp.vstack([row, row]); y += row.sum(0) * 0",
        "y = xp.vstack([xp.hstack([x > 0, x < 1]), xp.hstack([x, x])])",
        "y = xp.pad(x * 2, ((1, 0), (2, 3)), constant_values=7)",
        "y = xp.zeros((401, 402)); z = y + 1; y[1:, 1:-1] = x + y[:-1, 2:]; y += z",
        "t = x.reshape(-1, 4); y = t[:, :3, None] * t[:, None, 1:]; y.mT[:, 1:] += t[:, None, :3]",
    ],
)
def test_blocks_and_borders_are_numpys(line):
    def program(xp, x):
        exec(line, names := {"xp": xp, "x": x})
        return [names["y"]]

    agree(program, normal(400, 400))


def test_a_roll_on_two_axes_and_a_pad_copy_once():
    (x,), _ = random_tensors((400, 400))
    assert fusers.explain(ops.roll(x, (1, 1), (0, 1))).count("stores") == 1
    assert launches_of(ops.pad, x, 1)[0] == 1
