"""What a tensor cannot hold stays NumPy's, and other libraries' arrays keep their meaning."""

import datetime
import io
import warnings
from collections import deque
from fractions import Fraction

import numpy
import pandas
import pytest
import scipy.sparse

import ops

pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass")
CSV = "a,b\n1,2\n3,4.5\n"


def described(result):
    """A result as plain data. A tensor stands for a plain array."""
    if isinstance(result, tuple | list):
        return [described(each) for each in result]
    if isinstance(result, pandas.Series | pandas.DataFrame):
        return type(result), result.to_csv()
    if isinstance(result, numpy.generic):
        return result.dtype, str(result)
    if isinstance(result, ops.Tensor | numpy.ndarray):
        kind = numpy.ndarray if isinstance(result, ops.Tensor) else type(result)
        return kind, result.dtype, result.shape, str(result.tolist())
    return result


def saved(save, *args, **arrays):
    file = io.BytesIO()
    save(file, *args, **arrays)
    file.seek(0)
    return file


def masked():
    return numpy.ma.array([1.0, 2.0, 4.0], mask=[0, 1, 0])


def matrix():
    return numpy.matrix([[1.0, 2], [3, 4]])


def series():
    return pandas.Series([1.0, numpy.nan, 4.0], index=[10, 5, 7])


def in_place(np, other):
    x = whole = np.ones(3)
    x += other
    return x, whole


