"""Sums, means, spreads, extremes, lengths and counts of plain tensors, and where extremes lie."""

cimport cython
cimport numpy as cnp
from libc.math cimport sqrt, sqrtf
from libc.stdint cimport int64_t
from libc.string cimport memchr

from dispatch.data.dtypes cimport BOOL, FLOAT32, FLOAT64, INT64, dtypes
from dispatch.layout cimport Layout, ordered
from dispatch.operators cimport Operator, roles
from dispatch.storage cimport Value, allocate, cpu, window
from dispatch.tensor cimport Tensor, wrap
from fusers.common.deferring.thresholds cimport thresholds
from fusers.common.handle cimport fuser_for
from fusers.common.key cimport reduced_now
from ops._core.direct cimport Direct
from ops._core.geometry cimport is_integer, whole_number
from ops._direct.arithmetic cimport call_pointwise, converted_at_once
from ops._direct.nested cimport unlisted
from ops._direct.places cimport (
    computes,
    copy_of,
    data_of,
    home_of,
    is_computed,
    is_fusing,
    is_plain,
    is_unseen,
    most_copied,
    scalar_result,
)
from ops._direct.selection cimport MOST_ELEMENTS, count_set, positions_set

from dispatch import get_op

cnp.import_array()

ctypedef int (*Finder)(void*, cnp.npy_intp, cnp.npy_intp*, void*) noexcept

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyArray_ArrFuncs:
        Finder argmax, argmin
    PyArray_ArrFuncs* PyDataType_GetArrFuncs(cnp.dtype descr) noexcept

cdef enum:
    MOST_AXES = 8

cdef tuple EVERY_AXIS = tuple([tuple(range(_ndim)) for _ndim in range(MOST_AXES + 1)])
cdef tuple ONE_AXIS = tuple([(_axis,) for _axis in range(MOST_AXES)])
cdef dict UFUNCS = {
    "sum": "add", "mean": "add", "norm": "add", "max": "maximum", "min": "minimum",
    "all": "logical_and", "any": "logical_or", "var": "add", "std": "add",
}


cdef bint is_flat_mask(object item) noexcept:
    return (
        is_computed(item) and (<Tensor>item).layout.code == BOOL
        and (<Tensor>item).layout.contiguous and (<Tensor>item).layout.size <= MOST_ELEMENTS
    )


cdef tuple sorted_axes(tuple axes, int ndim):
    """Counted from zero. None if one is wrong or repeated."""
    cdef int bit, bits = 0
    for axis in axes:
        if type(axis) is not int or not -ndim <= axis < ndim:
            return None
        bit = 1 << (<int>axis + ndim) % ndim
        if bits & bit:
            return None
        bits |= bit
    return tuple([bit for bit in range(ndim) if bits >> bit & 1])


cdef object count_of(Tensor mask):
    cdef int64_t count = count_set(data_of(mask), mask.layout.size)
    return scalar_result(<char*>&count, INT64)


