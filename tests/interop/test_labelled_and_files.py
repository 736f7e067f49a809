"""xarray, pint, h5py and Pillow do with a tensor what they do with the same NumPy array."""

import h5py
import numpy
import pint
import pytest
import xarray
from PIL import Image

import ops
from tests.support.fusion import launches_of

DATA = numpy.random.default_rng(0).random((40, 30))
UNITS = pint.UnitRegistry()


def labelled(data):
    return xarray.DataArray(data, dims=("y", "x"), coords={"x": numpy.arange(30) / 2})


@pytest.mark.parametrize(
    "program",
    [
        lambda np, x: np.exp(labelled(DATA)),
        lambda np, x: np.exp(labelled(x)),
        lambda np, x: x * labelled(DATA),
        lambda np, x: labelled(DATA) - x.max(),
        lambda np, x: np.maximum(x, labelled(DATA[::-1])),
        lambda np, x: np.mean(labelled(x).where(x > 0.5)),
        lambda np, x: labelled(x).sum("y").isel(x=x[0].argsort()),
    ],
)
def test_xarray_keeps_its_labels(program):
    got, wanted = program(ops, ops.array(DATA)), program(numpy, DATA)
    xarray.testing.assert_allclose(got.as_numpy(), wanted)


@pytest.mark.parametrize(
    "loss",
    [
        lambda np, x: np.exp(labelled(x)).sum().data,
        lambda np, x: np.sum(labelled(x * x)).data,
        lambda np, x: (x * labelled(DATA)).sum().data,
        lambda np, x: np.hypot(x, labelled(DATA)).sum().data,
        lambda np, x: np.asarray(labelled(x * x)).sum(),
        lambda np, x: np.concatenate([labelled(x), labelled(x * x)]).sum(),
    ],
)
def test_a_gradient_passes_through_xarray(loss):
    step = 1e-6 * DATA[::-1]
    wanted = (loss(numpy, DATA + step) - loss(numpy, DATA - step)) / 2
    assert (ops.grad(lambda x: loss(ops, x))(DATA) * step).sum() == pytest.approx(wanted)


@pytest.mark.parametrize(
    "program",
    [
        lambda np, x: np.sin(DATA * 90 * UNITS.degree),
        lambda np, x: x * (DATA * UNITS.metre),
        lambda np, x: x * UNITS.metre,
        lambda np, x: np.sum(DATA * UNITS.metre, axis=0) / x[0],
        lambda np, x: np.concatenate([DATA * UNITS.metre, DATA * UNITS.mile]),
    ],
)
def test_a_quantity_keeps_its_units(program):
    got, wanted = program(ops, ops.array(DATA)), program(numpy, DATA)
    assert got.units == wanted.units
    numpy.testing.assert_allclose(got.magnitude, wanted.magnitude)


def test_h5py_writes_and_reads_tensors(tmp_path):
    x, into = ops.array(DATA), ops.zeros((40, 30))
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["doubled"] = x * 2
        file.create_dataset("columns", data=x.T[::2], compression="gzip")
        file["doubled"][0] = x[1]
        file.attrs["total"] = x.max()
        file["names"] = ops.array([b"a", b"bc"])
        file["doubled"].read_direct(numpy.asarray(into))
        numpy.testing.assert_array_equal(ops.asarray(file["columns"]), DATA.T[::2])
        assert ops.max(file["columns"]) == DATA.T[::2].max()
        assert ops.array(file["names"]).tolist() == [b"a", b"bc"]
        assert file.attrs["total"] == DATA.max()
    numpy.testing.assert_array_equal(into, [DATA[1], *DATA[1:] * 2])
    assert launches_of(lambda: x * into + 1)[0] == 1


@pytest.mark.parametrize(
    "picture",
    [
        lambda x: (x * 255).astype("u1"),
        lambda x: (x * 255).astype("u1").reshape(40, 10, 3),
        lambda x: (x * 255).astype("u1").T[::-1],
        lambda x: x > 0.5,
        lambda x: x.astype("f4"),
    ],
)
def test_pillow_makes_the_same_image_and_gives_it_back(picture):
    x = picture(ops.array(DATA))
    image = Image.fromarray(x)
    assert image == Image.fromarray(picture(DATA))
    numpy.testing.assert_array_equal(ops.asarray(image), picture(DATA))
    del image
    assert launches_of(lambda: (x + 1) * 2 - 3)[0] == 1
