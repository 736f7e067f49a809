"""Proves that pending work is finite without running it, so that `detect_nan` still fuses.

    u[1:-1] += 0.25 * (u[:-2] - 2 * u[1:-1] + u[2:])

One scan finds that u lies in [0, 1]. Interval arithmetic then puts the sum in [-2, 2], and so on,
so no operator here can make a NaN, and all stay pending. Where a range proves nothing, as for a
divisor that may be zero, the caller runs that operator and looks.

A range is kept in its value's tag. That of a pending value holds while it is pending. That of a
computed one holds while pending work reads it, since a write would run that work first.
"""

cimport cython
from cpython.object cimport PyObject
from libc.math cimport INFINITY, NAN, exp, fabs, fmax, fmin, log, sqrt

from dispatch.data.dtypes cimport BOOL, COMPLEX64, FLOAT16, FLOAT32, FLOAT64, code_of
from dispatch.layout cimport MAX_RANK, Layout
from dispatch.operators cimport CONCATENATE, CONVERT, VIEW_COPY
from dispatch.rules.pointwise cimport FROM_LITERAL, FROM_NUMBER, FROM_TENSOR, Form
from dispatch.storage cimport cpu, is_shared, ready
from dispatch.tensor cimport Tensor, current

import numpy

from dispatch.data.dtypes import DTYPES

cdef extern from "ranges.h":
    ctypedef struct Extremes:
        double low, high, residue
    void extend_by_doubles(Extremes*, const char*, Py_ssize_t count, Py_ssize_t step) noexcept
    void extend_by_floats(Extremes*, const char*, Py_ssize_t count, Py_ssize_t step) noexcept
    bint are_finite_doubles(const char*, Py_ssize_t count) noexcept
    bint are_finite_floats(const char*, Py_ssize_t count) noexcept

cdef enum:
    MOST_VALUES = 128
    MOST_NEIGHBOURS = 16

cdef enum Rule:
    OTHER, SAME, ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATIVE, ABSOLUTE, SQUARE, SQRT, EXP, LOG, UNIT
    MAXIMUM, MINIMUM, WHERE

cdef dict RULES = {
    "cast": SAME, "positive": SAME, "conjugate": SAME, "add": ADD, "subtract": SUBTRACT,
    "multiply": MULTIPLY, "divide": DIVIDE, "negative": NEGATIVE, "absolute": ABSOLUTE,
    "fabs": ABSOLUTE, "square": SQUARE, "sqrt": SQRT, "exp": EXP, "log": LOG, "sin": UNIT,
    "cos": UNIT, "tanh": UNIT, "sign": UNIT, "maximum": MAXIMUM, "minimum": MINIMUM, "where": WHERE,
}

# With NaN for its ends, nothing is known. Otherwise every element is finite, and lies within.
cdef struct Range:
    double low, high

cdef Range UNKNOWN = Range(NAN, NAN)
cdef Range limits[16]
cdef double smallest[16]
for _code, _dtype in enumerate(DTYPES):
    if _dtype.kind in "iuf":
        _found = numpy.finfo(_dtype) if _dtype.kind == "f" else numpy.iinfo(_dtype)
        limits[<int>_code] = Range(_found.min, _found.max)
        smallest[<int>_code] = getattr(_found, "tiny", 0)
limits[<int>BOOL] = Range(0, 1)

cdef object TAG = -1
cdef Py_ssize_t era = 0
cdef dict programs = {}


@cython.final
@cython.no_gc
cdef class Note:
    cdef Range range
    # For a scan: when it was, and whether it took in the whole buffer. -1 for a pending value.
    cdef Py_ssize_t era
    cdef bint is_of_buffer


cdef inline Note note_of(Value value):
    return None if value.tag is None else (<dict>value.tag).get(TAG)


cdef void forget_scans() noexcept:
    """There may have been writes that the key did not see."""
    global era
    era += 1


cdef int check_scans(Operator op, tuple args) except -1:
    """Before an operator runs: drop the scans that a write may have outdated, or is about to."""
    global era
    cdef Value value
    cdef Note note
    if op.pointwise is None:
        era += op.role != VIEW_COPY
        return 0
    for arg in args:
        value = (<Tensor>arg).value if isinstance(arg, Tensor) else None
        if value is not None and value.tag is not None and value.work is None and not value.readers:
            note = note_of(value)
            if note is not None:
                note.era = -1
    return 0


cdef int keep(Value value, Range range, Py_ssize_t era, bint is_of_buffer) except -1:
    cdef Note note = Note.__new__(Note)
    note.range, note.era, note.is_of_buffer = range, era, is_of_buffer
    value.tag = {TAG: note} if value.tag is None else {**value.tag, TAG: note}
    return 0