@cython.final
cdef class Reducing(Direct):
    """One of `UFUNCS`, with at most axes and `keepdims`. `axis` is the default."""

    cdef str ufunc
    cdef object axis
    cdef Operator square
    cdef bint adds, is_all, is_logical, is_mean, is_norm, takes_root
    # For a variance, which is the mean of the squares about this.
    cdef Reducing centre

    def __init__(self, str name, axis=None):
        self.ufunc, self.axis, self.is_norm = UFUNCS[name], axis, name == "norm"
        self.is_mean, self.takes_root = name in ("mean", "var", "std"), name in ("norm", "std")
        self.centre = Reducing("mean") if name in ("var", "std") else None
        self.adds, self.is_all = self.ufunc == "add", name == "all"
        self.is_logical = name in ("all", "any")

    cdef object attempt(self, tuple args, dict options):
        given = unlisted(args[0]) if 0 < len(args) <= 2 - self.is_norm else None
        if not isinstance(given, Tensor):
            return None
        cdef Tensor x = <Tensor>given
        if not (is_plain(x) and is_fusing()):
            return None
        cdef int ndim = x.layout.ndim
        axis, keepdims = args[1] if len(args) > 1 else self.axis, False
        if options:
            if len(options) != ("keepdims" in options) + (len(args) == 1 and "axis" in options):
                return None
            axis, keepdims = options.get("axis", axis), options.get("keepdims", False)
        if type(keepdims) is not bool or not 0 < ndim <= MOST_AXES or not x.layout.size:
            return None
        if axis is None:
            if keepdims is False and self.centre is None and is_flat_mask(x):
                return self.of_mask(x)
            if keepdims is False and self.is_logical and ndim == 1 and x.layout.code == BOOL:
                return self.of_spaced_mask(x)
            return self.reduced(x, <tuple>EVERY_AXIS[ndim], keepdims is True)
        if type(axis) is tuple and not self.is_norm:
            axes = sorted_axes(axis, ndim)
            return self.reduced(x, axes, keepdims is True) if axes else None
        if type(axis) is not int or not -ndim <= axis < ndim:
            return None
        return self.reduced(x, <tuple>ONE_AXIS[(<int>axis + ndim) % ndim], keepdims is True)

    cdef object of_mask(self, Tensor mask):
        cdef char truth
        cdef double share
        if self.is_mean:
            share = <double>count_set(data_of(mask), mask.layout.size) / mask.layout.size
            return scalar_result(<char*>&share, FLOAT64)
        if not self.is_logical:
            return count_of(mask) if self.adds and not self.is_norm else None
        if self.is_all:
            truth = memchr(data_of(mask), 0, mask.layout.size) == NULL
        else:
            truth = data_of(mask)[0] or count_set(data_of(mask), mask.layout.size)
        return scalar_result(&truth, BOOL)

    cdef object of_spaced_mask(self, Tensor mask):
        """The answer, if one of its first elements decides it."""
        cdef const char* data = data_of(mask)
        cdef char truth = not self.is_all
        cdef Py_ssize_t place, count = min(mask.layout.size, most_copied())
        if data == NULL:
            return None
        for place in range(count):
            if (data[place * mask.layout.steps[0]] != 0) == truth:
                return scalar_result(&truth, BOOL)
        truth = self.is_all
        return scalar_result(&truth, BOOL) if count == mask.layout.size else None

    cdef object reduced(self, Tensor x, tuple axes, bint keepdims):
        cdef int code = x.layout.code
        if self.adds and code < INT64 + self.is_mean and not self.is_norm:
            code = FLOAT64 if self.is_mean else INT64
            x = converted_at_once(x, code)
            if x is None:
                return None
        cdef bint is_real = code == FLOAT64 or code == FLOAT32
        if code != BOOL if self.is_logical else not is_real and (
            code != INT64 or self.is_mean or self.is_norm
        ):
            return None
        # A number is computed at the call in any case. More than this would go to threads.
        cdef bint is_number = len(axes) == x.layout.ndim and not keepdims
        if not is_computed(x) or x.layout.size > max(
            16 * thresholds.at_once if is_number else thresholds.at_once, 512
        ):
            return None if is_number else self.by_operators(x, axes, keepdims)
        if self.is_norm and x.layout.size > most_copied():
            return None
        if self.centre is not None:
            mean = self.centre.reduced(x, axes, True)
            if mean is None:
                return None
            x = call_pointwise(get_op("ops::subtract"), (x, mean))
        if self.is_norm or self.centre is not None:
            self.square = self.square or get_op("ops::square")
            x = call_pointwise(self.square, (x,))
            if not (computes(x) and is_computed(x)):
                return None
        cdef Value source = window((<Tensor>home_of(x)).value, x.layout, x.offset)
        if x.layout.size > fuser_for(cpu).tiny and x.layout.ndim > 1 and not x.layout.contiguous:
            if x.layout.compact().contiguous:
                source = copy_of(x, x.layout.compact())
        cdef Value result = reduced_now(self.ufunc, source, axes, keepdims, code)
        if result is None:
            return None
        if self.is_mean or self.is_norm:
            self.finish(result.data, result.layout, x.layout.size // result.layout.size)
        if result.layout.ndim:
            return wrap(result, result.layout)
        return scalar_result(result.data, code)

    cdef object by_operators(self, Tensor x, tuple axes, bint keepdims):
        """The calls that the function would make, without its Python."""
        if not self.adds or self.is_mean:
            return None
        if self.is_norm:
            x = call_pointwise(get_op("ops::square"), (x,))
        total = roles.sum.call((x, axes, keepdims, dtypes[x.layout.code]))
        return call_pointwise(get_op("ops::sqrt"), (total,)) if self.is_norm else total

    cdef void finish(self, char* data, Layout layout, Py_ssize_t count) noexcept:
        cdef double* doubles = <double*>data
        cdef float* singles = <float*>data
        cdef Py_ssize_t at
        for at in range(layout.size):
            if layout.code == FLOAT64:
                doubles[at] = doubles[at] / <double>count if self.is_mean else doubles[at]
                doubles[at] = sqrt(doubles[at]) if self.takes_root else doubles[at]
            else:
                singles[at] = singles[at] / <float>count if self.is_mean else singles[at]
                singles[at] = sqrtf(singles[at]) if self.takes_root else singles[at]


cdef bint is_flat(object item) except -1:
    """Whether it is a contiguous tensor. It is computed now."""
    if not isinstance(item, Tensor):
        return False
    cdef Layout layout = (<Tensor>item).layout
    return (
        layout.ndim and layout.contiguous and layout.size <= MOST_ELEMENTS and is_unseen()
        and computes(item) and is_computed(item)
    )


@cython.final
cdef class Tracing(Direct):
    """`trace` of a matrix, by the direct ways of `diagonal` and `sum`."""

    cdef Direct diagonal, total

    def __init__(self, Direct diagonal not None):
        self.diagonal, self.total = diagonal, Reducing("sum")

    cdef object attempt(self, tuple args, dict options):
        if len(args) != 1 or options or not is_computed(args[0]):
            return None
        line = self.diagonal.attempt(args, None) if (<Tensor>args[0]).layout.ndim == 2 else None
        return None if line is None else self.total.attempt((line,), None)


@cython.final
cdef class Locating(Direct):
    """`argmax`, or else `argmin`, of all elements or along the last axis, by the routine that NumPy
    keeps with the dtype."""

    cdef bint is_largest

    def __init__(self, bint is_largest):
        self.is_largest = is_largest

    cdef object attempt(self, tuple args, dict options):
        given = unlisted(args[0]) if 0 < len(args) <= 2 and not options else None
        if not (is_flat(given) and 0 < (<Tensor>given).layout.size <= most_copied()):
            return None
        cdef Tensor x = <Tensor>given
        cdef int kept = 0
        if len(args) == 2 and args[1] is not None:
            kept = x.layout.ndim - 1
            if type(args[1]) is not int or args[1] != kept and args[1] != -1:
                return None
        cdef PyArray_ArrFuncs* routines = PyDataType_GetArrFuncs(<cnp.dtype>dtypes[x.layout.code])
        cdef Finder find = routines.argmax if self.is_largest else routines.argmin
        cdef cnp.npy_intp row, position = 0, width = x.layout.dims[kept]
        if not kept:
            find(data_of(x), x.layout.size, &position, NULL)
            return scalar_result(<char*>&position, INT64)
        cdef Value value = allocate(cpu, ordered(kept, x.layout.dims, NULL, INT64))
        cdef char* data = data_of(x)
        if data == NULL:
            return None
        for row in range(value.layout.size):
            find(data + row * width * x.layout.itemsize, width, &position, NULL)
            (<int64_t*>value.data)[row] = position
        return wrap(value, value.layout)


cdef tuple rows_and_columns(Value positions, Py_ssize_t width):
    """Rising positions in a matrix become its columns."""
    cdef Value found = allocate(cpu, positions.layout)
    cdef int64_t* rows = <int64_t*>found.data
    cdef int64_t* columns = <int64_t*>positions.data
    cdef Py_ssize_t place, row = 0
    for place in range(positions.layout.size):
        while columns[place] >= (row + 1) * width:
            row += 1
        rows[place] = row
        columns[place] -= row * width
    return wrap(found, found.layout), wrap(positions, positions.layout)


@cython.final
cdef class Unravelling(Direct):
    """`unravel_index` of one position."""

    cdef object attempt(self, tuple args, dict options):
        cdef int64_t places[MOST_AXES]
        cdef Py_ssize_t size, rest
        cdef double total = 1
        if len(args) != 2 or options or not (is_integer(args[0]) and type(args[1]) is tuple):
            return None
        cdef tuple shape = <tuple>args[1]
        cdef int axis, ndim = len(shape)
        rest = whole_number(args[0])
        if rest < 0 or not 0 < ndim <= MOST_AXES or not is_unseen():
            return None
        for axis in range(ndim - 1, -1, -1):
            size = whole_number(shape[axis]) if is_integer(shape[axis]) else 0
            if size <= 0:
                return None
            places[axis], rest, total = rest % size, rest // size, total * size
        if rest or total > 1 << 30:
            return None
        return tuple([scalar_result(<char*>&places[axis], INT64) for axis in range(ndim)])


@cython.final
cdef class Finding(Direct):
    """`count_nonzero`, `flatnonzero` or `nonzero` of a mask."""

    cdef bint counts, is_flat

    def __init__(self, str name):
        self.counts, self.is_flat = name == "count_nonzero", name == "flatnonzero"

    cdef object attempt(self, tuple args, dict options):
        if len(args) != 1 or options or not (is_flat(args[0]) and is_flat_mask(args[0])):
            return None
        cdef Tensor mask = <Tensor>args[0]
        if self.counts:
            return count_of(mask)
        cdef int ndim = 1 if self.is_flat else mask.layout.ndim
        if ndim > 2:
            return None
        cdef Value value = positions_set(data_of(mask), mask.layout.size)
        if ndim == 2:
            return rows_and_columns(value, mask.layout.dims[1])
        return wrap(value, value.layout) if self.is_flat else (wrap(value, value.layout),)
