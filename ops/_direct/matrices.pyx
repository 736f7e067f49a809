"""Products, inverses, solutions and determinants of small matrices.

These call the inner loops of NumPy's own generalised ufuncs, and so the same BLAS and LAPACK.
"""

cimport cython
from cpython.exc cimport PyErr_Occurred
from libc.math cimport isfinite

from dispatch.data.dtypes cimport COMPLEX128, FLOAT32, FLOAT64, code_of, dtypes
from dispatch.data.ufunc_loops cimport Loop, loop_of
from dispatch.layout cimport Layout, blank, ordered
from dispatch.memory cimport Buffer, host_buffer
from dispatch.operators cimport Operator, roles
from dispatch.storage cimport Value, allocate, cpu
from dispatch.tensor cimport Tensor, make_view, wrap
from ops._core.direct cimport Direct
from ops._direct.arithmetic cimport call_pointwise, converted_at_once
from ops._direct.nested cimport unlisted
from ops._direct.places cimport (
    computes,
    data_of,
    is_computed,
    is_fusing,
    is_plain,
    is_unseen,
    scalar_result,
)

import numpy
from numpy import promote_types
from numpy.linalg import _umath_linalg

from dispatch import get_op

cdef extern from "fenv.h":
    int FE_INVALID
    int feclearexcept(int flags) noexcept
    int fetestexcept(int flags) noexcept

cdef enum:
    # The GIL is held, so no more multiplications than this are done.
    MOST_WORK = 1 << 20
    MOST_ROWS = 64
    WORTH_FUSING = 1024


cdef Loop loop_in(object ufunc, int code) except *:
    letter = dtypes[code].char
    return loop_of(ufunc, f"{letter * ufunc.nin}->{letter}")


cdef inline Py_ssize_t step_of(Layout layout, int axis) noexcept:
    """NumPy gives its loops no stride for an axis of one element."""
    return layout.steps[axis] if layout.dims[axis] > 1 else 0


cdef inline bint are_computed(tuple args) except -1:
    for arg in args:
        if not computes(arg):
            return False
    for arg in args:
        if not is_computed(arg):
            return False
    return True


cdef inline tuple as_tensors(tuple args):
    """One or two arguments, with tensors for short lists and small arrays. Or None."""
    cdef Py_ssize_t last = len(args) - 1
    if isinstance(args[0], Tensor) and isinstance(args[last], Tensor):
        return args
    args = (unlisted(args[0]), unlisted(args[1])) if last else (unlisted(args[0]),)
    return args if isinstance(args[0], Tensor) and isinstance(args[last], Tensor) else None


cdef object result_of(Value value):
    if value.layout.ndim:
        return wrap(value, value.layout)
    return scalar_result(value.data, value.layout.code)


cdef object outer_product(Tensor column, Tensor row):
    """NumPy's loop does without BLAS for this, and adds each product to a zero."""
    if not (column.layout.ndim == row.layout.ndim == 2 and is_plain(column) and is_plain(row)):
        return None
    if not is_fusing():
        return None
    cdef Tensor products = call_pointwise(get_op("ops::multiply"), (column, row))
    return call_pointwise(roles.add, (products, 0.0)) if products.layout.contiguous else None


cdef tuple of_one_dtype(tuple pair):
    """Two small tensors, in the dtype of their product. Or None."""
    cdef Tensor left = <Tensor>pair[0], right = <Tensor>pair[1]
    cdef int code = code_of(promote_types(dtypes[left.layout.code], dtypes[right.layout.code]))
    if not (is_plain(left) and is_plain(right)):
        return None
    if left.layout.code != code:
        left = converted_at_once(left, code)
    if right.layout.code != code:
        right = converted_at_once(right, code)
    return None if left is None or right is None else (left, right)


