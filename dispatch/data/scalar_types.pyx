"""The classes of scalar results: subclasses of NumPy's scalar types.

They do their own arithmetic, so that results stay theirs, give no warnings, and have the bits that
tensors give. Each slot has a short path for real results that set no error flag.
"""

from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.number cimport (
    PyNumber_Absolute,
    PyNumber_Add,
    PyNumber_And,
    PyNumber_Divmod,
    PyNumber_FloorDivide,
    PyNumber_Invert,
    PyNumber_Lshift,
    PyNumber_Multiply,
    PyNumber_Negative,
    PyNumber_Or,
    PyNumber_Power,
    PyNumber_Remainder,
    PyNumber_Rshift,
    PyNumber_Subtract,
    PyNumber_TrueDivide,
    PyNumber_Xor,
)
from cpython.object cimport (
    Py_EQ,
    Py_GE,
    Py_GT,
    Py_LE,
    Py_LT,
    Py_TYPE,
    PyObject,
    PyObject_RichCompare,
    PyTypeObject,
)
from libc.math cimport fabs, floor, fmod, isfinite, isnormal, sqrt
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

from dispatch.tools.attending cimport attendants, attendants_alive
from dispatch.data.dtypes cimport (
    COMPLEX64,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    dtypes,
    is_number,
    itemsizes,
)
from dispatch.data.scalar_memory cimport blank_scalar, code_among, data_in, filled, ours, theirs
from dispatch.data.scalars cimport boxed, new_scalar, own_scalar, scalar_code
from dispatch.data.ufunc_loops cimport Loop, call_on_numbers, loop_of
from dispatch.kernels.errstate cimport enter_isolated, is_strict, leave_quiet
from dispatch.storage cimport Value, ready
from dispatch.tensor cimport Tensor, current

import numpy

cdef extern from *:
    """
    static void free_scalar(PyObject* scalar) {
        PyTypeObject* type = Py_TYPE(scalar);
        PyObject_Free(scalar);
        Py_DECREF(type);
    }
    /* With even an empty table, `scalar *= sequence` would not repeat the sequence. */
    #define stop_being_sequence(type) ((type)->tp_as_sequence = NULL)
    """
    void stop_being_sequence(PyTypeObject* kind) noexcept
    void free_scalar(PyObject* scalar) noexcept
    bint sum_overflows "__builtin_add_overflow"(int64_t, int64_t, int64_t*) noexcept
    bint difference_overflows "__builtin_sub_overflow"(int64_t, int64_t, int64_t*) noexcept
    bint product_overflows "__builtin_mul_overflow"(int64_t, int64_t, int64_t*) noexcept

    ctypedef struct PyType_Slot:
        int slot
        void* pfunc

    ctypedef struct PyType_Spec:
        const char* name
        int basicsize, itemsize
        unsigned int flags
        PyType_Slot* slots

    object PyType_FromSpecWithBases(PyType_Spec* spec, object bases)
    void* PyType_GetSlot(PyTypeObject* kind, int slot) noexcept
    long long PyLong_AsLongLongAndOverflow(object number, int* overflow) noexcept
    enum:
        Py_TPFLAGS_DEFAULT, Py_tp_dealloc, Py_tp_hash, Py_tp_repr, Py_tp_richcompare
        Py_nb_add, Py_nb_subtract, Py_nb_multiply, Py_nb_true_divide, Py_nb_floor_divide
        Py_nb_remainder, Py_nb_divmod, Py_nb_power, Py_nb_and, Py_nb_or, Py_nb_xor, Py_nb_lshift
        Py_nb_rshift, Py_nb_negative, Py_nb_positive, Py_nb_absolute, Py_nb_invert

ctypedef object (*Unary)(object)
ctypedef object (*Binary)(object, object)
ctypedef object (*Ternary)(object, object, object)

cdef object false = numpy.False_, true = numpy.True_


cdef object plain(object item):
    """NumPy's scalar in place of ours, which NumPy's arithmetic would take for a stranger."""
    cdef int code = code_among(ours, item)
    return item if code < 0 else filled(theirs, code, data_in(item))


cdef inline bint is_double(object item) noexcept:
    return Py_TYPE(item) == ours[FLOAT64] or type(item) is float or Py_TYPE(item) == theirs[FLOAT64]


cdef inline bint as_double(object item, double* number) noexcept:
    cdef int64_t whole
    if is_double(item):
        number[0] = PyFloat_AS_DOUBLE(item)
        return True
    if not as_int64(item, &whole):
        return False
    number[0] = <double>whole
    return True


