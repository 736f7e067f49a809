"""However a small call is written, it gives, shares, writes and refuses what NumPy's does."""

import numpy
import pytest

import ops
from tests.support.samples import leaves

LINES = """
np.zeros(shape=(2, 3), dtype=int, order="C"); np.zeros((2, 3), order="F"); np.ones(shape=i[1:3])
np.zeros(i[1:3], shape=2); np.zeros(2, int, dtype=None); np.zeros(size=2); np.zeros(v); np.zeros(-i)
np.zeros(dtype=int); np.zeros(k); np.zeros(i[:0]); np.eye(3, dtype=float); np.eye(3, dtype="f4")
np.eye(2, k=1); np.eye(N=2, M=3); np.identity(2, dtype=None); np.eye(2, None, dtype=int)
np.full(2, 1); np.full(2, True); np.full(fill_value=3, shape=2, dtype=float); np.full(2, 2**62 + 1)
np.full(2, 1.5, int); np.full(2, True, float); np.full(2, s); np.full(2, -0.0); np.full(2, False)
np.full_like(m.T, 2); np.full_like(i, 2); np.full_like(i, 2.5); np.full_like(i, 2.5, float)
np.full_like(k, True); np.full_like(s, 1.0); np.full_like(z, 1); np.full_like([1, 2], 3)
np.array(m.T, copy=True); np.array(m, float, copy=False); np.array(m, copy=None, ndmin=2)
np.array(v, ndmin=2); np.array(v, ndmin=1); np.array(m.T, order="C"); np.array(m, order="C")
np.array(m, "f4", copy=False); np.array(m, "f4", copy=None); np.array(m.T, order="C", copy=False)
np.array(object=[1, 2], dtype=float, subok=False); np.array(v, float, dtype=float, copy=False)
np.asarray(m, copy=True); np.asarray(m, copy=False); np.asarray(m, order="C")
np.asarray(m, ndmin=1); np.asarray(m, order="F"); np.asarray(m, None, "C", order="C")
np.array(z, copy=False); np.asarray(1.5); np.array(2); np.array(True); np.array(2, float)
np.array(2.5, int); np.array(2**63); np.asanyarray(m.T); np.asanyarray(m.shape)
np.asanyarray(v, "f4"); np.asanyarray(s); np.asarray(0); np.ascontiguousarray(m.T)
np.ascontiguousarray(m, dtype=float); np.ascontiguousarray(m.T, "f4"); np.ascontiguousarray(z)
np.ascontiguousarray(s); np.ascontiguousarray(2); np.ascontiguousarray([1])
np.ascontiguousarray(m, copy=False); np.ascontiguousarray(v[::-1]); m.T.copy(order="C")
v.astype(float, copy=False); v.astype(int, copy=False); v.astype(dtype=float, copy=True)
v.astype(copy=False); z.astype(float, copy=False); np.astype(v, float, copy=False)
np.transpose(a=m, axes=(1, 0)); np.reshape(m, shape=-1, order="C"); np.sum(m, 0, axis=None)
np.sum(a=m, axis=0, dtype=None, out=None, keepdims=False); np.concatenate([m, m], axis=None)
m.argmax(axis=1); m.argmin(-1); m.argmax(0); m.T.argmax(1); m.argmax(2); m.argmax(axis=None)
v.argmax(axis=0); m[None].argmin(2); np.argmax([1, s, 0]); np.argmin([[2, 1], [0, 3]], 1)
(m > 2).argmax(1); m.argmax(1, keepdims=True); np.where(m > 2, np.nan, m).argmin(1)
m[:, :0].argmax(1); np.add.reduce(m); np.add.reduce(m, None)
np.maximum.reduce(m, axis=1, keepdims=True); np.logical_and.reduce([k, k]); np.logical_or.reduce(k)
np.add.reduce(k); np.minimum.reduce(m, (0, 1)); np.add(v, 1, v); np.add(v, v, i)
np.add(v, v, v, out=v); np.add(v, v, m[0], where=k); v * (1, 2, 3)
np.divide(1, v, out=m[1], where=k); np.add(m, 1, out=m, where=k); np.add(v, 1, out=v[::-1], where=k)
np.add(v, 1, out=v, where=i); np.add(v, 1, out=i, where=k); np.add(i, 1, out=v, where=k)
np.add(s, s, out=z, where=s > 0); np.add(v, 1, out=v, where=m > 0); np.add(v, 1, out=v, dtype="f4")
np.add(v, 1, dtype="f4"); np.add(v, 1.0, dtype=int); np.add(i, 1, dtype="f4")
np.add(i, v, dtype=int); np.add(i.astype("f4"), 1.0, casting="no")
np.add(i.astype("f4"), s, casting="no"); np.modf(m.T * 1.25); np.frexp(v); np.modf(s)
np.modf(v, m[0], m[1]); np.divmod(v, -0.75); np.divmod(i, 0); np.divmod(7, 2); np.dot(m, [1, 2, 3])
np.dot((1, 2), [0.5, s]); m @ [1, 2]; v.__setitem__([2, 0], [7, 8]); i.__setitem__([2, 0], [7.5, 8])
v.__setitem__(k, [[1.0, 2]]); m.__setitem__([1, 0], [v, v * 2]); v.__setitem__([0], [1, 2])
np.add.at(v, [0, 0], [1, 2]); np.array(v, v); np.zeros(2, i); v.astype(i); np.sum(v, dtype=v)
np.sqrt(v, out=None); np.fix(s); np.zeros((i[2], 3), order="F"); np.full(i[1:], 1j)
np.outer([1, 2], v); np.linalg.solve([[2.0, 0], [0, 4]], [1.0, 2]); np.linalg.inv([[2, 0], [0, 4]])
np.append(v, 1); np.append(i, 1.5); np.append(i, i); np.append(v, [1j]); np.append(v[:0], s)
np.append(m, m, axis=1); np.append(m, [v], 0); np.append(m, v); np.append(v, m); np.append(v, 1, 0)
np.append(v.astype("f4"), 1.0); np.append(k, 1); np.append(i, 2**63); np.append(m, m, None)
np.hstack([1, v, s]); np.hstack([m, 1]); np.hstack([1, 2]); np.hstack([]); np.concatenate([v, 1.0])
np.concatenate([i, v, [1j]]); np.stack([v, i], 1); np.vstack([m, i]); np.concatenate([k, i])
np.r_[v, 0, i]; np.r_[i, 1.5]; np.r_[m, m]; np.r_[[v, v]]; np.r_[v.astype("f4"), 1.0]; np.r_[1, 2]
np.r_[m, 1]; np.r_[v, 1:3]; np.r_["-1", m, m]; np.r_[True, i]; np.r_[[1], (2, 3)]; np.r_[m.T, m.T]
np.c_[v, i]; np.c_[[1, 2], m]; np.c_[m, m]; np.c_[m[None], m[None]]; np.c_[[v, v]]; np.c_[1, 2]
np.c_[v, m.T]; np.c_[m, m[None]]; np.c_[v, v[::-1], v]; np.c_[v,]; np.column_stack([v, i])
np.add(v, m, dtype=float); np.divide(1, v, dtype=np.float64); np.less(v, 2, dtype=float)
np.add(v.astype("f4"), 0.1, dtype=np.float32); np.add(v.astype("f4"), 0.1, dtype=float)
np.add(v, v.astype("f4"), dtype=np.float32); np.sqrt(z, dtype=v.dtype); np.ldexp(v, 2, dtype=float)
np.any(1 < 0); np.all([True, False]); np.prod((2, 3)); np.prod(()); np.sum(True); np.max(s)
np.sum(3.0, 0); np.sum(3.0, 1); np.max([]); np.cumsum([[1, 2], [3, 4]], 1); np.cumprod(2)
np.argsort(3); np.argmax(s); np.sum([[1], [2, 3]]); np.prod([k, k], 0); np.sum(2**63)
np.atleast_1d(2.0); np.atleast_2d(s); np.atleast_3d([1, 2]); np.atleast_1d(1, True); np.ravel(2)
np.ravel([[1, 2], [3, 4]], "F"); np.squeeze([[1.0]]); np.squeeze(s); np.atleast_1d(v[:0])
np.atleast_2d([v[:0]]); np.squeeze(2.0); np.ravel(s); np.atleast_2d(v[:0], 1)
"""


