"""New tensors: from lists, filled with a number, copied or converted."""

cimport cython
cimport numpy as cnp
from libc.math cimport isnormal
from libc.stdint cimport int64_t
from libc.string cimport memset

from dispatch.data.dtypes cimport BOOL, COMPLEX64, COMPLEX128, FLOAT64, INT64, code_of, pack, unpack
from dispatch.data.scalars cimport boxed, scalar_code
from dispatch.layout cimport MAX_RANK, Layout, blank, ordered
from dispatch.storage cimport Value, allocate, copied, cpu
from dispatch.tensor cimport Tensor, wrap
from ops._core.direct cimport Direct
from ops._core.geometry cimport flat, is_integer, whole_number
from ops._direct.arithmetic cimport converted_at_once
from ops._direct.nested cimport from_array, from_nested
from ops._direct.places cimport (
    copy_of,
    data_of,
    is_computed,
    is_plain,
    is_unseen,
    most_copied,
    move,
)

cnp.import_array()

cdef enum:
    MOST_AXES = 4
    # So that no number of bytes can overflow.
    LONGEST_AXIS = 1 << 14
    LONGEST_VECTOR = 1 << 30
    SHORT_LIST = 256
    NOT_GIVEN = -1
    UNUSUAL = -2

cdef Py_ssize_t no_steps[MAX_RANK]


cdef int dtype_among(tuple args, int position, dict options) except -3:
    """The code of the dtype that stands last, at `position` or by name."""
    if len(args) > position + 1 or len(args) < position:
        return UNUSUAL
    if options:
        if len(options) > 1 or len(args) > position or "dtype" not in options:
            return UNUSUAL
        dtype = options["dtype"]
    else:
        dtype = args[position] if len(args) > position else None
    if dtype is None:
        return NOT_GIVEN
    if dtype is float or dtype is int:
        return FLOAT64 if dtype is float else INT64
    if dtype is complex or dtype is bool:
        return COMPLEX128 if dtype is complex else BOOL
    try:
        return code_of(dtype)
    except Exception:
        return UNUSUAL


cdef Layout c_layout(object shape, int code):
    cdef Py_ssize_t dims[MOST_AXES]
    if is_integer(shape):
        dims[0] = whole_number(shape)
        return flat(dims[0], code) if 0 <= dims[0] <= LONGEST_VECTOR else None
    if is_computed(shape) and (<Tensor>shape).layout.ndim == 1:
        shape = tuple(shape) if (<Tensor>shape).layout.size <= MOST_AXES else None
    shape = tuple(shape) if type(shape) is list else shape
    cdef int axis, ndim = len(<tuple>shape) if type(shape) is tuple else 0
    if not 0 < ndim <= MOST_AXES:
        return None
    for axis in range(ndim):
        size = (<tuple>shape)[axis]
        dims[axis] = whole_number(size) if is_integer(size) else -1
        if not 0 <= dims[axis] <= LONGEST_AXIS:
            return None
    return ordered(ndim, dims, NULL, code)


cdef object filled(Layout layout, object number):
    """With no number, its elements are whatever the memory held."""
    cdef double element[2]
    if layout is None or number is not None and layout.size > most_copied() or not is_unseen():
        return None
    cdef Value value = allocate(cpu, layout)
    if type(number) is int and number == 0:
        memset(value.data, 0, layout.size * layout.itemsize)
    elif number is not None:
        pack(number, layout.code, <char*>element)
        move(value.data, layout, <char*>element, no_steps)
    return wrap(value, layout)


@cython.final
cdef class Filling(Direct):
    """`zeros` and `ones`, or with no number `empty`. With `is_like`, their `_like` forms."""

    cdef object number
    cdef bint is_like

    def __init__(self, number, bint is_like=False):
        self.number, self.is_like = number, is_like

    cdef object attempt(self, tuple args, dict options):
        cdef int code = dtype_among(args, 1, options)
        return None if code == UNUSUAL else self.made(args[0], code)

    cdef object attempt_alone(self, object arg):
        return self.made(arg, NOT_GIVEN)

    cdef inline object made(self, object model, int code):
        if not self.is_like:
            return filled(c_layout(model, FLOAT64 if code == NOT_GIVEN else code), self.number)
        if not (isinstance(model, Tensor) and is_plain(<Tensor>model)):
            return None
        return filled((<Tensor>model).layout.compact(code), self.number)


cdef int exact_code(object number, int wanted) except -2:
    """The dtype of an array of one of Python's numbers or of a double, if the `wanted` one holds it
    exactly. Else -1."""
    cdef int own = BOOL if type(number) is bool else -1
    if type(number) is int and abs(number) < 1 << 53:
        own = INT64
    elif type(number) is float or scalar_code(number) == FLOAT64:
        own = FLOAT64
    if own < 0 or wanted == NOT_GIVEN:
        return own
    return wanted if wanted == own or wanted == FLOAT64 else -1