cdef inline bint as_int64(object item, int64_t* number) noexcept:
    cdef int overflow = 0
    if Py_TYPE(item) == ours[INT64] or Py_TYPE(item) == theirs[INT64]:
        number[0] = (<int64_t*>data_in(item))[0]
        return True
    if type(item) is not int:
        return False
    number[0] = PyLong_AsLongLongAndOverflow(item, &overflow)
    return not overflow


cdef inline bint are_int64(object a, object b, int64_t* x, int64_t* y) noexcept:
    return as_int64(a, x) and as_int64(b, y)


cdef inline bint are_doubles(object a, object b, double* x, double* y) noexcept:
    """Whether NumPy computes in float64. Two integers do not count."""
    return (is_double(a) or is_double(b)) and as_double(a, x) and as_double(b, y)


cdef inline int narrow_integer(object item, int64_t* number) noexcept:
    """The code of a scalar of up to 32 bits, INT64 for a Python integer, or -1."""
    cdef int code = -1 if type(item) is int else scalar_code(item)
    cdef char* data = data_in(item)
    if code == UINT8 or code == INT8:
        number[0] = <int64_t>(<uint8_t*>data)[0] if code == UINT8 else (<int8_t*>data)[0]
    elif code == UINT16 or code == INT16:
        number[0] = <int64_t>(<uint16_t*>data)[0] if code == UINT16 else (<int16_t*>data)[0]
    elif code == UINT32 or code == INT32:
        number[0] = <int64_t>(<uint32_t*>data)[0] if code == UINT32 else (<int32_t*>data)[0]
    else:
        return INT64 if type(item) is int and as_int64(item, number) else -1
    return code


cdef inline bint holds(int code, int64_t number) noexcept:
    cdef int bits = 8 * itemsizes[code]
    return not (number >> bits if code >= UINT8 else (number >> bits - 1) + (number < 0))


cdef int narrow_pair(object a, object b, int64_t* x, int64_t* y) noexcept:
    """The dtype code of two narrow integers of one type, or of one and a Python integer that it
    can hold. Else 0."""
    cdef int first = narrow_integer(a, x), second = -1 if first < 0 else narrow_integer(b, y)
    cdef int code = second if first == INT64 else first
    if second < 0 or code == INT64 or second != code and second != INT64:
        return 0
    return code if holds(code, x[0]) and holds(code, y[0]) else 0


cdef object narrow(int code, int64_t number):
    scalar = blank_scalar(ours[code])
    if itemsizes[code] == 4:
        (<uint32_t*>data_in(scalar))[0] = <uint32_t>number
    elif itemsizes[code] == 2:
        (<uint16_t*>data_in(scalar))[0] = <uint16_t>number
    else:
        (<uint8_t*>data_in(scalar))[0] = <uint8_t>number
    return scalar


cdef inline object single(float number):
    scalar = blank_scalar(ours[FLOAT32])
    (<float*>data_in(scalar))[0] = number
    return scalar


cdef inline bint as_single(object item, float* number) noexcept:
    cdef int64_t whole
    if Py_TYPE(item) == ours[FLOAT32] or Py_TYPE(item) == theirs[FLOAT32]:
        number[0] = (<float*>data_in(item))[0]
    elif type(item) is float:
        number[0] = <float>PyFloat_AS_DOUBLE(item)
        return isnormal(number[0]) or PyFloat_AS_DOUBLE(item) == 0
    elif type(item) is int and as_int64(item, &whole):
        number[0] = <float><double>whole
    else:
        return False
    return True


cdef inline bint are_singles(object a, object b, float* x, float* y) noexcept:
    """Whether NumPy computes in float32. One of the two is always a scalar."""
    return as_single(a, x) and as_single(b, y)


cdef inline bint is_complex(object item) noexcept:
    return type(item) is complex or Py_TYPE(item) in (ours[COMPLEX128], theirs[COMPLEX128])


cdef inline bint as_complex(object item, double* parts) noexcept:
    if is_complex(item):
        memcpy(parts, data_in(item), 16)
        return True
    parts[1] = 0
    return as_double(item, parts)


cdef inline bint are_complex(object a, object b, double* z, double* w) noexcept:
    """Whether NumPy computes in complex128."""
    return (is_complex(a) or is_complex(b)) and as_complex(a, z) and as_complex(b, w)