class Degrees(numpy.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        plain = [
            numpy.radians(x.view(numpy.ndarray)) if isinstance(x, Degrees) else x for x in inputs
        ]
        return getattr(ufunc, method)(*plain, **options)


class Handler:
    def __array__(self, dtype=None, copy=None):
        return numpy.ones(2)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return ufunc.__name__, method

    def __array_function__(self, function, types, args, options):
        return function.__name__


class Preferred:
    __array_priority__ = 50

    def __array__(self, dtype=None, copy=None):
        return numpy.ones(2)

    def __array_wrap__(self, array, *_):
        return "wrapped"

    def __rmul__(self, other):
        return "reflected"

    __rdivmod__ = __rmul__


def with_masked_element(np):
    x = np.ones(2)
    with warnings.catch_warnings(action="ignore"):
        x[0] = numpy.ma.masked
    return x


class OptingOut:
    __array_ufunc__ = None

    def __rmul__(self, other):
        return "reflected"


PROGRAMS = """
    np.array(["b", "a"])
    np.asarray("text")
    np.array([1, None])
    np.array([2**70, 1])
    np.array([[1], [2, 3]], dtype=object)
    np.array([datetime.date(2020, 1, 1)], "M8[D]")
    np.array([(1, 2.0)], [("a", "i4"), ("b", "f8")])
    np.array(["1.5", "2"]).astype(float) + np.ones(2)
    np.asarray(numpy.array(["1.5"]), float)
    np.zeros(2, "U3"), np.empty(2, object), np.ones(2, "g"), np.zeros(2, ">f4")
    np.full(2, "x"), np.full(2, None), np.full_like(np.ones(2), "x", dtype=object)
    np.arange("2020-01", "2020-04", dtype="M8[M]")
    np.arange(3).astype(str), np.arange(3).astype("m8[s]"), np.arange(3.0).astype(">f8")
    np.arange(3) * numpy.timedelta64(1, "D") + numpy.datetime64("2020-01-01")
    np.arange(3) + Fraction(1, 2)
    np.where(np.arange(3) > 0, "yes", "no")
    np.select([np.arange(2) > 0], ["big"], "small")
    np.concatenate([np.arange(2), ["a"]]), np.column_stack([np.ones(2), ["a", "b"]])
    np.append(np.ones(1), None), np.r_[np.arange(2), numpy.array(["a"])]
    np.reshape(["a", "b"], (2, 1)), np.tile(["a"], 2), np.repeat("a", 2), np.flip(["a", "b"])
    np.unique(["b", "a", "b"], return_inverse=True), np.sort(["b", "a"]), np.argsort(["b", "a"])
    np.take(["a", "b"], np.array([1, 0])), numpy.array(["a", "b"])[np.array([False, True])]
    np.diff(numpy.array(["2020-01-01", "2020-01-05"], "M8[D]"))
    np.arange(3) == numpy.array([0, None, 2]), np.arange(2) != "a"
    np.frombuffer(bytes([0, 0, 8, 3, 0, 0, 234, 96]), np.uint8).view(">u4")
    np.frombuffer(b"\\0\\1\\0\\2", ">i2").byteswap()
    np.asarray(numpy.arange(2, dtype=">i4")), np.reshape(numpy.arange(2, dtype=">i4"), (2, 1))
    np.ones(4).view([("x", "f8"), ("y", "f8")]), np.ones((2, 2)).view(numpy.matrix)
    np.sum(masked()), np.mean(masked()), np.sqrt(masked()), np.ones(3) + masked()
    np.asarray(masked()), np.asanyarray(masked()), np.array([masked(), masked()])
    masked() * np.ones(3), np.ones(3) < masked(), np.concatenate([masked(), np.ones(1)])
    matrix() / np.sum(matrix(), axis=1), np.linalg.inv(matrix()) * np.transpose(matrix())
    (np.ones((2, 2)) + matrix()) ** 2, np.eye(2) * matrix(), matrix() * np.eye(2)
    np.sin(numpy.array([90.0]).view(Degrees)), np.ones(1) * numpy.array([90.0]).view(Degrees)
    np.square(series()), np.mean(series()), np.sum(series()), np.clip(series(), 2, 3)
    np.ones(3) + series(), series() * np.ones(3), np.sqrt(4) * series(), np.ones(3) > series()
    np.maximum(np.ones(3), series()), numpy.maximum(np.ones(3), series()), np.add.reduce(series())
    np.where(series() > 1, series(), 0), np.asarray(series()), np.stack([series(), series()])
    np.log(pandas.DataFrame({"a": [1.0, 2.0]})), np.ones((1, 2)) @ pandas.DataFrame({"a": [1, 2]})
    in_place(np, series()), in_place(np, masked())
    np.ones(2) * Handler(), numpy.multiply(np.ones(2), Handler()), np.add.outer(Handler(), 1)
    np.sum(Handler()), np.concatenate([np.ones(2), Handler()]), np.linalg.norm(Handler())
    np.ones(2) * OptingOut(), np.ones(2) * Preferred(), divmod(np.ones(2), Preferred())
    np.sin(Preferred()), with_masked_element(np), np.where(np.arange(2), np.ones(2), None)
    pandas.DataFrame(np.eye(2) > 0), np.concatenate(deque([numpy.array(["a"]), np.ones(1)]))
    numpy.random.default_rng(0).permutation(ops.arange(3).detach() if np is ops else [0, 1, 2])
    np.eye(2) + scipy.sparse.eye_array(2), np.eye(2) @ scipy.sparse.eye_array(2)
    np.random.default_rng(0).permutation(masked()), np.random.default_rng(0).choice(["a", "b"], 3)
    np.genfromtxt(io.StringIO(CSV), delimiter=",", names=True)
    np.genfromtxt(io.StringIO("1,,3"), delimiter=",", usemask=True)
    np.loadtxt(io.StringIO(CSV), str, delimiter=",")
    list(dict(np.load(saved(numpy.savez, w=[1.0], name="run", big=numpy.ones(1, ">f4")))).values())
    np.load(saved(numpy.save, {"w": 1}), allow_pickle=True).item()
    numpy.load(saved(np.save, {"w": np.ones(1), "f": len}), allow_pickle=True).item()["f"]
    sorted(numpy.load(saved(np.savez, a=np.ones(1), device="cpu", overwrite_input=1, out=2)))
"""


@pytest.mark.parametrize("program", [line.strip() for line in PROGRAMS.strip().splitlines()])
def test_the_result_is_numpys(program):
    names = globals() | {"datetime": datetime, "deque": deque, "Fraction": Fraction, "scipy": scipy}
    got, wanted = (described(eval(program, names | {"np": np})) for np in (ops, numpy))
    assert got == wanted


def test_an_array_of_objects_holds_the_very_objects():
    ragged = [[1], [2, 3]]
    assert ops.array(ragged, dtype=object)[1] is ragged[1]


def test_what_cannot_be_held_in_place_still_shares_its_memory():
    records = numpy.zeros(3, [("flag", "u1"), ("value", "f8")])
    ops.asarray(records["value"])[0] = 5
    ops.add(records["value"], ops.ones(3), out=records["value"])
    assert records["value"].tolist() == [6, 1, 1]


def test_a_mapped_file_is_numpys_own(tmp_path):
    numpy.save(tmp_path / "x.npy", numpy.ones(3))
    mapped = ops.load(tmp_path / "x.npy", mmap_mode="r+")
    mapped += ops.arange(3)
    mapped.flush()
    assert numpy.load(tmp_path / "x.npy").tolist() == [1, 2, 3]


def test_a_function_that_numpy_lacks_reads_a_column_and_refuses_a_mask():
    assert ops.relu(pandas.Series([-1.0, 2.0])).tolist() == [0, 2]
    with pytest.raises(TypeError, match="MaskedArray"):
        ops.softmax(masked())


def test_a_tensor_with_a_gradient_is_handed_over_as_it_is():
    class Wrapper:
        def __array_ufunc__(self, ufunc, method, *inputs, **options):
            return inputs[0]

        def __rmul__(self, other):
            return other

    w = ops.ones(2, requires_grad=True)
    assert w * Wrapper() is ops.add(w, Wrapper()) is numpy.add(w, Wrapper()) is w


def assigned(frame, mask):
    frame.loc[mask, "a"] = 0
    return frame


@pytest.mark.parametrize(
    "select",
    [
        lambda frame, mask: frame[mask],
        lambda frame, mask: frame.loc[mask],
        lambda frame, mask: frame.iloc[mask],
        lambda frame, mask: frame.a[mask],
        lambda frame, mask: frame.a.iloc[mask],
        lambda frame, mask: frame.T.loc[:, mask],
        lambda frame, mask: frame.drop(frame.index[~mask]),
        lambda frame, mask: frame.a.where(mask),
        lambda frame, mask: frame.assign(b=mask),
        lambda frame, mask: frame[mask & (frame.a > 10)],
        lambda frame, mask: frame[(frame.a > 10) & mask],
        lambda frame, mask: pandas.Series(mask),
        assigned,
    ],
)
def test_pandas_takes_a_boolean_tensor_for_a_mask(select):
    got, wanted = (
        described(select(pandas.DataFrame({"a": [10, 20, 30]}), np.array([1, 0, 1]) > 0))
        for np in (ops, numpy)
    )
    assert got == wanted


@pytest.mark.parametrize("kind", [pandas.Series, pandas.Index, pandas.DataFrame])
def test_pandas_keeps_or_copies_a_tensor_as_it_does_an_array(kind):
    def script(np):
        x = np.zeros(3)
        table = kind(x)
        x += 1
        if kind is not pandas.Index:
            table.iloc[0] = 7
        return table.to_numpy().tolist(), x.tolist()

    assert script(ops) == script(numpy)


def test_a_class_written_with_ops_for_numpy_keeps_its_protocols():
    class Wrapper:
        def __array__(self, dtype=None, copy=None):
            return ops.asarray([1.0, 2.0], dtype)

    class Dispatching:
        def __array_function__(self, function, types, args, options):
            return {ops.sum: "sum"}[function]

    assert (ops.asarray(Wrapper()).tolist(), ops.sum(Wrapper())) == ([1, 2], 3)
    assert ops.sum(Dispatching()) == "sum"


def test_a_subclass_that_ufuncs_shed_is_a_constant_beside_a_gradient():
    class Field(numpy.ndarray):
        def __array_wrap__(self, array, context=None, return_scalar=False):
            return numpy.array(array)

    class Rounded(Field):
        def __array_wrap__(self, array, context=None, return_scalar=False):
            return numpy.array(array).round()

    def total(x, field):
        return (x * field + field * x + ops.hypot(x, field)).sum()

    data = numpy.array([4.0, 0.1])
    assert ops.grad(total)(3.0, data.view(Field)) == pytest.approx(8.2 + 0.6 + 3 / 9.01**0.5)
    for other in (data.view(Rounded), numpy.ma.array(data), numpy.matrix(data)):
        with pytest.raises(ops.LostGradientError):
            ops.grad(total)(3.0, other)


@pytest.mark.parametrize("make", [masked, matrix, lambda: numpy.arange(6.0).reshape(1, 2, 3)])
def test_a_copy_or_a_store_takes_the_bare_elements_of_any_array(make):
    def program(np):
        given = make()
        copy, target = np.array(given), np.zeros((2, *given.shape[-2:]))
        target[1] = given
        with pytest.raises(ValueError):
            target[0, ..., :1] = given
        numpy.asarray(given)[...] = -1
        shifted = np.arange(5.0)
        shifted[1:] = numpy.asarray(shifted)[:-1]
        return copy, target, shifted

    assert described(program(ops)) == described(program(numpy))


def test_the_mask_that_an_objects_array_has_is_heeded():
    class Variable:
        def __array__(self, dtype=None, copy=None):
            return numpy.ma.array([1.0, 2.0, 99.0], dtype, mask=[0, 0, 1])

    def script(np):
        x = Variable()
        found = np.asanyarray(x), np.array(x, subok=True), np.asarray(x), np.diff(x), np.square(x)
        return [each.tolist() for each in found]

    assert script(ops) == script(numpy)