@cython.final
cdef class Full(Direct):
    """`full` with a number, or with `is_like`, `full_like`."""

    cdef bint is_like

    def __init__(self, bint is_like=False):
        self.is_like = is_like

    cdef object attempt(self, tuple args, dict options):
        cdef int code = dtype_among(args, 2, options)
        if code == UNUSUAL or self.is_like and not is_computed(args[0]):
            return None
        if self.is_like and code == NOT_GIVEN:
            code = (<Tensor>args[0]).layout.code
        code = exact_code(args[1], code)
        if code < 0:
            return None
        layout = (<Tensor>args[0]).layout.compact(code) if self.is_like else c_layout(args[0], code)
        return filled(layout, float(args[1]) if code == FLOAT64 else args[1])


@cython.final
cdef class Identity(Direct):
    """`eye` and `identity` of one size."""

    cdef object attempt(self, tuple args, dict options):
        cdef Py_ssize_t place
        if len(args) != 1 or dtype_among(args, 1, options) not in (NOT_GIVEN, FLOAT64):
            return None
        cdef Tensor result = filled(c_layout((args[0], args[0]), FLOAT64), 0)
        for place in range(0 if result is None else result.layout.dims[0]):
            (<double*>result.value.data)[place * (result.layout.dims[0] + 1)] = 1
        return result


@cython.final
cdef class OnDiagonal(Direct):
    """`diag` of a vector. Any other call goes to `otherwise`."""

    cdef Direct otherwise

    def __init__(self, Direct otherwise not None):
        self.otherwise = otherwise

    cdef object attempt(self, tuple args, dict options):
        if len(args) != 1 or options or not is_computed(args[0]):
            return self.otherwise.attempt(args, options)
        cdef Layout given = (<Tensor>args[0]).layout, line = blank(1, given.code)
        if given.ndim != 1:
            return self.otherwise.attempt(args, options)
        cdef Tensor result = filled(c_layout((given.size, given.size), given.code), 0)
        if result is None or data_of(<Tensor>args[0]) == NULL:
            return None
        line.dims[0], line.steps[0] = given.size, (given.size + 1) * given.itemsize
        move(result.value.data, line.finish(), data_of(<Tensor>args[0]), given.steps)
        return result


@cython.final
cdef class Counting(Direct):
    """`arange` of integers, in steps of one."""

    cdef object attempt(self, tuple args, dict options):
        cdef Py_ssize_t place, count, start = 0
        if options or not 0 < len(args) <= 2:
            return None
        for bound in args:
            if type(bound) is not int and scalar_code(bound) != INT64:
                return None
            if not -LONGEST_AXIS <= whole_number(bound) <= LONGEST_AXIS:
                return None
        if len(args) == 2:
            start = whole_number(args[0])
        count = max(whole_number(args[len(args) - 1]) - start, 0)
        cdef Tensor result = filled(ordered(1, &count, NULL, INT64), None)
        for place in range(0 if result is None else count):
            (<int64_t*>result.value.data)[place] = start + place
        return result


@cython.final
cdef class Spacing(Direct):
    """`linspace` between two numbers, in steps that are neither 0 nor infinite."""

    cdef object attempt(self, tuple args, dict options):
        cdef Py_ssize_t place, count
        cdef int named = ("num" in options) + ("endpoint" in options) if options else 0
        if not 2 <= len(args) <= 3 or options and len(options) != named:
            return None
        if len(args) == 3 and named and "num" in options:
            return None
        num = args[2] if len(args) == 3 else options.get("num", 50) if named else 50
        endpoint = options.get("endpoint", True) if named else True
        if not (is_integer(num) and type(endpoint) is bool):
            return None
        if not (is_double(args[0]) and is_double(args[1]) and 0 < num <= LONGEST_AXIS):
            return None
        count = whole_number(num)
        cdef double start = args[0], stop = args[1]
        cdef double step = (stop - start) / max(count - (endpoint is True), 1)
        if not isnormal(step) or count > most_copied():
            return None
        cdef Tensor result = filled(ordered(1, &count, NULL, FLOAT64), None)
        if result is None:
            return None
        cdef double* points = <double*>result.value.data
        for place in range(count):
            points[place] = place * step + start
        if endpoint is True and count > 1:
            points[count - 1] = stop
        return result


cdef inline bint is_double(object number) except -1:
    if type(number) is int:
        return abs(number) < 1 << 53
    return type(number) is float or scalar_code(number) == FLOAT64


cdef object copy(Tensor tensor, bint keeps_order):
    cdef Layout layout = tensor.layout
    if not (layout.ndim and layout.size <= most_copied() and is_computed(tensor) and is_unseen()):
        return None
    if keeps_order or layout.contiguous:
        layout = layout.compact()
    else:
        layout = ordered(layout.ndim, layout.dims, NULL, layout.code)
    return wrap(copy_of(tensor, layout), layout)


cdef object converted(object given, int code):
    """A tensor in another dtype, where that would not warn."""
    if not is_computed(given):
        return None
    cdef Layout layout = (<Tensor>given).layout
    if not layout.ndim or code < COMPLEX64 <= layout.code:
        return None
    return converted_at_once(<Tensor>given, code)