cdef inline bint is_middling(const double* z) noexcept:
    """Whether no product or quotient of such parts can overflow or underflow."""
    return (not z[0] or 1e-70 < fabs(z[0]) < 1e70) and (not z[1] or 1e-70 < fabs(z[1]) < 1e70)


# The loops that tensors get, which round otherwise than NumPy's scalars do.
cdef Loop real_power = loop_of(numpy.power, "dd->d")
cdef Loop complex_product = loop_of(numpy.multiply, "DD->D")
cdef Loop complex_quotient = loop_of(numpy.divide, "DD->D")
cdef Loop complex_length = loop_of(numpy.absolute, "D->d")


cdef inline bint is_numeric(object item) noexcept:
    return is_number(item) or scalar_code(item) >= 0


cdef inline object hush():
    """Turn NumPy's warnings off, unless the user wants its errors. The result is for `unhush`."""
    return None if is_strict() else enter_isolated()


cdef inline int unhush(object token) except -1:
    return 0 if token is None else leave_quiet(token)


cdef dict NAMES = {
    Py_nb_add: "add", Py_nb_subtract: "subtract", Py_nb_multiply: "multiply",
    Py_nb_true_divide: "divide", Py_nb_floor_divide: "floor_divide", Py_nb_remainder: "remainder",
    Py_nb_divmod: "divmod",
}


cdef object by_numpy(Binary function, int slot, object a, object b):
    cdef PyTypeObject* base
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return NotImplemented
    if not (is_numeric(a) and is_numeric(b)):
        base = theirs[code_among(ours, a if code_among(ours, a) >= 0 else b)]
        function = <Binary>PyType_GetSlot(base, slot)
        return NotImplemented if function == NULL else function(plain(a), plain(b))
    token = hush()
    try:
        result = function(plain(a), plain(b))
    finally:
        unhush(token)
    if attendants_alive and slot in NAMES and not isinstance(result, numpy.integer):
        for attendant in attendants():
            attendant.ran_in_numpy(f"ops::{NAMES[slot]}", [*map(numpy.asarray, (a, b))], result)
    if type(result) is tuple:
        return tuple([own_scalar(each) for each in result])
    return own_scalar(result)


cdef inline object operand(object item):
    return item if is_number(item) else boxed(item)


cdef object unboxed(object result):
    if not isinstance(result, Tensor):
        return result
    cdef Value value = ready(current(<Tensor>result).value)
    return new_scalar(value.data, value.layout.code)


cdef object rounded_as_tensors(Binary function, int slot, object a, object b):
    """Complex products and quotients round otherwise in NumPy's scalars than in tensors."""
    if is_numeric(a) and is_numeric(b) and (
        type(a) is complex or type(b) is complex or max(scalar_code(a), scalar_code(b)) >= COMPLEX64
    ):
        return unboxed(function(operand(a), operand(b)))
    return by_numpy(function, slot, a, b)


cdef object add(object a, object b):
    cdef double x, y
    cdef int64_t i, j
    if are_doubles(a, b, &x, &y) and isfinite(x + y):
        x += y
        return filled(ours, FLOAT64, &x)
    if are_int64(a, b, &i, &j) and not sum_overflows(i, j, &i):
        return filled(ours, INT64, &i)
    cdef float u, v
    if are_singles(a, b, &u, &v) and isfinite(u + v):
        u += v
        return single(u)
    cdef int code = narrow_pair(a, b, &i, &j)
    if code and holds(code, i + j):
        return narrow(code, i + j)
    cdef double z[2]
    cdef double w[2]
    if are_complex(a, b, z, w) and is_middling(z) and is_middling(w):
        z[:] = [z[0] + w[0], z[1] + w[1]]
        return filled(ours, COMPLEX128, z)
    return by_numpy(PyNumber_Add, Py_nb_add, a, b)


cdef object subtract(object a, object b):
    cdef double x, y
    cdef int64_t i, j
    if are_doubles(a, b, &x, &y) and isfinite(x - y):
        x -= y
        return filled(ours, FLOAT64, &x)
    if are_int64(a, b, &i, &j) and not difference_overflows(i, j, &i):
        return filled(ours, INT64, &i)
    cdef float u, v
    if are_singles(a, b, &u, &v) and isfinite(u - v):
        u -= v
        return single(u)
    cdef int code = narrow_pair(a, b, &i, &j)
    if code and holds(code, i - j):
        return narrow(code, i - j)
    cdef double z[2]
    cdef double w[2]
    if are_complex(a, b, z, w) and is_middling(z) and is_middling(w):
        z[:] = [z[0] - w[0], z[1] - w[1]]
        return filled(ours, COMPLEX128, z)
    return by_numpy(PyNumber_Subtract, Py_nb_subtract, a, b)


