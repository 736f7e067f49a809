"""Input as people have it, files, DLPack, and other libraries."""

import io

import matplotlib.figure
import numpy
import pandas
import pytest

import dispatch
import fusers
import ops
from tests.support.calls import assert_same
from tests.support.samples import assert_close, leaves
from tests.support.versions import writes_through_dlpack

CLEAN = numpy.array([[3.0, 1.0, 2.0], [0.5, 7.0, 4.0], [6.0, 5.0, 9.0]])


def unaligned(a, _):
    result = numpy.zeros(a.nbytes + 1, "u1")[1:].view(a.dtype).reshape(a.shape)
    result[...] = a
    return result


def mapped_file(a, folder):
    numpy.save(folder / "a.npy", a)
    return numpy.load(folder / "a.npy", mmap_mode="r")


FORMS = {
    "list": lambda a, _: a.tolist(),
    "rows": lambda a, _: tuple(a),
    "scalars": lambda a, _: [list(row) for row in a],
    "fortran": lambda a, _: numpy.asfortranarray(a),
    "reversed": lambda a, _: a[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": lambda a, _: numpy.broadcast_to(a, a.shape),
    "big-endian": lambda a, _: a.astype(">f8"),
    "unaligned": unaligned,
    "memory map": mapped_file,
    "frame": lambda a, _: pandas.DataFrame(a),
    "columns": lambda a, _: [pandas.Series(row, index=[7, 8, 9]) for row in a],
}
USES = [
    lambda np, a: np.array(a),
    lambda np, a: np.sqrt(a),
    lambda np, a: np.ones(3) * np.asarray(a),
    lambda np, a: np.add(np.ones(3), a),
    lambda np, a: np.sum(a, 0),
    lambda np, a: np.dot(a, a),
    lambda np, a: np.concatenate([a, a]),
    lambda np, a: np.roll(a, 1),
    lambda np, a: np.sort(a),
    lambda np, a: np.unique(a),
    lambda np, a: np.linalg.inv(a),
    lambda np, a: np.fft.rfft(a),
    lambda np, a: np.einsum("ij->j", a),
    lambda np, a: np.where(np.eye(3), a, 0),
]


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_input_gives_the_clean_result(form, tmp_path):
    data = FORMS[form](CLEAN, tmp_path)
    for use in USES:
        assert_close(
            numpy.asarray(use(ops, data), use(numpy, CLEAN).dtype), use(numpy, CLEAN), 64, True
        )


def test_ranges_and_columns_are_vectors():
    def uses(np, v):
        return leaves(
            [
                np.cumsum(v),
                np.hstack([v, v]),
                np.diff(v),
                np.bincount(v),
                np.mean(v),
                np.arange(5)[v],
                np.repeat(v, v),
            ]
        )

    for vector in (range(1, 4), pandas.Series([1, 2, 3], index=list("abc"))):
        for got, wanted in zip(uses(ops, vector), uses(numpy, vector), strict=True):
            assert isinstance(got, pandas.Series) == isinstance(wanted, pandas.Series)
            assert_close(got, wanted)


@pytest.mark.parametrize(
    "data",
    [
        numpy.array([[None, 1]] * 2),
        numpy.array([["a", "b"]] * 2),
        [["a", "b"]] * 2,
        numpy.zeros((2, 2), "M8[s]"),
        numpy.zeros((2, 2), [("x", "f8")]),
        numpy.ma.masked_less(CLEAN, 2),
    ],
)
def test_other_kinds_of_array_give_numpys_result_or_error(data):
    def outcome(np, use):
        try:
            result = use(np, data)
        except (TypeError, ValueError) as error:
            return type(error)
        return result.dtype, repr(result.tolist())

    assert [outcome(ops, use) for use in USES] == [outcome(numpy, use) for use in USES]


def test_an_operator_refuses_other_kinds_of_array_by_name():
    for data, named in ((["a"], "U1"), (numpy.ma.masked_less(CLEAN, 2), "MaskedArray")):
        with pytest.raises(TypeError, match=named):
            dispatch.get_op("ops::negative")(data)


def test_files_are_numpys(tmp_path):
    x = ops.asarray(CLEAN, requires_grad=True) * 2
    ops.save(tmp_path / "x.npy", x.T)
    ops.savez(tmp_path / "both.npz", x[0], second=x)
    ops.savetxt(tmp_path / "x.csv", x, delimiter=",")
    assert numpy.array_equal(numpy.load(tmp_path / "x.npy"), 2 * CLEAN.T)
    with ops.load(tmp_path / "both.npz") as archive:
        assert sorted(archive) == sorted(archive.files) == ["arr_0", "second"]
        loaded = [archive["second"], ops.load(tmp_path / "x.npy").T]
    assert_same([*loaded, ops.loadtxt(tmp_path / "x.csv", delimiter=",")], [2 * CLEAN] * 3)


def test_a_write_to_a_mapped_file_reaches_it(tmp_path):
    numpy.save(tmp_path / "x.npy", CLEAN)
    ops.load(tmp_path / "x.npy", mmap_mode="r+")[0] = 0
    assert not numpy.load(tmp_path / "x.npy")[0].any()
    with pytest.raises(ValueError, match="read-only"):
        ops.load(tmp_path / "x.npy", mmap_mode="r")[0] = 0


@writes_through_dlpack
def test_dlpack_shares_in_both_directions():
    array, x = numpy.zeros((40, 40)), ops.zeros((40, 40)) + 1
    taken, given = ops.from_dlpack(array[::2].T), numpy.from_dlpack(x[1:].T)
    before = x * 2
    taken += 1
    array[0, 0] = given[0, 0] = 5
    x[2] = 7
    assert (array[2, 3], taken[0, 0], x[1, 0], given[0, 1], before[1, 0]) == (1, 5, 5, 7, 2)


@writes_through_dlpack
def test_dlpack_copies_when_asked():
    array, x = numpy.zeros(3), ops.zeros(3)
    ops.from_dlpack(array, copy=True)[0] = numpy.from_dlpack(x, copy=True)[0] = 1
    ops.from_dlpack(x, copy=True)[0] = 1
    ops.from_dlpack(x)[1] = 2
    assert (array.tolist(), x.tolist()) == ([0, 0, 0], [0, 2, 0])


def test_dlpack_keeps_gradients_and_snapshots_safe():
    x = ops.asarray([1.0], requires_grad=True)
    with pytest.raises(BufferError, match="detach"):
        numpy.from_dlpack(x)
    snapshot = numpy.from_dlpack(x.detach())
    with ops.no_grad():
        x += 1
    assert not snapshot.flags.writeable
    assert snapshot[0] == 1


def test_assigning_a_shape_keeps_shared_memory_shared():
    array = numpy.zeros(6)
    x = ops.asarray(array, copy=False)
    x.shape = 2, 3
    x[1, 0] = array[5] = 1
    assert x.ravel().tolist() == array.tolist() == [0, 0, 0, 1, 0, 1]


def test_a_shape_is_not_assigned_where_that_would_be_lost():
    def flatten(x):
        x.shape = -1

    x = ops.ones((2, 2))
    with pytest.warns(fusers.JitWarning, match="assigns to .shape"):
        fusers.jit(flatten)(x)
    assert x.shape == (4,)
    with pytest.raises(RuntimeError, match="leaf"):
        flatten(ops.ones((2, 2), requires_grad=True))


def test_pandas_takes_tensors():
    x = ops.array(CLEAN)
    frame = pandas.DataFrame(x, columns=list("abc"))
    frame["d"] = x[0] * 2
    frame.loc[0, "a"] = x.max()
    assert frame.to_numpy().tolist() == [[9, 1, 2, 6], [0.5, 7, 4, 2], [6, 5, 9, 4]]
    x = ops.array(CLEAN)
    assert (pandas.Series(x[1]) + x[0]).tolist() == [3.5, 8, 6]
    assert pandas.DataFrame({"k": ops.arange(3)})[numpy.asarray(x[0] > 1)]["k"].tolist() == [0, 2]


def test_matplotlib_draws_the_same_picture():
    def picture(np):
        figure, x = matplotlib.figure.Figure((2, 2), 30), np.linspace(0, 3, 8)
        axes, grid = figure.add_subplot(), np.outer(x, x)
        axes.imshow(grid, vmax=grid.max())
        axes.contour(*np.meshgrid(x, x), grid)
        axes.pcolormesh(x, x, grid)
        axes.quiver(x, x, grid, -grid)
        axes.plot(x, np.sin(x), x, grid)
        axes.scatter(x, x * 2, c=x, s=x + 1)
        axes.hist(grid[:, :2], bins=3)
        axes.bar(x, x)
        axes.errorbar(x, x, yerr=x / 9)
        axes.fill_between(x, x, x + 1)
        axes.axhline(x.mean())
        axes.set_xlim(x.min(), x.max())
        figure.savefig(pixels := io.BytesIO(), format="raw")
        return pixels.getvalue()

    assert picture(ops) == picture(numpy)