@cython.final
cdef class Copying(Direct):
    """The function `copy`, which `keeps_order`, or the method."""

    cdef bint keeps_order

    def __init__(self, bint keeps_order):
        self.keeps_order = keeps_order

    cdef object attempt(self, tuple args, dict options):
        if len(args) != 1 or options or not isinstance(args[0], Tensor):
            return None
        return copy(<Tensor>args[0], self.keeps_order)


@cython.final
cdef class Sorting(Direct):
    """`sort` of a short vector of doubles or integers, by NumPy's routine on a copy."""

    cdef object attempt(self, tuple args, dict options):
        if len(args) != 1 or options or not isinstance(args[0], Tensor):
            return None
        cdef Layout given = (<Tensor>args[0]).layout
        if given.ndim != 1 or given.code not in (FLOAT64, INT64):
            return None
        cdef Tensor result = copy(<Tensor>args[0], False)
        if result is not None:
            items = cnp.PyArray_SimpleNewFromData(
                1, <cnp.npy_intp*>given.dims,
                cnp.NPY_DOUBLE if given.code == FLOAT64 else cnp.NPY_INT64, result.value.data,
            )
            cnp.PyArray_Sort(items, 0, cnp.NPY_QUICKSORT)
        return result


@cython.final
cdef class Converting(Direct):
    """`array`, which `copies`, or `asarray`, or with `is_contiguous`, `ascontiguousarray`."""

    cdef bint copies, is_contiguous

    def __init__(self, bint copies, bint is_contiguous=False):
        self.copies, self.is_contiguous = copies, is_contiguous

    cdef object attempt(self, tuple args, dict options):
        cdef int code = dtype_among(args, 1, options)
        if code == UNUSUAL:
            return self.with_demands(args, options) if options and args else None
        if isinstance(args[0], Tensor):
            return self.of_tensor(<Tensor>args[0], code)
        if not is_unseen():
            return None
        cdef Value value = from_nested(args[0], code)
        if value is None and self.copies:
            value = from_array(args[0], code)
        if value is not None:
            return wrap(value, value.layout)
        return None if self.is_contiguous else of_number(args[0], code)

    cdef object attempt_alone(self, object arg):
        return self.of_tensor(<Tensor>arg, NOT_GIVEN) if isinstance(arg, Tensor) else None

    cdef inline object of_tensor(self, Tensor x, int code):
        cdef bint is_same = code in (NOT_GIVEN, x.layout.code)
        if x.scalar:
            return None
        if self.is_contiguous and not (x.layout.contiguous and x.layout.ndim):
            return copy(x, False) if is_same else None
        if not is_same:
            return converted(x, code)
        return copy(x, True) if self.copies else x

    cdef object with_demands(self, tuple args, dict options):
        """A call with a `copy`, an `order` or an `ndmin` that its tensor meets already."""
        if self.is_contiguous or not isinstance(args[0], Tensor) or (<Tensor>args[0]).scalar:
            return None
        cdef Tensor x = <Tensor>args[0]
        cdef dict rest = options.copy()
        copies, order = rest.pop("copy", self.copies or None), rest.pop("order", None)
        ndmin = rest.pop("ndmin", 0) if self.copies else 0
        if type(ndmin) is not int or not 0 <= ndmin <= x.layout.ndim:
            return None
        if order is not None and not (type(order) is str and order == "C" and x.layout.contiguous):
            return None
        cdef int code = dtype_among(args, 1, rest)
        if code not in (NOT_GIVEN, x.layout.code):
            return None
        return copy(x, True) if copies is True else x if copies is None or copies is False else None


cdef object of_number(object number, int wanted):
    """An array of no dimensions."""
    cdef Value value
    cdef int code = scalar_code(number)
    if 0 <= code and wanted in (NOT_GIVEN, code):
        value = boxed(number).value
        return wrap(copied(value, value.layout), value.layout)
    code = exact_code(number, wanted) if code < 0 else -1
    return None if code < 0 else filled(ordered(0, no_steps, NULL, code), number)


@cython.final
cdef class Casting(Direct):
    """`astype`."""

    cdef object attempt(self, tuple args, dict options):
        cdef bint copies = not options or len(options) > 1 or options.get("copy") is not False
        cdef int code = dtype_among(args, 1, options if copies else None)
        if code < 0 or not isinstance(args[0], Tensor):
            return None
        cdef Layout layout = (<Tensor>args[0]).layout
        if not copies and layout.code == code and layout.ndim:
            return args[0]
        return converted(args[0], code)


@cython.final
cdef class Listing(Direct):
    """`tolist` of a short vector."""

    cdef object attempt(self, tuple args, dict options):
        cdef Py_ssize_t place
        if len(args) != 1 or options or not (is_computed(args[0]) and is_unseen()):
            return None
        cdef Layout layout = (<Tensor>args[0]).layout
        if layout.ndim != 1 or layout.size > SHORT_LIST or layout.code not in (FLOAT64, INT64):
            return None
        # Making the list can run a finalizer. Making a number cannot.
        cdef list numbers = [None] * layout.size
        cdef const char* data = data_of(<Tensor>args[0])
        for place in range(0 if data == NULL else layout.size):
            numbers[place] = unpack(data + place * layout.steps[0], layout.code)
        return None if data == NULL else numbers