cdef object multiply(object a, object b):
    cdef double x, y
    cdef int64_t i, j
    if are_doubles(a, b, &x, &y) and (isnormal(x * y) or x * y == 0 and (x == 0 or y == 0)):
        x *= y
        return filled(ours, FLOAT64, &x)
    if are_int64(a, b, &i, &j) and not product_overflows(i, j, &i):
        return filled(ours, INT64, &i)
    cdef float u, v
    if are_singles(a, b, &u, &v) and (isnormal(u * v) or u * v == 0 and (u == 0 or v == 0)):
        u *= v
        return single(u)
    cdef int code = narrow_pair(a, b, &i, &j)
    if code and not product_overflows(i, j, &i) and holds(code, i):
        return narrow(code, i)
    cdef double z[2]
    cdef double w[2]
    if are_complex(a, b, z, w) and is_middling(z) and is_middling(w):
        call_on_numbers(&complex_product, z, w, 16, z, 16)
        return filled(ours, COMPLEX128, z)
    return rounded_as_tensors(PyNumber_Multiply, Py_nb_multiply, a, b)


cdef object divide(object a, object b):
    cdef double x, y
    if as_double(a, &x) and as_double(b, &y) and (isnormal(x / y) or x == 0 and isnormal(y)):
        x /= y
        return filled(ours, FLOAT64, &x)
    cdef float u, v
    if are_singles(a, b, &u, &v) and (isnormal(u / v) or u == 0 and isnormal(v)):
        u /= v
        return single(u)
    cdef double z[2]
    cdef double w[2]
    if are_complex(a, b, z, w) and is_middling(z) and is_middling(w) and (w[0] or w[1]):
        call_on_numbers(&complex_quotient, z, w, 16, z, 16)
        return filled(ours, COMPLEX128, z)
    return rounded_as_tensors(PyNumber_TrueDivide, Py_nb_true_divide, a, b)


