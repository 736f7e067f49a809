"""For how long memory is shared: as long as someone outside holds it.

    a = numpy.asarray(x)     # `a` keeps a Loan alive, and x's buffer counts its loans
    y = ops.asarray(b)       # y's buffer holds `b`, whose reference count tells who else does
    del a, b                 # x and y are private again

Memory turns private at any moment, which is harmless: tensors on one buffer are a base and its
views, so none relies on the memory to see another's writes. It turns shared only by `lent`.
"""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from dispatch.memory cimport foreign_buffer

cnp.import_array()

cdef extern from *:
    """
    /* Each memoryview of one export holds the same manager, which holds the exporter. */
    #define manager_of(view) ((PyObject*)((PyMemoryViewObject*)(view))->mbuf)
    #define has_weak_references(item) (Py_TYPE(item)->tp_weaklistoffset > 0 \\
        && *(PyObject**)((char*)(item) + Py_TYPE(item)->tp_weaklistoffset))
    """
    PyObject* manager_of(PyObject* view) noexcept
    bint has_weak_references(PyObject* item) noexcept
    PyObject* exporter_of "PyMemoryView_GET_BASE"(PyObject* view) noexcept
    Py_ssize_t references "Py_REFCNT"(PyObject*) noexcept


@cython.final
@cython.no_gc
cdef class Loan:
    def __dealloc__(self):
        if self.buffer is not None:
            self.buffer.loans -= 1
            self.buffer.shared = self.buffer.loans or self.buffer.is_borrowed


cdef Buffer lent(Buffer buffer, object lender, bint for_life):
    """A stand-in for a buffer, which is shared while the stand-in lives, or `for_life`."""
    cdef Loan loan = Loan.__new__(Loan)
    loan.buffer, loan.lender = buffer, lender
    buffer.loans += 1 + for_life
    buffer.shared = True
    return foreign_buffer(loan, <size_t>buffer.data, buffer.nbytes, True)


cdef inline PyObject* beneath(PyObject* holder) noexcept:
    """The object from which an array, a memoryview or a stand-in has its memory, or NULL."""
    if cnp.PyArray_Check(<object>holder):
        return cnp.PyArray_BASE(<cnp.ndarray>holder)
    if type(<object>holder) is memoryview:
        return exporter_of(holder)
    return <PyObject*>(<Buffer>holder).owner if type(<object>holder) is Buffer else NULL


cdef Loan loan_beneath(object array):
    """The loan that an array's memory comes from, or None."""
    cdef PyObject* holder = <PyObject*>array
    while holder != NULL and type(<object>holder) is not Loan:
        holder = beneath(holder)
    return None if holder == NULL else <Loan>holder


cdef bint is_last_holder(PyObject* holder) noexcept:
    """Whether the one reference to an array is the only way to its memory."""
    while references(holder) == 1 and not has_weak_references(holder):
        if type(<object>holder) is bytes or type(<object>holder) is bytearray:
            return True
        if type(<object>holder) is Loan:
            holder = <PyObject*>(<Loan>holder).buffer
            return (
                references(holder) == 1 == (<Buffer>holder).loans
                and not (<Buffer>holder).is_borrowed
            )
        if type(<object>holder) is memoryview and references(manager_of(holder)) > 1:
            return False
        if beneath(holder) == NULL:
            return cnp.PyArray_Check(<object>holder) and cnp.PyArray_CHKFLAGS(
                <cnp.ndarray>holder, cnp.NPY_ARRAY_OWNDATA
            )
        holder = beneath(holder)
    return False


cdef bint stays_shared(Buffer buffer) noexcept:
    """For a buffer marked as shared: clear the mark if its last outside holder has gone."""
    if buffer.is_borrowed and is_last_holder(<PyObject*>buffer.owner):
        buffer.is_borrowed = False
        buffer.shared = buffer.loans
    return buffer.shared
