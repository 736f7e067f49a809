"""At a tie, vectors that weight themselves are refused, and what only looks so has its gradient."""

import contextlib

import numpy
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import dispatch
import ops
from tests.support.ties import (
    DATA,
    FACTORINGS,
    METRIC,
    STEP,
    assert_is_slope,
    curved,
    loss_of,
    matrices,
    one_element,
)

SELF_WEIGHTED = [
    "v * (r + 1) ** 2 @ vt",
    "v * (r - 1) @ vt",
    "v * r ** 2 @ vt - v * r @ vt",
    "v * (r + w) @ vt",
    "v * (np.linalg.eigvalsh(a) + w) @ vt",
    "v @ np.diag(r) @ vt",
    "v @ (r[:, None] * vt)",
    "np.einsum('ij,j,jk', v, r, vt)",
    "x @ v * r @ vt",
    "((data @ v) * (vt @ data.T).T) @ r",
    "q = (data @ v) * (vt @ data.T).T; ((q - r) ** 2).sum(1) - (q ** 2).sum(1)",
    "v @ ((vt @ a @ v) * np.eye(4)) @ vt",
    "v @ np.where(np.eye(4) > 0, vt @ a @ v, 0) @ vt",
    "m = vt @ a @ v; off = m.copy(); np.fill_diagonal(off, 0); v @ (m - off) @ vt",
    "v * (vt @ a @ v)[np.arange(4), np.arange(4)] @ vt",
    "d = np.zeros((4, 4), r.dtype); d[np.arange(4), np.arange(4)] = r; v @ d @ vt",
    "v @ np.linalg.solve(np.diag(r + 1), vt)",
    "v @ (vt @ b @ v / (r + r[:, None] + 1)) @ vt",
    "y = np.concatenate([a + np.eye(4), -a - np.eye(4)]) @ v; v / y.std(0) @ vt",
    "v = v / np.linalg.norm(v, axis=0); v * np.einsum('ij,ik,jk->j', v, a, vt) @ vt",
    "p = v.T[:, :, None] * vt[:, None]; np.tensordot((p * a).sum((1, 2)), p, 1)",
    "sum(vt[i] @ a @ v[:, i] * np.outer(v[:, i], vt[i]) for i in range(4))",
    "v * np.stack([vt[i] @ a @ v[:, i] for i in range(4)]) @ vt",
    "r = np.zeros_like(r); "
    "for i, j, k in np.ndindex(4, 4, 4): r[i] += vt[i, j] * a[j, k] * v[k, i]; "
    "v * r @ vt",
    "h = np.cos(x @ v[:, -1]).sum(); v * (h * (r - 1)) @ vt",
    "q = np.linalg.qr(v)[0]; q * (np.diag(q.T @ a @ q) - 1) @ q.T",
    # Sums over a part of the tie, whose jumps cancel.
    "p = v[:, 1:] @ vt[1:]; q = np.eye(4) - p; p @ a @ p + q @ a @ q",
    "sum((r[i] + r[3]) * np.outer(v[:, i], vt[i]) for i in range(2))",
    "sum((v * e @ vt) * (r @ e) for e in np.eye(4))",
]


@pytest.mark.parametrize("kind", FACTORINGS)
@pytest.mark.parametrize("text", SELF_WEIGHTED)
def test_tied_vectors_that_weight_themselves_are_refused(text, kind):
    a = matrices(1, 2)[1]
    assert_is_slope(ops.grad(loss_of(ops, text, kind))(a), loss_of(numpy, text, kind), a)
    for total in (curved, one_element):
        slope = ops.grad(loss_of(ops, text, kind, total))
        for a in (*matrices(1, 1), matrices(0, 0)[0]):
            with pytest.raises(LinAlgError, match="derivative"):
                slope(a)


