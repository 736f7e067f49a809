"""`einsum` and its relatives agree with NumPy in memory order, range and keywords."""

import numpy
import pytest

import ops
from tests.support.samples import assert_close, moving_strides


def random_call(rng):
    sizes = dict(zip("abcde", rng.integers(1, 5, 5), strict=True))
    inputs = ["".join(rng.choice(list(sizes), rng.integers(4))) for _ in range(rng.integers(1, 4))]
    labels = rng.permutation(sorted(set("".join(inputs))))
    output = "".join(labels[: rng.integers(len(labels) // 2, len(labels) + 1)])
    orders = [rng.permutation(len(each)) for each in inputs]
    bases = [
        rng.integers(-3, 4, [sizes[each[axis]] for axis in order]).astype(float)
        for each, order in zip(inputs, orders, strict=True)
    ]
    return f"{','.join(inputs)}->{output}", bases, [tuple(each.argsort()) for each in orders]


@pytest.mark.parametrize(
    "options", [{}, {"optimize": True}, {"order": "A"}, {"order": "F"}], ids=str
)
def test_einsum_lays_its_result_out_as_numpy_does(options):
    rng = numpy.random.default_rng(0)
    for _ in range(300):
        subscripts, bases, axes = random_call(rng)
        got, want = (
            np.einsum(subscripts, *map(np.transpose, map(np.array, bases), axes), **options)
            for np in (ops, numpy)
        )
        assert got.tolist() == want.tolist(), subscripts
        assert moving_strides(got) == moving_strides(want), (subscripts, axes, want.shape)


RANGE = {
    "regrouped factors": lambda np: np.einsum(
        "ij,j,j->i", np.full((3, 2), 1e-300), np.full(2, 1e200), np.full(2, 1e200)
    ),
    "an early sum": lambda np: np.einsum("i,j->", np.array([numpy.inf]), np.array([2.0, -1])),
    "a negative zero": lambda np: np.signbit(np.einsum("i,i->i", -np.zeros(2), np.ones(2))),
    "einsum in float16": lambda np: np.einsum(
        "i,i", np.array([300, 300], "f2"), np.array([300, -299], "f2")
    ),
    "vecdot in float16": lambda np: np.vecdot(
        np.array([300, 300], "f2"), np.array([300, -299], "f2")
    ),
    "norm in float16": lambda np: np.linalg.norm(np.full(1000, 1e-4, "f2")),
}


@pytest.mark.parametrize("case", RANGE)
def test_no_grouping_or_narrow_dtype_changes_a_value(case):
    assert_close(RANGE[case](ops), RANGE[case](numpy), ulps=2)