@cython.final
cdef class Multiplying(Direct):
    """`dot` or `matmul` of vectors and matrices."""

    cdef Loop loops[COMPLEX128 + 1]

    def __init__(self):
        for code in range(FLOAT32, COMPLEX128 + 1):
            self.loops[code] = loop_in(numpy.matmul, code)

    cdef object attempt(self, tuple args, dict options):
        cdef Py_ssize_t dims[4]
        cdef Py_ssize_t steps[9]
        cdef char* data[3]
        args = as_tensors(args) if len(args) == 2 and not options else None
        if args is None:
            return None
        cdef Layout a = (<Tensor>args[0]).layout, b = (<Tensor>args[1]).layout
        if not (0 < a.ndim <= 2 and 0 < b.ndim <= 2 and FLOAT32 <= max(a.code, b.code)):
            return None
        if a.code != b.code:
            args = of_one_dtype(args)
            return None if args is None else self.attempt(args, None)
        cdef bint has_rows = a.ndim == 2, has_columns = b.ndim == 2
        cdef Py_ssize_t rows = a.dims[0] if has_rows else 1, terms = a.dims[a.ndim - 1]
        cdef Py_ssize_t columns = b.dims[1] if has_columns else 1
        if terms == b.dims[0] == 1 and rows * columns >= WORTH_FUSING and a.code <= FLOAT64:
            return outer_product(<Tensor>args[0], <Tensor>args[1])
        if terms != b.dims[0] or not 0 < <double>rows * terms * columns <= MOST_WORK:
            return None
        dims[0], dims[1] = rows, columns
        cdef Layout layout = ordered(has_rows + has_columns, dims + (not has_rows), NULL, a.code)
        cdef Value value = allocate(cpu, layout)
        if not (is_unseen() and are_computed(args)):
            return None
        data[:] = [data_of(<Tensor>args[0]), data_of(<Tensor>args[1]), value.data]
        dims[:] = [1, rows, terms, columns]
        steps[:] = [
            0, 0, 0,
            step_of(a, 0) if has_rows else 0, step_of(a, a.ndim - 1),
            step_of(b, 0), step_of(b, 1) if has_columns else 0,
            step_of(layout, 0) if has_rows else 0,
            step_of(layout, layout.ndim - 1) if has_columns else 0,
        ]
        run(&self.loops[a.code], data, dims, steps)
        return result_of(value)


cdef inline int run(const Loop* loop, char** data, Py_ssize_t* dims, Py_ssize_t* steps) except -1:
    loop.run(data, dims, steps, loop.data)
    return -1 if PyErr_Occurred() else 0


cdef bint fails(const Loop* loop, char** data, Py_ssize_t* dims, Py_ssize_t* steps) except -1:
    """Run one of LAPACK's loops. This flag is how they tell of a matrix that they cannot take."""
    if fetestexcept(FE_INVALID):
        feclearexcept(FE_INVALID)
    run(loop, data, dims, steps)
    return fetestexcept(FE_INVALID) != 0


@cython.final
cdef class Factoring(Direct):
    """`inv`, `det` or `solve` of one matrix of doubles. A singular one takes the whole route."""

    cdef Loop loop, for_vector
    cdef bint is_determinant, solves

    def __init__(self, str name):
        self.loop = loop_in(getattr(_umath_linalg, name), FLOAT64)
        self.for_vector = loop_in(_umath_linalg.solve1, FLOAT64)
        self.is_determinant, self.solves = name == "det", name == "solve"

    cdef object attempt(self, tuple args, dict options):
        cdef Py_ssize_t dims[3]
        cdef Py_ssize_t steps[9]
        cdef char* data[3]
        cdef Layout layout
        cdef int axis, place, count = len(args) + 1
        args = as_tensors(args) if len(args) == 1 + self.solves and not options else None
        if args is None:
            return None
        for arg in args:
            if (<Tensor>arg).layout.code != FLOAT64:
                return None
        cdef Layout a = (<Tensor>args[0]).layout, b = (<Tensor>args[len(args) - 1]).layout
        if not (a.ndim == 2 and 0 < b.ndim <= 2 and a.dims[0] == a.dims[1] == b.dims[0]):
            return None
        if not 0 < b.size <= MOST_ROWS * MOST_ROWS or a.dims[0] > MOST_ROWS:
            return None
        layout = ordered(0 if self.is_determinant else b.ndim, b.dims, NULL, FLOAT64)
        cdef Value value = allocate(cpu, layout)
        if not (is_unseen() and are_computed(args)):
            return None
        for place in range(len(args) + 1):
            layout = (<Tensor>args[place]).layout if place < len(args) else value.layout
            data[place] = data_of(<Tensor>args[place]) if place < len(args) else value.data
            steps[place] = 0
            for axis in range(layout.ndim):
                steps[count] = step_of(layout, axis)
                count += 1
        dims[:] = [1, a.dims[0], b.dims[b.ndim - 1]]
        if fails(&self.loop if b.ndim == 2 else &self.for_vector, data, dims, steps):
            return None
        return result_of(value)


