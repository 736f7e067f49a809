"""Lists of wide numbers or of computed tensors, to any depth, as one value in C order."""

cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from dispatch.data.dtypes cimport COMPLEX128, FLOAT64, INT64, native_code
from dispatch.data.scalars cimport scalar_code, scalar_data
from dispatch.layout cimport Layout, ordered
from dispatch.storage cimport allocate, cpu
from dispatch.tensor cimport Tensor, wrap
from ops._direct.places cimport (
    Walk,
    copy_walk,
    data_of,
    is_computed,
    is_unseen,
    most_copied,
    plan_walk,
)

cnp.import_array()

cdef extern from "Python.h":
    long long PyLong_AsLongLongAndOverflow(object number, int* overflow) noexcept

cdef enum:
    MOST_AXES = 8
    SOONER_COPIED = 512
    NUMBERS = 1 << COMPLEX128 | 1 << FLOAT64 | 1 << INT64


cdef struct Survey:
    int ndim
    Py_ssize_t dims[MOST_AXES]
    # A bit for each dtype among the numbers, and among the tensors.
    int of_numbers, of_tensors
    Py_ssize_t tensor_elements


cdef inline bint is_sequence(object item) noexcept:
    return type(item) is list or type(item) is tuple


cdef bint find_shape(object item, Survey* survey) noexcept:
    """The shape that the first item at each depth implies."""
    cdef int axis
    while is_sequence(item):
        if survey.ndim == MOST_AXES or not PySequence_Fast_GET_SIZE(item):
            return False
        survey.dims[survey.ndim] = PySequence_Fast_GET_SIZE(item)
        survey.ndim += 1
        item = <object>PySequence_Fast_ITEMS(item)[0]
    for axis in range((<Tensor>item).layout.ndim if isinstance(item, Tensor) else 0):
        if survey.ndim == MOST_AXES:
            return False
        survey.dims[survey.ndim] = (<Tensor>item).layout.dims[axis]
        survey.ndim += 1
    return True


cdef bint fits(object item, int depth, Survey* survey) noexcept:
    cdef Py_ssize_t place
    cdef PyObject** items
    cdef int code, overflow = 0
    if is_sequence(item):
        if depth == survey.ndim or PySequence_Fast_GET_SIZE(item) != survey.dims[depth]:
            return False
        items = PySequence_Fast_ITEMS(item)
        for place in range(survey.dims[depth]):
            if not fits(<object>items[place], depth + 1, survey):
                return False
        return True
    if type(item) is float:
        code = FLOAT64
    elif type(item) is int:
        code = INT64
        PyLong_AsLongLongAndOverflow(item, &overflow)
    elif type(item) is complex:
        code = COMPLEX128
    elif isinstance(item, Tensor):
        return tensor_fits(<Tensor>item, depth, survey)
    else:
        code = scalar_code(item)
    if code < 0 or overflow or depth != survey.ndim:
        return False
    survey.of_numbers |= 1 << code
    return True


cdef bint tensor_fits(Tensor tensor, int depth, Survey* survey) noexcept:
    cdef int axis
    if not is_computed(tensor) or depth + tensor.layout.ndim != survey.ndim:
        return False
    for axis in range(tensor.layout.ndim):
        if tensor.layout.dims[axis] != survey.dims[depth + axis]:
            return False
    survey.of_tensors |= 1 << tensor.layout.code
    survey.tensor_elements = max(survey.tensor_elements, tensor.layout.size)
    return True


cdef inline void put_real(double number, int code, double* target) noexcept:
    target[0] = number
    if code == COMPLEX128:
        target[1] = 0


cdef void fill(object item, int depth, Layout layout, char* target) noexcept:
    cdef Py_ssize_t place
    cdef PyObject** items
    cdef int64_t whole
    cdef int overflow
    cdef Walk walk
    if is_sequence(item):
        items = PySequence_Fast_ITEMS(item)
        for place in range(layout.dims[depth]):
            fill(<object>items[place], depth + 1, layout, target + place * layout.steps[depth])
    elif isinstance(item, Tensor):
        plan_walk(
            &walk, layout.ndim - depth, layout.dims + depth, layout.steps + depth,
            (<Tensor>item).layout.steps, layout.itemsize,
        )
        copy_walk(&walk, target, data_of(<Tensor>item))
    elif isinstance(item, float):
        put_real(PyFloat_AS_DOUBLE(item), layout.code, <double*>target)
    elif type(item) is not int and scalar_code(item) != INT64:
        # Python's complex numbers lie as NumPy's do.
        memcpy(target, scalar_data(item), 16)
    else:
        if type(item) is int:
            whole = PyLong_AsLongLongAndOverflow(item, &overflow)
        else:
            whole = (<int64_t*>scalar_data(item))[0]
        if layout.code == INT64:
            (<int64_t*>target)[0] = whole
        else:
            put_real(<double>whole, layout.code, <double*>target)


cdef Value from_nested(object items, int wanted):
    """With the dtype code `wanted`, or if that is -1, NumPy's choice. None for anything unusual."""
    cdef Survey survey
    cdef int code = 0
    survey.ndim = survey.of_numbers = survey.of_tensors = survey.tensor_elements = 0
    if not (is_sequence(items) and find_shape(items, &survey) and fits(items, 0, &survey)):
        return None
    if survey.of_numbers & ~NUMBERS or survey.tensor_elements > most_copied():
        return None
    cdef int found = survey.of_numbers | survey.of_tensors
    while found >> code > 1:
        code += 1
    if wanted in (FLOAT64, COMPLEX128) and code in (INT64, FLOAT64):
        code = wanted
    # Only numbers are converted, and only to a wider kind.
    if survey.of_tensors & ~(1 << code) or survey.of_numbers and not 1 << code & NUMBERS:
        return None
    if wanted >= 0 and wanted != code:
        return None
    cdef Value value = allocate(cpu, ordered(survey.ndim, survey.dims, NULL, code))
    if value.layout.size:
        fill(items, 0, value.layout, value.data)
    return value


cdef Value from_array(object item, int wanted):
    """A copy of the bare elements of a small array of NumPy's, of any class. None unless they lie
    in C or Fortran order, and have the dtype code `wanted` or that is -1."""
    cdef int order[MOST_AXES]
    if not cnp.PyArray_Check(item):
        return None
    cdef cnp.ndarray array = <cnp.ndarray>item
    cdef int axis, ndim = array.ndim, code = native_code(array.descr)
    cdef bint is_in_c_order = cnp.PyArray_ISCARRAY_RO(array)
    if not (is_in_c_order or cnp.PyArray_ISFARRAY_RO(array)) or code < 0 or 0 <= wanted != code:
        return None
    if not (0 < ndim <= MOST_AXES and 0 < cnp.PyArray_SIZE(array) <= most_copied()):
        return None
    for axis in range(ndim):
        order[axis] = axis if is_in_c_order else ndim - 1 - axis
    cdef Value value = allocate(cpu, ordered(ndim, <Py_ssize_t*>array.shape, order, code))
    memcpy(value.data, array.data, value.layout.size * value.layout.itemsize)
    return value


cpdef object unlisted(object item):
    """A tensor in place of a plain list, if nothing could tell how it was made. The same for a
    plain array that is sooner copied than shared, so the caller must only read it. Anything else
    stays."""
    cdef Value value = None
    if is_sequence(item):
        value = from_nested(item, -1) if is_unseen() else None
    elif cnp.PyArray_CheckExact(item) and cnp.PyArray_SIZE(item) <= SOONER_COPIED:
        value = from_array(item, -1) if is_unseen() else None
    return item if value is None else wrap(value, value.layout)
