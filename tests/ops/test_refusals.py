"""A boolean for an integer, and a cast into `out`, are refused just where and as NumPy does."""

import contextlib

import numpy
import pytest

import ops

BOOLEANS = [
    "x.reshape(True, -1)", "np.reshape(x, [True, 12])", "x.transpose(True, 0)",
    "x[:, :1].squeeze(True)", "np.zeros(True)", "np.full((2, True), 1.0)", "np.indices((True, 2))",
    "np.zeros_like(x, shape=True)", "np.broadcast_to(x[0, :1], (True, 2))", "x.repeat(2, True)",
    "np.resize(x, (True, 2))", "x.cumsum(True)", "x.argsort(True)", "np.concatenate([x, x], True)",
    "x.take([0], True)", "np.fft.fft(x, True)", "np.bincount([0], minlength=True)", "x.sum(True)",
    "np.tile(x, (True, 2))", "np.sort(x, True)", "np.partition(x, 1, True)", "np.flip(x, True)",
    "np.unique(x, axis=True)", "np.stack([x, x], True)", "np.moveaxis(x, True, 0)",
    "np.expand_dims(x, True)", "np.delete(x, 0, True)", "x.swapaxes(True, 0)",
    "np.vecdot(x, x, axis=True)", "np.tensordot(x, x.T, (True, 0))", "np.linalg.norm(x, 1, True)",
    "np.linalg.norm(x, 1, (True,))", "np.linalg.norm(x, 1, (0, True))",
    "np.linalg.norm(x, None, (0, True))", "np.linalg.vector_norm(x, axis=(0, True))",
]  # fmt: skip
CASTS = [
    "np.add(x, x, out=i)", "np.add(x, x, out=i, where=x > 1)", "i.__iadd__(0.5)", "x.__imul__(1j)",
    "np.sin(x, out=x.astype('f4'), casting='safe')", "np.matmul(x, x, out=i)", "i.__itruediv__(2)",
    "np.round(x, 1, out=i)", "np.divmod(x, x, out=(i, i))", "np.std(x, 0, out=i[0])",
    "np.fft.fft(x, out=x)", "np.copyto(i, x)", "np.concatenate([x], out=i)",
]  # fmt: skip


def outcome(call, **names):
    try:
        return eval(call, names).shape
    except TypeError as error:
        return type(error).__name__


@pytest.mark.parametrize("call", BOOLEANS)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_boolean_as_a_length_or_an_axis(call, requires_grad):
    data = numpy.arange(12.0).reshape(3, 4)
    x = ops.array(data, requires_grad=requires_grad)
    assert outcome(call, np=ops, x=x) == outcome(call, np=numpy, x=data)


@pytest.mark.parametrize("call", CASTS)
@pytest.mark.parametrize("size", [3, 200])
def test_a_refused_cast_has_numpys_class(call, size):
    found, wanted = (
        outcome(call, np=np, x=np.ones((size, size)), i=np.ones((size, size), int))
        for np in (ops, numpy)
    )
    assert found == wanted and wanted.endswith("TypeError")


@pytest.mark.parametrize("call", ["np.take(i, i[0], 0, x)", "np.compress(i[0], i, 0, x)"])
@pytest.mark.parametrize("size", [3, 200])
def test_a_wider_out_is_refused_where_numpy_refuses_it(call, size):
    found, wanted = (
        outcome(call, np=np, x=np.ones((size, size)), i=np.ones((size, size), int))
        for np in (ops, numpy)
    )
    assert found == wanted


@pytest.mark.parametrize("shape", [(1 << 32, 1 << 32, -1), (1 << 62, 4, 12), (-1, -1), (0, -1)])
def test_a_shape_that_overflows_or_is_ambiguous(shape):
    for np in numpy, ops:
        with pytest.raises(ValueError):
            np.ones(12).reshape(shape)


@pytest.mark.filterwarnings("ignore:Passing a value for k:DeprecationWarning")
@pytest.mark.parametrize("k", [0, 1, 2, -1, 90 / 90, 1.5, 6.0, numpy.True_])
def test_rot90_takes_any_number_of_turns_and_a_boolean_axis_only_for_an_even_one(k):
    data = numpy.arange(6).reshape(2, 3)
    assert ops.rot90(ops.array(data), k).tolist() == numpy.rot90(data, k).tolist()
    for np in (numpy, ops):
        with pytest.raises(ValueError) if k % 2 else contextlib.nullcontext():
            np.rot90(np.array(data), k, (0, True))


@pytest.mark.parametrize("later", ["0", "2.5", "row.sum()", "row[:1]", "row[None] * 2", "[7]"])
def test_apply_along_axis_broadcasts_later_results_to_the_first(later):
    def applied(np, x):
        return np.apply_along_axis(lambda row: row**2 if row[0] < 1 else eval(later), 1, x)

    data = numpy.arange(12.0).reshape(3, 4)
    assert applied(ops, ops.array(data)).tolist() == applied(numpy, data).tolist()
    assert ops.gradcheck(lambda x: applied(ops, x), (data,))


def test_apply_along_axis_refuses_a_later_result_that_does_not_fit():
    for np in (numpy, ops):
        with pytest.raises(ValueError, match="broadcast"):
            np.apply_along_axis(lambda row: row[row > 1], 1, np.arange(8.0).reshape(2, 4))