@cython.final
cdef class PseudoInverse(Direct):
    """`pinv` of one matrix of doubles, with the usual cutoff."""

    cdef Loop decompose, multiply

    def __init__(self):
        self.decompose = loop_of(_umath_linalg.svd_s, "d->ddd")
        self.multiply = loop_in(numpy.matmul, FLOAT64)

    cdef object attempt(self, tuple args, dict options):
        cdef Py_ssize_t dims[4]
        cdef Py_ssize_t steps[11]
        cdef char* data[4]
        if len(args) != 1 or options or not isinstance(args[0], Tensor):
            return None
        cdef Layout a = (<Tensor>args[0]).layout
        if a.ndim != 2 or a.code != FLOAT64 or not 0 < a.size <= MOST_ROWS * MOST_ROWS:
            return None
        cdef Py_ssize_t rows = a.dims[0], columns = a.dims[1], rank = min(rows, columns), place
        dims[:] = [columns, rows, 0, 0]
        cdef Value value = allocate(cpu, ordered(2, dims, NULL, FLOAT64))
        cdef Buffer room = host_buffer(8 * rank * (rows + 1 + columns))
        cdef double* left = <double*>room.data
        cdef double* singular = left + rows * rank
        if not (is_unseen() and are_computed(args)):
            return None
        data[:] = [data_of(<Tensor>args[0]), <char*>left, <char*>singular, <char*>(singular + rank)]
        dims[:] = [1, rows, columns, rank]
        steps[:] = [0, 0, 0, 0, step_of(a, 0), step_of(a, 1), 8 * rank, 8, 8, 8 * columns, 8]
        if fails(&self.decompose, data, dims, steps) or not isfinite(singular[0]):
            return None
        for place in range(rows * rank):
            kept = singular[place % rank] > 1e-15 * singular[0]
            left[place] *= 1 / singular[place % rank] if kept else 0
        data[:] = [<char*>(singular + rank), <char*>left, value.data, NULL]
        dims[:] = [1, columns, rank, rows]
        steps[:] = [0, 0, 0, 8, 8 * columns, 8, 8 * rank, 8 * rows, 8, 0, 0]
        run(&self.multiply, data, dims, steps)
        return wrap(value, value.layout)


@cython.final
cdef class Outer(Direct):
    """`outer` of two vectors."""

    cdef Operator multiply

    cdef object attempt(self, tuple args, dict options):
        args = as_tensors(args) if len(args) == 2 and not options and is_unseen() else None
        if args is None:
            return None
        for arg in args:
            if (<Tensor>arg).layout.ndim != 1 or not is_plain(<Tensor>arg):
                return None
        cdef Layout vector = (<Tensor>args[0]).layout, column = blank(2, vector.code)
        column.dims[0], column.steps[0] = vector.dims[0], vector.steps[0]
        column.dims[1], column.steps[1] = 1, 0
        self.multiply = self.multiply or get_op("ops::multiply")
        upright = make_view(<Tensor>args[0], column.finish(), 0)
        return call_pointwise(self.multiply, (upright, args[1]))