@pytest.mark.parametrize("kind", FACTORINGS)
@pytest.mark.parametrize("total", [curved, one_element])
def test_the_squares_of_such_weights_lose_no_slope_only_at_zero(total, kind):
    loss = loss_of(ops, "v * r ** 2 @ vt", kind, total)
    reference = loss_of(numpy, "a @ a", kind, total)
    for a in matrices(1, 1):
        with pytest.raises(LinAlgError, match="derivative"):
            ops.grad(loss)(a)
    for a in (matrices(1, 2)[1], matrices(0, 0)[0]):
        assert_is_slope(ops.grad(loss)(a), reference, a)


def assert_right_or_refused(text, kind, points, totals=(curved, one_element)):
    for total in totals:
        slope, reference = (
            ops.grad(loss_of(ops, text, kind, total)),
            loss_of(numpy, text, kind, total),
        )
        assert_is_slope(slope(apart := matrices(1, 2)[1]), reference, apart)
        for a in points:
            with contextlib.suppress(LinAlgError):
                assert_is_slope(slope(a), reference, a)


@pytest.mark.parametrize(
    "text",
    [
        "v = np.clip(v, -2, 2); v * np.diag(v.T @ a @ v) @ v.T",
        "(r[1] - r[0]) * (np.outer(v[:, 1], vt[1]) - np.outer(v[:, 0], vt[0]))",
        "(w[1] - w[0]) * (np.outer(v[:, 1], vt[1]) - np.outer(v[:, 0], vt[0]))",
        "v * np.stack([r[i] - r[3] for i in range(4)]) @ vt",
        "v * np.stack([np.roll(r, -i)[0] for i in range(4)]) @ vt",
        "v * sum(r[i] * np.eye(4)[i] for i in range(4)) @ vt",
        "v * r.reshape(2, 2).T.copy().T.ravel() @ vt",
        "v, a = np.kron(v, np.eye(2)), np.kron(a, np.eye(2)); v * np.diag(v.T @ a @ v) @ v.T",
        "v * np.exp(-np.outer(np.arange(3), np.linalg.eigvalsh(a))).sum(0) @ vt",
        "v * (np.log(w) * np.trace(vt @ a @ v)) @ vt + w[-1]",
        "v * np.sqrt(w) @ vt + np.trace(vt @ a @ v)",
    ],
)
def test_no_way_of_writing_the_weights_loses_their_slope(text):
    assert_right_or_refused(text, "eigh", matrices(1, 1))


@pytest.mark.parametrize("kind", ["eigh", "svd"])
@pytest.mark.parametrize(
    "text",
    [
        "(v * np.sqrt(w) @ vt)[0, 1] + (v / w @ vt)[0, 0]",
        "(v @ np.diag(np.sqrt(w)) @ vt)[0, 1] + (v[:, w < 2] @ vt[w < 2])[0, 0]",
        "s, t = v * np.sqrt(w) @ vt, v / w @ vt; s[0, 1] + (s + t)[0, 0] - (s + t)[1, 1]",
        "s = v * np.stack([np.sqrt(w), 1 / w])[:, None] @ vt; s[0, 0, 1] + s[1, 0, 0]",
        "y = v * np.sqrt(w); (y @ vt)[0, 1] + (y * w @ vt)[0, 0]",
        "y = v * np.sqrt(w); (y @ vt)[0, 0] + (y @ y.T)[0, 1]",
        "s = v * np.sqrt(w) @ vt; s[0, 1] + s[0, 0]",
    ],
)
def test_one_function_of_the_matrix_does_not_lend_its_slope_to_another(text, kind):
    for a in (*matrices(1, 1), numpy.eye(4)):
        assert_is_slope(ops.grad(loss_of(ops, text, kind))(a), loss_of(numpy, text, kind), a)


@pytest.mark.parametrize("kind", ["eigh", "svd"])
def test_nor_to_a_projector_that_may_split_the_tie(kind):
    text = "(v @ np.diag(np.sqrt(w)) @ vt)[0, 1] + (u @ ut)[0, 0]"
    assert_right_or_refused(text, kind, (*matrices(1, 1), numpy.eye(4)), [curved])


