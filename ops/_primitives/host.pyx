"""Ways round the slow spots of NumPy's own routines, for kernels on the CPU."""

cimport numpy as cnp

cnp.import_array()

ctypedef fused Real:
    float
    double


def uncopied(array):
    """The array, passed off as writable. Routines such as `argmax`, `take` and `bincount` only
    read their argument, yet copy it first if it is read-only. Give this to no other kind."""
    if not cnp.PyArray_CheckExact(array):
        return array
    cdef cnp.ndarray view = array.view()
    cnp.PyArray_ENABLEFLAGS(view, cnp.NPY_ARRAY_WRITEABLE)
    return view


cdef void add_each(
    Real* table, Py_ssize_t length, Py_ssize_t width,
    const Py_ssize_t* rows, Py_ssize_t count, const Real* values,
) noexcept:
    cdef Py_ssize_t place, column
    cdef Real* row
    for place in range(count):
        row = table + (rows[place] + length if rows[place] < 0 else rows[place]) * width
        # Blocks of a fixed size are what the compiler turns into vector instructions.
        for _ in range(width // 4):
            row[0], row[1], row[2], row[3] = (
                row[0] + values[0], row[1] + values[1], row[2] + values[2], row[3] + values[3]
            )
            row += 4
            values += 4
        for column in range(width % 4):
            row[column] += values[column]
        values += width % 4


cdef void add_to_each(
    Real* tables, Py_ssize_t many, Py_ssize_t length, Py_ssize_t width,
    const Py_ssize_t* rows, Py_ssize_t count, const Real* values,
) noexcept:
    cdef Py_ssize_t place
    for _ in range(many):
        if width == 1:
            for place in range(count):
                tables[rows[place] + length if rows[place] < 0 else rows[place]] += values[place]
        else:
            add_each(tables, length, width, rows, count, values)
        tables += length * width
        values += count * width


def add_rows(
    cnp.ndarray table not None, cnp.ndarray rows not None, cnp.ndarray values not None,
    Py_ssize_t many=1,
):
    """`numpy.add.at(table, rows, values)`, to the bit, for a contiguous float32 or float64 table
    and one row of values for each index. NumPy adds rows an element at a time. The table may be
    `many` tables, one after another, and the values then are too."""
    cdef int kind = cnp.PyArray_TYPE(table)
    if not (table.ndim and cnp.PyArray_ISCARRAY(table) and kind in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE)):
        raise TypeError("add_rows: the table must be a writable, contiguous array of floats")
    if many < 1 or table.shape[0] % many:
        raise ValueError(f"add_rows: {table.shape[0]} rows are not {many} tables")
    rows = cnp.PyArray_FROM_OTF(rows, cnp.NPY_INTP, cnp.NPY_ARRAY_IN_ARRAY)
    values = cnp.PyArray_FROM_OTF(values, kind, cnp.NPY_ARRAY_IN_ARRAY)
    cdef Py_ssize_t place, length = table.shape[0] // many, count = cnp.PyArray_SIZE(rows)
    cdef Py_ssize_t width = cnp.PyArray_SIZE(table) // max(table.shape[0], 1)
    cdef const Py_ssize_t* indices = <Py_ssize_t*>rows.data
    for place in range(count):
        if not -length <= indices[place] < length:
            raise IndexError(
                f"index {indices[place]} is out of bounds for axis 0 with size {length}"
            )
    if cnp.PyArray_SIZE(values) != many * count * width:
        raise ValueError(f"add_rows: expected {many * count} rows of {width} values")
    if kind == cnp.NPY_FLOAT:
        add_to_each(<float*>table.data, many, length, width, indices, count, <float*>values.data)
    else:
        add_to_each(<double*>table.data, many, length, width, indices, count, <double*>values.data)
