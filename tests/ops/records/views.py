"""Views, and the pure operators that views and writes become."""

import numpy
from numpy.lib.stride_tricks import as_strided

from dispatch import Layout, Region
from tests.ops.records import COMPLEX, Record

ONES = numpy.ones((2, 3))


def _view(name, reference, samples, bad, **fields):
    return Record(name, reference, samples, bad=bad, strides=True, **fields)


def _window(array, layout, offset):
    start = array.reshape(-1)[offset // array.itemsize :]
    return as_strided(start, layout.shape, layout.strides)


def _regions(base):
    """Parts of a base of shape (n, 4), as NumPy lays them out."""
    whole = Layout(base.shape, base.dtype)
    for view in (base[1:], base[::-1, ::2], base.T, base[:, 1], base[1, 2, ...]):
        offset = view.ctypes.data - base.ctypes.data
        yield Region(whole, Layout(view.shape, view.dtype, view.strides), offset)


def _part(base, region):
    return _window(base, region.view, region.offset)


def _reads(make):
    base = make(make.n, 4)
    yield from [(base, region) for region in _regions(base)]
    step = base.itemsize
    for strides in ((step, step), (0, step)):
        yield base, Region(Layout(base.shape, base.dtype), Layout((make.n, 2), base.dtype, strides))


def _writes(make):
    base = make(make.n, 4)
    for region in _regions(base):
        yield base, region, make(*region.view.shape)
    yield base, next(_regions(base)), make(4)


def _scattered(base, region, source):
    result = base.copy()
    _part(result, region)[...] = source
    return result


def _copy(x, source):
    x[...] = source
    return x


def _indices(make, n):
    rows = make.rng.integers(-n, n, n + 1)
    yield (rows,)
    yield slice(None), numpy.array([[1, 1], [0, 3]])
    yield rows, numpy.array(2)
    yield None, rows[:0], Ellipsis


def _gathers(make):
    return [(make(make.n, 4), index) for index in _indices(make, make.n)]


def _puts(make):
    x = make(make.n, 4)
    for index in [*_indices(make, make.n), (make(make.n, 4, dtype=bool),)]:
        yield x, index, make(*x[index].shape), None
        yield x, index, make(), "add"


def _put(x, index, values, combine):
    if combine is None:
        x[index] = values
    else:
        getattr(numpy, combine).at(x, index, values)
    return x


def _index_scatters(make):
    for x, index, values, combine in _puts(make):
        base = numpy.concatenate([make(1, 4), x])
        yield base, next(_regions(base)), index, values, combine


def _index_scattered(base, region, *rest):
    result = base.copy()
    _put(_part(result, region), *rest)
    return result


def _last_writes(index, shape):
    places = numpy.arange(numpy.prod(shape)).reshape(shape)[index]
    last = {place: k for k, place in enumerate(places.flat)}
    return numpy.array([last[p] == k for k, p in enumerate(places.flat)], bool).reshape(
        places.shape
    )


_FIRST_ROW = next(_regions(numpy.ones((2, 4))))
_FAR = (numpy.array([0, 7]),)

RECORDS = [
    _view(
        "select",
        lambda x, key: x[key],
        lambda make: [
            (make(make.n, 4), key)
            for key in [1, slice(None, None, -2), (None, ..., 3), (slice(1, None), slice(3, 0, -1))]
        ],
        [(IndexError, (ONES, 2)), (IndexError, (ONES, (0, 0, 0)))],
    ),
    Record(
        "select_each",
        lambda x, index: x[int(index[0])],
        lambda make: [(make(make.n, 4), (numpy.array(1),))],
        meta=False,
    ),
    _view(
        "transpose",
        numpy.transpose,
        lambda make: [(make(2, make.n, 2), (2, 0, 1)), (make(make.n, 2).T, (1, 0))],
        [(ValueError, (ONES, (0, 0))), (ValueError, (ONES, (0,)))],
    ),
    _view(
        "reshape",
        numpy.reshape,
        lambda make: [(make(make.n, 4), (-1,)), (make(make.n, 4).T, (2, 2, make.n))],
        [(ValueError, (ONES, (4,))), (ValueError, (ONES.T, (6,)))],
    ),
    _view(
        "as_strided",
        _window,
        lambda make: [(base, region.view, region.offset) for base, region in _reads(make)],
        [(ValueError, (ONES, Layout((7,), float), 0)), (ValueError, (ONES, Layout((), float), -8))],
    ),
    _view(
        "broadcast_to",
        numpy.broadcast_to,
        lambda make: [(make(make.n, 1), (2, make.n, 2)), (make(), (make.n,))],
        [(ValueError, (ONES, (3, 3))), (ValueError, (ONES, (3,)))],
    ),
    _view(
        "diagonal",
        numpy.diagonal,
        lambda make: [(make(3, make.n, 4), 1, 0, 2), (make(3, 3), -1, 1, 0), (make(2, 2), 5, 0, 1)],
        [],
    ),
    _view(
        "component",
        lambda x, imaginary: x.imag if imaginary else x.real,
        lambda make: [(make(make.n), False), (make(2, make.n).T, True)],
        [(TypeError, (ONES, True))],
        dtypes=COMPLEX,
    ),
    _view(
        "view",
        lambda x, dtype: x.view(dtype),
        lambda make: [(make(make.n, 2), make.dtype), (make(make.n, 2), numpy.dtype("u1"))],
        [(ValueError, (ONES, complex)), (ValueError, (ONES.T, "u1"))],
    ),
    Record(
        "as_strided_copy",
        lambda base, region: _part(base, region).copy(),
        _reads,
        bad=[(ValueError, (ONES, _FIRST_ROW))],
    ),
    Record("as_strided_scatter", _scattered, _writes, bad=[(ValueError, (ONES, _FIRST_ROW, ONES))]),
    Record(
        "copy_",
        _copy,
        lambda make: [(make(make.n, 2), make(make.n, 2)), (make(2, make.n).T, make(2))],
        bad=[(ValueError, (ONES, ONES.T))],
    ),
    Record("index", lambda x, index: x[index], _gathers, bad=[(IndexError, (ONES, _FAR))]),
    Record(
        "take",
        lambda x, indices, axis: x.take(indices, axis),
        lambda make: [
            (make(make.n, 4), numpy.array([[3, 0], [-1, 0]]), 1),
            (make(4, make.n).T, numpy.array([1, 1]), 0),
        ],
        bad=[(IndexError, (ONES, numpy.array([3]), 1))],
        strides=True,
    ),
    Record("index_put_", _put, _puts, bad=[(IndexError, (ONES, _FAR, numpy.zeros(3), None))]),
    Record("index_scatter", _index_scattered, _index_scatters),
    Record(
        "last_writes",
        _last_writes,
        lambda make: [(index, (make.n, 4)) for index in _indices(make, make.n)],
        dtypes=["int64"],
    ),
]