def a_few_steps_apart(level):
    """Diagonal, so that every LAPACK finds the same two values."""
    return [numpy.diag([level + k * 2.0**-52, level + (k + 1) * 2.0**-52, 3, 4]) for k in (1, 2)]


@pytest.mark.parametrize("kind", ["eigh", "eig"])
@pytest.mark.parametrize(
    ("weights", "level"),
    [
        *[(text, 1) for text in ("np.sqrt(w) - 1", "w - 1 / w * 1 / w", "np.log(w)")],
        *[(text, 0) for text in ("np.exp(w / 3) - 1", "np.log(1 + w)", "w / w.sum()")],
    ],
)
def test_weights_that_are_rounding_error_are_not_divided_by_the_gap(weights, level, kind):
    text = f"v * ({weights}) @ vt"
    for a in (*a_few_steps_apart(level), matrices(level, level)[1]):
        for total in (curved, one_element):
            slope = ops.grad(loss_of(ops, text, kind, total))(a)
            assert_is_slope(slope, loss_of(numpy, text, kind, total), a)


@pytest.mark.parametrize(
    ("weights", "level"),
    [("np.sqrt(w) - 1", 1), ("w - 1 / w * 1 / w", 1), ("np.exp(w / 3) - 1", 0)],
)
def test_nor_are_those_of_singular_vectors(weights, level):
    points = *a_few_steps_apart(level), matrices(level, level)[1]
    assert_right_or_refused(f"v * ({weights}) @ vt", "svd", points)


