"""matplotlib and pandas do with a tensor what they do with the same NumPy array."""

import gc

import numpy
import pandas
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import ops
from tests.support.fusion import launches_of

DATA = numpy.random.default_rng(0).normal(size=(40, 30))

PLOTS = {
    "plot": lambda axes, x: axes.plot(x[:, 0], x[:, 1:3] * 2),
    "plot of scalars": lambda axes, x: axes.plot([row.max() for row in x]),
    "scatter": lambda axes, x: axes.scatter(x[0], x[1], s=abs(x[2]) * 30, c=x[3]),
    "imshow": lambda axes, x: axes.imshow(x.T + 1, vmin=x.min(), vmax=x.max()),
    "hist": lambda axes, x: axes.hist(x.ravel(), bins=12),
    "bar": lambda axes, x: axes.bar(x[0].argsort(), x[1], yerr=abs(x[2])),
    "contourf": lambda axes, x: axes.contourf(x * x),
    "pcolormesh": lambda axes, x: axes.pcolormesh(x > 0),
    "fill_between": lambda axes, x: axes.fill_between(abs(x[0]).cumsum(), x[1], where=x[1] > 0),
    "errorbar": lambda axes, x: axes.errorbar(x[0], x[1], abs(x[2])),
    "quiver": lambda axes, x: axes.quiver(x[:8, :8], x[8:16, :8]),
    "boxplot": lambda axes, x: axes.boxplot(x[:, :3]),
    "hist of columns": lambda axes, x: axes.hist(x[:, :3]),
    "lines and limits": lambda axes, x: (axes.axhline(x[0, 0]), axes.set_ylim(x.min(), x.max())),
}


def pixels(draw, x):
    canvas = FigureCanvasAgg(Figure(figsize=(2, 2), dpi=60))
    draw(canvas.figure.subplots(), x)
    canvas.draw()
    return numpy.asarray(canvas.buffer_rgba())


@pytest.mark.parametrize("draw", PLOTS.values(), ids=PLOTS)
def test_matplotlib_draws_the_same_picture(draw):
    numpy.testing.assert_array_equal(pixels(draw, ops.asarray(DATA)), pixels(draw, DATA))


@pytest.mark.parametrize("name", ["plot", "imshow", "hist", "scatter"])
def test_a_tensor_that_was_plotted_fuses_fully_again(name):
    x = ops.array(DATA)
    pixels(PLOTS[name], x)
    gc.collect()
    assert launches_of(lambda: (x * 2 + 1) * x)[0] == 1


def test_matplotlib_draws_a_tensor_that_requires_a_gradient():
    draw, x = PLOTS["plot"], ops.asarray(DATA, requires_grad=True)
    numpy.testing.assert_array_equal(pixels(draw, x), pixels(draw, DATA))


def frame():
    return pandas.DataFrame(DATA[:, :3], columns=list("abc"))


TABLES = {
    "Series": lambda x: pandas.Series(x[0] * 2),
    "Series of float32": lambda x: pandas.Series(x[0].astype("float32")),
    "Series with an index": lambda x: pandas.Series(x[0], index=x[1].argsort()),
    "DataFrame": lambda x: pandas.DataFrame(x + 1),
    "DataFrame of columns": lambda x: pandas.DataFrame({"a": x[0], "b": x[1] > 0}),
    "Series of no values": lambda x: pandas.Series(x[x > 9]),
    "DataFrame of no rows": lambda x: pandas.DataFrame(x[x[:, 0] > 9]),
    "DataFrame of a nullable dtype": lambda x: pandas.DataFrame(x, dtype="Float64"),
    "DataFrame of text": lambda x: pandas.DataFrame(x, dtype=str),
    "arithmetic with a matrix": lambda x: frame() * x[:, 3:6] - x[:1, :3],
    "new index": lambda x: frame().set_index(x[:, 4]),
    "new column": lambda x: frame().assign(d=x[:, 4]),
    "mask": lambda x: frame()[x[:, 4] > 0],
    "iloc": lambda x: frame().iloc[x[:, 4].argsort()],
    "iloc of one row": lambda x: frame().iloc[x[:, 4].argmax()],
    "scalar results": lambda x: pandas.Series([row.max() for row in x]),
    "arithmetic": lambda x: frame()["a"] * x[:, 4],
    "arithmetic from the left": lambda x: x[:, 4] * frame()["a"],
    "arithmetic with a scalar": lambda x: frame() - x.max(),
    "groupby": lambda x: frame().groupby(pandas.Series(x[:, 4] > 0)).sum(),
}


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_pandas_makes_the_same_table(make):
    ours, expected = make(ops.asarray(DATA)), make(DATA)
    assert type(ours) is type(expected)
    pandas.testing.assert_frame_equal(pandas.DataFrame(ours), pandas.DataFrame(expected))


def test_a_table_and_its_tensor_are_written_apart():
    x = ops.array(DATA)
    table, column = pandas.DataFrame(x), pandas.Series(x[0], copy=True)
    table.iloc[0, 0] = column.iloc[0] = 7
    x[:, 1] = 9
    assert (float(x[0, 0]), table.iloc[0, 1], column.iloc[1]) == (DATA[0, 0], *[DATA[0, 1]] * 2)


MAKERS = {
    "Series": lambda x, copy: pandas.Series(x[0], copy=copy),
    "Series of its own dtype": lambda x, copy: pandas.Series(x[0], dtype=x.dtype, copy=copy),
    "Index": lambda x, copy: pandas.Index(x[0], copy=copy),
    "DataFrame": lambda x, copy: pandas.DataFrame(x, copy=copy),
    "DataFrame of a vector": lambda x, copy: pandas.DataFrame(x[0], copy=copy),
    "DataFrame of columns": lambda x, copy: pandas.DataFrame({"a": x[0]}, copy=copy),
}


@pytest.mark.parametrize("copy", [None, False, True])
@pytest.mark.parametrize("dtype", ["float32", "bool"])
@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_table_shares_a_tensor_when_it_would_share_an_array(make, dtype, copy):
    def after_writes(x):
        table = make(x, copy)
        x[0, 0] = 0
        if not isinstance(table, pandas.Index):
            table.iloc[1:2] = x.dtype.type(0)
        return table.to_numpy().tolist(), table.to_numpy().dtype, x.tolist()

    assert after_writes(ops.array(DATA, dtype)) == after_writes(numpy.array(DATA, dtype))


@pytest.mark.parametrize("make", [pandas.Series, pandas.DataFrame])
def test_a_table_of_a_tensor_that_needs_a_gradient_is_a_copy_that_can_be_written(make):
    x = ops.ones(3, requires_grad=True)
    table = make(x)
    table.iloc[0] = 5
    assert (table.to_numpy().sum(), x.tolist()) == (7, [1, 1, 1])
    with pytest.raises(ops.LostGradientError):
        (x * table.to_numpy().ravel()).sum().backward()


def test_tables_become_tensors():
    numpy.testing.assert_array_equal(numpy.asarray(ops.asarray(frame())), DATA[:, :3])
    weights = ops.ones(40, requires_grad=True)
    (weights * ops.asarray(frame()["b"])).sum().backward()
    numpy.testing.assert_array_equal(numpy.asarray(weights.grad), DATA[:, 1])
