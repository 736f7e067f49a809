"""Keeps a temporary argument from being stored just because the call still holds it.

    total = (a * b).sum()      # a number, so it is computed while `a * b` is still an argument

A value that a tensor holds is stored, since it will be read again. A reference count tells that
this one will not. A wrong guess only has it computed a second time.
"""

from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM

from dispatch.storage cimport references
from dispatch.tensor cimport Tensor
from fusers.common.deferring.pending cimport Work


cdef int note_temporaries(tuple args, Py_ssize_t holders) except -1:
    """`holders` references to each argument come from the call itself."""
    cdef PyObject* arg
    cdef Py_ssize_t place, allowed
    for place in range(len(args)):
        arg, allowed = PyTuple_GET_ITEM(args, place), holders
        while isinstance(<object>arg, Tensor) and references(arg) <= allowed:
            if (<Tensor>arg).value is not None and type((<Tensor>arg).value.work) is Work:
                (<Work>(<Tensor>arg).value.work).is_passing = True
            arg, allowed = <PyObject*>(<Tensor>arg).parent, 1
    return 0