def outcome(np, line):
    given = {
        "m": np.array([[3.0, 1, 4], [1, 5, 2]]),
        "v": np.arange(1.0, 4),
        "i": np.arange(3),
        "k": np.array([True, False, True]),
        "z": np.array(2.0),
    }
    try:
        results = leaves(eval(line, {"np": np, "s": given["v"][1], **given}))
    except (TypeError, ValueError) as error:
        return isinstance(error, TypeError), [x.tolist() for x in given.values()]
    found = [x.tolist() for x in given.values()]
    for result in [x for x in results if x is not None]:
        array = numpy.asarray(result)
        flags = array.flags.c_contiguous, isinstance(result, numpy.generic)
        same = [(result is x, np.shares_memory(result, x)) for x in given.values()]
        found.append((array.dtype, array.shape, array.tobytes(), flags, same))
    return found


@pytest.mark.parametrize("line", LINES.strip().replace("; ", "\n").splitlines())
@pytest.mark.filterwarnings("ignore:numpy.fix is deprecated", "ignore:np.append converted")
def test_a_call_is_numpys_in_any_spelling(line, at_once):
    at_once()
    with numpy.errstate(all="ignore"):
        assert outcome(ops, line) == outcome(numpy, line)


@pytest.mark.parametrize("make", ["RandomState", "default_rng"])
@pytest.mark.parametrize("rows", ["m", "m.T", "m[::-2, 1]", "m[:1]", "m[:0]", "m[:, :0]", "items"])
def test_a_short_shuffle_draws_as_numpy_does_and_spares_earlier_readers(make, rows):
    def program(np):
        source, m = getattr(np.random, make)(5), np.arange(120.0).reshape(40, 3).copy()
        items, before = list(range(9)), m.detach() if np is ops else m.copy()
        x = eval(rows)
        assert source.shuffle(x) is None
        drawn = [source.permutation(each).tolist() for each in (x, 1, 70, 0)]
        return drawn, items, m.tolist(), before.tolist(), source.random()

    assert program(ops) == program(numpy)
