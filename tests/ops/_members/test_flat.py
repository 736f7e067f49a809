"""`x.flat` against NumPy's flat iterator."""

import numpy
import pytest

import ops
from tests.support.samples import leaves
from tests.support.versions import NUMPY

LAYOUTS = [
    "x",
    "x.T",
    "x[::-1, ::2]",
    "x[:, 1]",
    "x.reshape(2, 1, -1, 3).T",
    "x[:0]",
    "x[1, 1, ...]",
]
USES = """
    f == 1, f != 1, f < 2, f <= 2, 2 < f, f >= x.ravel(), f == x.flat, f == None, x.ravel() == f
    list(f), list(f), f.index, len(f), f.base is x, isinstance(f, np.flatiter)
    [(f.index, f.coords, next(f)) for _ in range(len(f))]
    next(f), f[0], f.index, next(f), f == 0, f.copy(), f.index
    f[...], f[:], f[1::5], f[::-1], f[[]], f[x.ravel() > 3]
    f[-1], f[0,], f[np.array(0)], f[np.int8(0)], f[[0, -1]], f[np.zeros((3, 2), 'u1').T].strides
    f[:].fill(7), f[:1].fill(7), f.copy().fill(7)
    np.sum(f), np.array(f), x.ravel() + f
    f[-1] = 9
    f[::2] = 9
    f[1::3] = [7, 8]
    f[...] = np.arange(5)
    f[:] = []
    f[[[0, -1], [0, 0]]] = [7, 8, 9]
    f[x.ravel() > 3] = [7, 8]
    f[:] = (x + 1).flat
    x.flat = [1, 2]
    f[0] = [1]
    f[0] = 1j
    f[[0, len(f)]]
    f[[0, -len(f) - 1]]
    f[len(f)]
    f[0, 0]
    f[None]
    f[np.ones(1)]
    f.index = 1
    del f[0]
    hash(f)
    np.broadcast_to(x, x.shape).flat[:0] = 1
"""
# Earlier releases give the base's shape, crash, and give a ValueError.
if NUMPY >= (2, 4):
    USES += "f[()]\nf[()] = 1\nf[np.ones(len(f) + 1, bool)]"


def outcome(np, rows, layout, use):
    base = np.arange(rows * 3.0).reshape(rows, 3)
    x = eval(layout, {"x": base})
    names = {"np": np, "x": x, "f": x.flat, "result": None}
    try:
        exec(use if " = " in use or use.startswith("del") else f"result = {use}", names)
    except (AttributeError, IndexError, StopIteration, TypeError, ValueError) as error:
        return type(error)
    return [
        (each.dtype, each.tolist()) if hasattr(each, "dtype") else each
        for each in leaves([names["result"], base])
    ]


@pytest.mark.parametrize("use", [line.strip() for line in USES.strip().splitlines()])
def test_flat_behaves_as_numpys(use):
    for rows in (4, 400):
        for layout in LAYOUTS:
            assert outcome(ops, rows, layout, use) == outcome(numpy, rows, layout, use), layout


def test_gradients_pass_through_reads_and_writes():
    def loss(x):
        y = ops.zeros((2, 3)).T
        y.flat[1::2] = x.T.flat[[0, 3, 3]]
        return (y * ops.arange(6).reshape(3, 2)).sum()

    assert ops.grad(loss)(ops.ones((2, 2))).tolist() == [[1, 0], [0, 8]]