@pytest.mark.parametrize("unit", [1, 9])
@pytest.mark.parametrize("text", ["np.exp(s) - np.exp(-s)", "np.tanh(s)"])
def test_a_long_vector_is_not_divided_by_a_value_that_its_weight_has_lost(text, unit):
    def loss(np, a):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        return (u * eval(text, {"np": np, "s": s / unit}) @ vh * DATA).sum()

    a = DATA[:, :3] @ STEP[:3]
    above, below = (loss(numpy, a + h * DATA[::-1]) for h in (1e-6, -1e-6))
    slope = ops.grad(lambda a: loss(ops, a))(a)
    assert (slope * DATA[::-1]).sum() == pytest.approx((above - below) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("kind", ["eigh", "svd"])
@pytest.mark.parametrize("total", [lambda x: x[0], one_element, curved])
@pytest.mark.parametrize("weights", ["w + 1 / w", "(w - 1) ** 2"])
def test_weights_that_are_flat_at_the_tie_still_curve(weights, total, kind):
    with pytest.raises(LinAlgError):
        ops.hessian(loss_of(ops, f"v * ({weights}) @ vt", kind, total))(matrices(1, 1)[0])


@pytest.mark.parametrize("other", [METRIC, matrices(1, 1)[1]])
def test_a_large_matrix_of_a_stack_does_not_drown_a_small_one(other):
    def element(a, text):
        w, v = ops.linalg.eigh(a)
        return (v * eval(text, {"w": w, "v": v, "a": a})[:, None] @ v.mT)[:, 1, 0].sum()

    stack = numpy.stack([numpy.eye(4), 100 * other]).astype("f4")
    assert ops.grad(element)(stack, "w**3")[0, 1, 0] == pytest.approx(3)
    with pytest.raises(LinAlgError):
        ops.grad(element)(stack, "(v.mT @ a @ v).diagonal(0, 1, 2) ** [[1], [3]]")


def test_tied_vectors_may_be_inverted():
    text = "u @ np.linalg.pinv(u) @ x.T"
    for a in matrices(1, 1):
        assert_is_slope(ops.grad(loss_of(ops, text))(a), loss_of(numpy, text), a)


def test_a_root_of_a_float32_covariance_of_low_rank_has_its_gradient():
    def loss(np, x):
        w, v = np.linalg.eigh(x.T @ x)
        return (v * np.sqrt(np.maximum(w, 1e-12)) @ v.T * STEP.astype(x.dtype)).sum()

    for x in DATA.reshape(3, 2, 4):
        slope = ops.grad(lambda x: loss(ops, x))
        assert_allclose(slope(x.astype("f")), slope(x), atol=0.02)


SMOOTH = [
    "np.trace(ut @ a @ b @ u) * (u @ ut)",
    "np.tanh(x - x @ u @ ut) @ u @ ut",
    "(x @ u).var(0).sum()",
    "np.linalg.norm(x @ u, axis=1)",
    "(abs(np.fft.fft(x @ u, axis=0)) ** 2).sum(1)",
    "np.einsum('ni,ik,kj->nj', x, u, ut)",
    "u @ np.linalg.solve(ut @ (a + b) @ u, ut @ x.T)",
    "m = ut @ (a + b) @ u; u @ np.linalg.inv(m) @ ut * np.linalg.slogdet(m)[1]",
    "m = (ut @ (a + b) @ u).ravel(); m @ m",
    "u = u / np.linalg.norm(u, axis=0) * np.sign((x @ u)[0]); x @ u @ u.T",
    "q = np.linalg.qr(u)[0]; x @ q @ q.T",
    "u = np.take_along_axis(v, np.argsort(w)[None, :2], 1); x @ u @ u.T",
    "x @ v[:, w < 2] @ vt[w < 2]",
    "sum(np.outer(x @ v[:, i], vt[i]) for i in range(4))",
    "u = np.stack([v[:, 1], v[:, 0]], 1); x @ u @ u.T",
    "u = np.zeros((4, 2)); for i in range(2): u[:, i] = v[:, 1 - i]; x @ u @ u.T",
    "v = v.copy(); v[:, -1] *= np.sign(np.linalg.det(v @ vt)); (a - v @ vt) ** 2",
    "v * np.stack([a[0, 0], a[0, 0], a[1, 2], a[3, 3]]) @ vt",
    "np.cos(x @ v)[:, 2:]",
    "np.cos(x @ (v * (w > 2)))",
    "np.cos(x @ v[:, -1]).sum() * x @ u @ ut",
    "(v * r)[:, 2:] @ vt[2:]",
    "z = x @ v; z[:, 3] ** 4 + np.sqrt(z[:, 0] ** 2 + z[:, 1] ** 2)",
    "p = v @ vt; np.sin(a @ (p - 2 * (np.linalg.det(p) < 0) * np.outer(v[:, 0], vt[0])))",
    "r.sum()",
    "np.hypot(x @ v[:, 0], x @ v[:, 1])",
    "np.tanh(x - np.outer(x @ v[:, 0], vt[0]) - np.outer(x @ v[:, 1], vt[1]))",
    "((ut @ ((a + b) @ v[:, 3])) ** 2).sum()",
    "x @ np.nan_to_num(u) @ ut",
    "np.cross(x[:2, :3] @ u[:3] @ u.T[:, :3], x[2:4, :3]) * np.cross(*(x[:3] @ u).T)[0] ** 2",
    "y = np.linalg.solve(np.linalg.cholesky(u.T @ (a + b) @ u), u.T); y.T @ y",
]


@pytest.mark.parametrize("kind", ["eigh", "svd"])
@pytest.mark.parametrize("text", SMOOTH)
def test_what_sums_over_tied_vectors_or_leaves_them_out_has_two_derivatives(text, kind):
    slope, reference = ops.grad(loss_of(ops, text, kind)), loss_of(numpy, text, kind)
    for a in matrices(1, 1):
        assert_is_slope(slope(a), reference, a)
    curvature = ops.grad(lambda a: (slope(a) * STEP).sum())(a)
    below, at, above = (reference(a + h * STEP) for h in (-1e-4, 0, 1e-4))
    expected = (above - 2 * at + below) / 1e-8
    assert (curvature * STEP).sum().item() == pytest.approx(expected, rel=1e-4, abs=1e-3)


def test_a_curvature_of_the_vectors_own_values_is_not_left_out():
    with pytest.raises(LinAlgError, match="off the tie"):
        ops.hessian(loss_of(ops, "(r ** 2).sum()"))(matrices(1, 1)[0])


def test_a_matrix_of_a_stack_that_is_left_out_may_tie():
    def loss(np, points):
        normals = np.linalg.eigh(points.mT @ points)[1][..., 0]
        return np.where([True, False], abs((points[:, 0] * normals).sum(-1)), 0).sum()

    points, step = numpy.stack([DATA[:4], 0 * STEP]), numpy.stack([STEP, STEP])
    change = (loss(numpy, points + 1e-6 * step) - loss(numpy, points - 1e-6 * step)) / 2e-6
    assert (ops.grad(lambda x: loss(ops, x))(points) * step).sum() == pytest.approx(change)


def test_a_matrix_that_is_left_out_beside_a_tied_one_may_hold_nan():
    def element(a):
        w, v = ops.linalg.eigh(a)
        return ops.where([True, False], (a @ v * ops.exp(w)[:, None] @ v.mT)[:, 1, 0], 0).sum()

    slope = ops.grad(element)(numpy.stack([numpy.eye(2), numpy.full((2, 2), numpy.nan)]))
    assert_allclose(slope, [[[0, 0], [2 * numpy.e, 0]], [[0, 0], [0, 0]]])


def test_stacked_factors_of_separate_calls_meet_their_own_values():
    def loss(np, stack):
        w, v = map(np.stack, zip(*map(np.linalg.eigh, stack), strict=True))
        return curved((v * np.exp(w)[:, None] @ v.mT).ravel())

    stack = numpy.stack(matrices(1, 1))
    assert_is_slope(ops.grad(lambda x: loss(ops, x))(stack), lambda x: loss(numpy, x), stack)


def test_a_table_of_the_values_is_no_mask():
    text = "v @ (vt @ b @ v / (w + w[:, None])) @ vt"
    assert_is_slope(ops.grad(loss_of(ops, text))(numpy.eye(4)), loss_of(numpy, text), numpy.eye(4))


def test_a_matrix_function_in_the_span_of_tied_vectors_has_its_gradient():
    def loss(np, expm, a):
        u = np.linalg.eigh((a + a.T) / 2)[1][:, :2]
        return curved((u @ expm(u.T @ (a + METRIC) @ u / 9) @ u.T).ravel())

    a = matrices(1, 1)[1]
    slope = ops.grad(lambda a: loss(ops, ops.scipy.linalg.expm, a))(a)
    assert_is_slope(slope, lambda a: loss(numpy, scipy.linalg.expm, a), a)


@pytest.mark.parametrize("step", ["z = z + 0.01 * z * (z * z).sum()", "z = z + 0.01 * z * w"])
def test_the_checks_of_a_time_loop_grow_as_the_loop_does(step):
    counts, a = [], matrices(1, 1)[1] / 9
    for steps in (5, 10, 15):
        text = f"z = x @ v / 9; for _ in range({steps}): {step}; z @ vt"
        with dispatch.record(below=dispatch.DispatchKey.Autograd) as calls:
            slope = ops.grad(loss_of(ops, text))(a)
        counts.append(len(calls))
        assert_is_slope(slope, loss_of(numpy, text), a)
    assert counts[2] - counts[1] < 1.1 * (counts[1] - counts[0])


def test_a_long_stable_recurrence_does_not_pass_for_rounding_error():
    text = "y = z = x @ v; for _ in range(60): y, z = z, 2 * z - y - 0.01 * w * z; z @ v.T"
    a = matrices(1, 1)[1]
    assert_is_slope(ops.grad(loss_of(ops, text))(a), loss_of(numpy, text), a)


def test_a_chain_of_tied_factorings_has_its_gradient():
    def loss(np, a):
        for _ in range(4):
            w, v = np.linalg.eigh((a + a.T) / 2)
            a = v * np.log(1 + w) @ v.T
        return curved(a.ravel())

    for a in (*matrices(1, 1), *matrices(0, 0)):
        assert_is_slope(ops.grad(lambda a: loss(ops, a))(a), lambda a: loss(numpy, a), a)