cdef object floor_divide(object a, object b):
    cdef int64_t i, j
    if are_int64(a, b, &i, &j) and i >= 0 and j > 0:
        i //= j
        return filled(ours, INT64, &i)
    cdef int code = narrow_pair(a, b, &i, &j)
    if code and i >= 0 and j > 0:
        return narrow(code, i // j)
    cdef double x, y
    if are_doubles(a, b, &x, &y) and 1e-70 < y < 1e70 and 1e-70 < x < 1e14 * y:
        # Once the remainder is gone, the quotient is within rounding of a whole number.
        x = floor((x - fmod(x, y)) / y + 0.5)
        return filled(ours, FLOAT64, &x)
    return by_numpy(PyNumber_FloorDivide, Py_nb_floor_divide, a, b)


cdef object remainder(object a, object b):
    cdef int64_t i, j
    if are_int64(a, b, &i, &j) and i >= 0 and j > 0:
        i %= j
        return filled(ours, INT64, &i)
    cdef int code = narrow_pair(a, b, &i, &j)
    if code and i >= 0 and j > 0:
        return narrow(code, i % j)
    cdef double x, y
    if are_doubles(a, b, &x, &y) and 1e-70 < x < 1e70 and 1e-70 < y < 1e70:
        x = fmod(x, y)
        return filled(ours, FLOAT64, &x)
    return by_numpy(PyNumber_Remainder, Py_nb_remainder, a, b)


cdef object both_parts(object a, object b):
    return by_numpy(PyNumber_Divmod, Py_nb_divmod, a, b)


cdef object bitwise_and(object a, object b):
    cdef int64_t i, j
    if are_int64(a, b, &i, &j):
        i &= j
        return filled(ours, INT64, &i)
    cdef int code = narrow_pair(a, b, &i, &j)
    if code:
        return narrow(code, i & j)
    return by_numpy(PyNumber_And, Py_nb_and, a, b)


cdef object bitwise_or(object a, object b):
    cdef int64_t i, j
    if are_int64(a, b, &i, &j):
        i |= j
        return filled(ours, INT64, &i)
    cdef int code = narrow_pair(a, b, &i, &j)
    if code:
        return narrow(code, i | j)
    return by_numpy(PyNumber_Or, Py_nb_or, a, b)


cdef object bitwise_xor(object a, object b):
    cdef int64_t i, j
    if are_int64(a, b, &i, &j):
        i ^= j
        return filled(ours, INT64, &i)
    cdef int code = narrow_pair(a, b, &i, &j)
    if code:
        return narrow(code, i ^ j)
    return by_numpy(PyNumber_Xor, Py_nb_xor, a, b)


cdef object left_shift(object a, object b):
    cdef int64_t i, j
    if are_int64(a, b, &i, &j) and 0 <= j < 64:
        i = <int64_t>(<unsigned long long>i << j)
        return filled(ours, INT64, &i)
    cdef int code = narrow_pair(a, b, &i, &j)
    if code and 0 <= j < 32:
        return narrow(code, <int64_t>(<unsigned long long>i << j))
    return by_numpy(PyNumber_Lshift, Py_nb_lshift, a, b)


cdef object right_shift(object a, object b):
    cdef int64_t i, j
    if are_int64(a, b, &i, &j) and 0 <= j < 64:
        i >>= j
        return filled(ours, INT64, &i)
    cdef int code = narrow_pair(a, b, &i, &j)
    if code and 0 <= j < 64:
        return narrow(code, i >> j)
    return by_numpy(PyNumber_Rshift, Py_nb_rshift, a, b)


cdef bint raised(double* x, double y, bint is_weak) noexcept:
    """Replace `x` by a power that sets no error flag. Some of Python's own exponents pick a cheaper
    operator, as they do for a tensor."""
    cdef double square
    if not (1e-30 < fabs(x[0]) < 1e30 and fabs(y) < 1e30) or x[0] < 0 and y != floor(y):
        return False
    if y in (-1, 0.5, 1, 2) and not is_weak:
        return False
    if is_weak and y in (1, 2, 3, 4):
        square = x[0] * x[0]
        x[0] = x[0] if y == 1 else square if y == 2 else square * (x[0] if y == 3 else square)
    elif is_weak and y in (-1, 0.5):
        x[0] = 1 / x[0] if y < 0 else sqrt(x[0])
    else:
        call_on_numbers(&real_power, x, &y, 8, x, 8)
    return 1e-300 < fabs(x[0]) < 1e300


cdef bint raised_whole(int64_t* base, int64_t exponent) noexcept:
    cdef int64_t result = 1
    if not 0 <= exponent < 64:
        return False
    for _ in range(exponent):
        if product_overflows(result, base[0], &result):
            return False
    base[0] = result
    return True


cdef object power(object a, object b, object modulo):
    cdef double x, y
    cdef int64_t i, j
    if modulo is None and type(b) is int and b == 2 and FLOAT32 <= scalar_code(a) <= FLOAT64:
        return multiply(a, a)
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return NotImplemented
    if modulo is not None or not (is_numeric(a) and is_numeric(b)):
        return PyNumber_Power(plain(a), plain(b), modulo)
    if are_doubles(a, b, &x, &y) and raised(&x, y, is_number(b)):
        return filled(ours, FLOAT64, &x)
    if are_int64(a, b, &i, &j) and raised_whole(&i, j):
        return filled(ours, INT64, &i)
    return unboxed(PyNumber_Power(operand(a), operand(b), None))


cdef object unary(Unary function, object a):
    token = hush()
    try:
        return own_scalar(function(plain(a)))
    finally:
        unhush(token)


cdef object negative(object a):
    cdef double x
    if Py_TYPE(a) == ours[FLOAT64]:
        x = -PyFloat_AS_DOUBLE(a)
        return filled(ours, FLOAT64, &x)
    cdef int64_t i
    if as_int64(a, &i) and not difference_overflows(0, i, &i):
        return filled(ours, INT64, &i)
    return unary(PyNumber_Negative, a)


cdef object positive(object a):
    return a


cdef object absolute(object a):
    cdef double x
    if Py_TYPE(a) == ours[FLOAT64]:
        x = fabs(PyFloat_AS_DOUBLE(a))
        return filled(ours, FLOAT64, &x)
    cdef int64_t i
    cdef double z[2]
    if as_int64(a, &i):
        if i >= 0 or not difference_overflows(0, i, &i):
            return filled(ours, INT64, &i)
    elif as_complex(a, z) and is_middling(z):
        call_on_numbers(&complex_length, z, NULL, 16, &x, 8)
        return filled(ours, FLOAT64, &x)
    if scalar_code(a) >= COMPLEX64:
        return unboxed(PyNumber_Absolute(boxed(a)))
    return unary(PyNumber_Absolute, a)


cdef object invert(object a):
    cdef int64_t i
    if as_int64(a, &i):
        i = ~i
        return filled(ours, INT64, &i)
    return unary(PyNumber_Invert, a)


cdef inline object truth(int test, bint is_less, bint is_equal, bint is_greater):
    if test == Py_LT or test == Py_LE:
        return true if is_less or test == Py_LE and is_equal else false
    if test == Py_GT or test == Py_GE:
        return true if is_greater or test == Py_GE and is_equal else false
    return true if is_equal == (test == Py_EQ) else false


cdef object compare(object a, object b, int test):
    cdef double x, y
    cdef int64_t i, j
    if are_doubles(a, b, &x, &y):
        return truth(test, x < y, x == y, x > y)
    if are_int64(a, b, &i, &j) or narrow_pair(a, b, &i, &j):
        return truth(test, i < j, i == j, i > j)
    cdef float u, v
    if are_singles(a, b, &u, &v):
        return truth(test, u < v, u == v, u > v)
    if isinstance(b, Tensor):
        return NotImplemented
    if not is_numeric(b):
        return theirs[code_among(ours, a)].tp_richcompare(plain(a), b, test)
    token = hush()
    try:
        return PyObject_RichCompare(plain(a), plain(b), test)
    finally:
        unhush(token)


def part_of(bint is_imaginary, scalar):
    """The `real` or `imag` of one of our scalars."""
    cdef int code = scalar_code(scalar)
    cdef double zeros[2]
    if code >= COMPLEX64:
        return filled(ours, code - 2, data_in(scalar) + is_imaginary * itemsizes[code - 2])
    zeros[:] = [0, 0]
    return filled(ours, code, zeros) if is_imaginary else scalar


cdef object represent(object a):
    return repr(plain(a))


# A type keeps a pointer to its name.
cdef list names = []


cdef object derived(object base):
    """A subclass that adds no field, and that the cycle collector need not track."""
    cdef PyType_Slot[22] slots = [
        PyType_Slot(Py_tp_dealloc, <void*>free_scalar),
        PyType_Slot(Py_tp_hash, PyType_GetSlot(<PyTypeObject*>base, Py_tp_hash)),
        PyType_Slot(Py_tp_repr, <void*>represent),
        PyType_Slot(Py_tp_richcompare, <void*>compare),
        PyType_Slot(Py_nb_add, <void*>add),
        PyType_Slot(Py_nb_subtract, <void*>subtract),
        PyType_Slot(Py_nb_multiply, <void*>multiply),
        PyType_Slot(Py_nb_true_divide, <void*>divide),
        PyType_Slot(Py_nb_floor_divide, <void*>floor_divide),
        PyType_Slot(Py_nb_remainder, <void*>remainder),
        PyType_Slot(Py_nb_divmod, <void*>both_parts),
        PyType_Slot(Py_nb_power, <void*>power),
        PyType_Slot(Py_nb_and, <void*>bitwise_and),
        PyType_Slot(Py_nb_or, <void*>bitwise_or),
        PyType_Slot(Py_nb_xor, <void*>bitwise_xor),
        PyType_Slot(Py_nb_lshift, <void*>left_shift),
        PyType_Slot(Py_nb_rshift, <void*>right_shift),
        PyType_Slot(Py_nb_negative, <void*>negative),
        PyType_Slot(Py_nb_positive, <void*>positive),
        PyType_Slot(Py_nb_absolute, <void*>absolute),
        PyType_Slot(Py_nb_invert, <void*>invert),
        PyType_Slot(0, NULL),
    ]
    cdef bytes name = f"dispatch.data.scalar_types.{base.__name__}".encode()
    cdef PyType_Spec spec
    names.append(name)
    spec.name, spec.slots, spec.flags = name, slots, Py_TPFLAGS_DEFAULT
    spec.basicsize = spec.itemsize = 0
    kind = PyType_FromSpecWithBases(&spec, (base,))
    stop_being_sequence(<PyTypeObject*>kind)
    return kind


SCALAR_TYPES = tuple([derived(each.type) for each in dtypes[1:]])
for _code, _kind in enumerate(SCALAR_TYPES, 1):
    theirs[_code], ours[_code] = <PyTypeObject*>_kind.__base__, <PyTypeObject*>_kind
    globals()[_kind.__name__] = _kind