cdef inline bint is_double(int code) noexcept:
    return code == FLOAT64 or code > COMPLEX64


cdef Range scanned_run(int code, const char* data, Py_ssize_t nbytes) noexcept:
    cdef Extremes found = Extremes(INFINITY, -INFINITY, 0)
    if is_double(code):
        extend_by_doubles(&found, data, nbytes // 8, 8)
    else:
        extend_by_floats(&found, data, nbytes // 4, 4)
    return Range(found.low, found.high) if found.residue == 0 else UNKNOWN


cdef Range scanned(Value value) noexcept:
    """For a computed value on the host that has elements, line by line."""
    cdef Layout layout = value.layout
    cdef Extremes found = Extremes(INFINITY, -INFINITY, 0)
    cdef Py_ssize_t at[MAX_RANK]
    cdef const char* data = value.data
    cdef int axis, part, inner = -1
    for axis in range(layout.ndim):
        at[axis] = 0
        if layout.dims[axis] > 1 and layout.steps[axis] and (
            inner < 0 or abs(layout.steps[axis]) < abs(layout.steps[inner])
        ):
            inner = axis
    cdef Py_ssize_t count = 1 if inner < 0 else layout.dims[inner]
    cdef Py_ssize_t step = 0 if inner < 0 else layout.steps[inner]
    while True:
        for part in range(1 + (layout.code >= COMPLEX64)):
            if is_double(layout.code):
                extend_by_doubles(&found, data + 8 * part, count, step)
            else:
                extend_by_floats(&found, data + 4 * part, count, step)
        for axis in range(layout.ndim - 1, -1, -1):
            if axis != inner and layout.steps[axis]:
                at[axis] += 1
                data += layout.steps[axis]
                if at[axis] < layout.dims[axis]:
                    break
                data -= at[axis] * layout.steps[axis]
                at[axis] = 0
        else:
            return Range(found.low, found.high) if found.residue == 0 else UNKNOWN


cdef bint is_finite(Value value) except -1:
    """Run a floating value that has elements, and look. False too if it cannot be scanned here."""
    cdef Layout layout = ready(value).layout
    if value.device is not cpu or layout.code == FLOAT16:
        return False
    if not layout.dense:
        return is_known(scanned(value))
    if is_double(layout.code):
        return are_finite_doubles(value.data, layout.size * layout.itemsize // 8)
    return are_finite_floats(value.data, layout.size * layout.itemsize // 4)


cdef inline bint is_known(Range range) noexcept:
    return range.low <= range.high


cdef Note scan_of_buffer(Value value):
    """A scan that still holds, of this value or of all the buffer that it is a window on."""
    cdef PyObject* other = value.buffer.first_value
    cdef Note note
    for _ in range(<int>MOST_NEIGHBOURS):
        if other == NULL:
            break
        note = note_of(<Value>other) if (<Value>other).readers else None
        if note is not None and note.era == era and (<Value>other).layout.code == value.layout.code:
            if note.is_of_buffer or other == <PyObject*>value:
                return note
        other = (<Value>other).next
    return None


cdef Range range_of(Value value) except *:
    cdef Layout layout = value.layout
    cdef Range range = UNKNOWN
    cdef Note note
    if layout.code < FLOAT16:
        return limits[layout.code]
    if value.work is not None:
        note = note_of(value)
        return UNKNOWN if note is None or note.era >= 0 else note.range
    if value.device is not cpu or layout.code != FLOAT32 and layout.code != FLOAT64:
        return UNKNOWN
    if layout.size <= 1 or is_shared(value):
        return scanned(value) if layout.size else UNKNOWN
    note = scan_of_buffer(value)
    if note is not None:
        keep(value, note.range, era, note.is_of_buffer)
        return note.range
    if 2 * layout.size * layout.itemsize >= value.buffer.nbytes and (
        (value.data - value.buffer.data) % layout.itemsize == 0
    ):
        range = scanned_run(layout.code, value.buffer.data, value.buffer.nbytes)
    cdef bint is_of_buffer = is_known(range)
    range = range if is_of_buffer else scanned(value)
    keep(value, range, era, is_of_buffer)
    return range


cdef inline Range hull(Range a, Range b) noexcept:
    return Range(fmin(a.low, b.low), fmax(a.high, b.high))


cdef inline Range between(double a, double b) noexcept:
    return Range(fmin(a, b), fmax(a, b))


cdef Range applied(int rule, Range a, Range b) noexcept:
    cdef Range size = Range(fmax(fmax(a.low, -a.high), 0), fmax(fabs(a.low), fabs(a.high)))
    if not (is_known(a) and is_known(b)):
        return UNKNOWN
    if rule == SAME:
        return a
    if rule == ADD:
        return Range(a.low + b.low, a.high + b.high)
    if rule == SUBTRACT:
        return Range(a.low - b.high, a.high - b.low)
    if rule == MULTIPLY:
        return hull(
            between(a.low * b.low, a.low * b.high), between(a.high * b.low, a.high * b.high)
        )
    if rule == DIVIDE and (b.low > 0 or b.high < 0):
        return hull(
            between(a.low / b.low, a.low / b.high), between(a.high / b.low, a.high / b.high)
        )
    if rule == NEGATIVE:
        return Range(-a.high, -a.low)
    if rule == ABSOLUTE:
        return size
    if rule == SQUARE:
        return Range(size.low * size.low, size.high * size.high)
    if rule == SQRT and a.low >= 0:
        return Range(sqrt(a.low), sqrt(a.high))
    if rule == EXP:
        return Range(exp(a.low), exp(a.high))
    if rule == LOG and a.low > 0:
        return Range(log(a.low), log(a.high))
    if rule == UNIT:
        return Range(-1, 1)
    if rule == MAXIMUM:
        return Range(fmax(a.low, b.low), fmax(a.high, b.high))
    if rule == MINIMUM:
        return Range(fmin(a.low, b.low), fmin(a.high, b.high))
    return hull(a, b) if rule == WHERE else UNKNOWN


cdef Range rounded(Range range, int code) noexcept:
    """The range, wide enough for any rounding in a dtype, underflow included."""
    if code < FLOAT16:
        return limits[code]
    cdef double slack = 1e-2 if code == FLOAT16 else 1e-5, tiny = 2 * smallest[code]
    cdef double low = range.low - slack * fabs(range.low)
    cdef double high = range.high + slack * fabs(range.high)
    if code >= COMPLEX64 or not limits[code].low < low <= high < limits[code].high:
        return UNKNOWN
    if fabs(low) < tiny:
        low = -tiny if low < 0 else 0
    if fabs(high) < tiny:
        high = tiny if high > 0 else 0
    return Range(low, high)


cdef bytes program_of(Form form):
    """Four bytes for each instruction: its rule, its dtype, and the two operands that count."""
    if form.serial not in programs:
        steps = []
        for name, dtype, operands in form.body.instructions:
            operands = operands[1:] if name == "where" else operands
            steps += RULES.get(name, OTHER), code_of(dtype), operands[0], operands[-1]
        programs[form.serial] = bytes([*steps, form.body.outputs[0]])
    return programs[form.serial]


cdef Range of_form(Form form, tuple args) except *:
    cdef Range ranges[MOST_VALUES]
    cdef PyObject* sources[MOST_VALUES]
    cdef int place, rule, count = form.count
    if not form.deferrable or count + len(form.body.instructions) > MOST_VALUES:
        return UNKNOWN
    for place in range(count):
        sources[place] = NULL
        if form.kinds[place] == FROM_TENSOR:
            value = current(<Tensor>args[form.positions[place]]).value
            sources[place] = <PyObject*>value
            ranges[place] = range_of(value)
        elif form.kinds[place] == FROM_LITERAL:
            ranges[place] = range_of(<Value>form.literals[place])
        else:
            numbers = args if form.kinds[place] == FROM_NUMBER else form.expression.numbers(args)
            number = numbers[form.positions[place]]
            is_real = type(number) is not complex and abs(number) < 1e300
            ranges[place] = Range(number, number) if is_real else UNKNOWN
            ranges[place] = rounded(ranges[place], form.codes[place])
    program = program_of(form)
    cdef const unsigned char* step = program
    for place in range(count, count + len(program) // 4):
        rule, sources[place] = step[0], NULL
        if rule == MULTIPLY and (
            step[2] == step[3] or sources[step[2]] == sources[step[3]] != NULL
        ):
            rule = SQUARE
        ranges[place] = rounded(applied(rule, ranges[step[2]], ranges[step[3]]), step[1])
        step += 4
    return ranges[step[0]]


cdef Range of_pieces(tuple pieces) except *:
    cdef Range whole = Range(INFINITY, -INFINITY), range
    for piece in pieces:
        if (<Tensor>piece).layout.size:
            range = range_of(current(<Tensor>piece).value)
            if not is_known(range):
                return UNKNOWN
            whole = hull(whole, range)
    return whole


cdef bint is_bounded(Operator op, tuple args, Value result) except -1:
    """Whether a pending result is sure to be finite. If so, its range is kept."""
    cdef Range range = UNKNOWN
    if op.pointwise is not None:
        range = of_form(op.pointwise.form(args), args)
    elif op.role == CONCATENATE:
        range = rounded(of_pieces(args[0]), result.layout.code)
    elif op.role == CONVERT or op.role == VIEW_COPY:
        range = rounded(of_pieces(args[:1]), result.layout.code)
    if not is_known(range):
        return False
    keep(result, range, -1, False)
    return True
