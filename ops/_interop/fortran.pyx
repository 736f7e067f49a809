"""Makes the routines that f2py wraps, such as SciPy's BLAS and LAPACK, take tensors as arrays.

    x = dgesv(a, b)[2]      # b must stay as it is, since overwrite_b is False
    daxpy(x, y)             # y must change

f2py copies an array where its flags say so. Anything else it converts, and takes the result for its
own copy, though that is on the tensor's memory. The tensor sees the same request for a buffer in
both calls, so it cannot help. Instead, the call itself is wrapped. Each of f2py's modules has one
static type for all of its routines, whose `tp_call` is replaced when the module is loaded.
"""

cimport numpy as cnp
from cpython.object cimport Py_TYPE, PyObject, ternaryfunc
from libc.string cimport strcmp

from dispatch.data.sharing cimport can_lend
from dispatch.storage cimport cpu
from dispatch.tensor cimport Tensor
from ops._core.exporting cimport exported

import _imp
import sys

from ops._core.convert import asarray

cnp.import_array()

cdef extern from "Python.h":
    ctypedef struct PyWrapperDescrObject:
        void* d_wrapped
    bint PyModule_Check(object)
    PyObject* PyModule_GetDict(object) except NULL

# A call without keywords has NULL for them.
ctypedef object (*Call)(object, PyObject*, PyObject*)

# By type, the address of f2py's own `tp_call`.
cdef dict originals = {}
cdef object execute_extension = _imp.exec_dynamic


cpdef bint is_fortran_routine(object item) noexcept:
    return strcmp(Py_TYPE(item).tp_name, "fortran") == 0


def carry_back(tensor, array):
    """A routine has changed a copy of the tensor. The write arrives, or raises as any other."""
    if array.dtype != tensor.dtype:
        raise TypeError(
            f"a Fortran routine cannot change a tensor from {tensor.dtype} to {array.dtype} in "
            "place; call .astype() first"
        )
    tensor[...] = asarray(array, device=tensor.device)


cdef class Argument:
    """The array that a routine gets for a tensor. f2py writes to read-only arrays too."""

    cdef Tensor tensor
    cdef cnp.ndarray array
    cdef char* address
    # None if the array is on the tensor's memory.
    cdef bytes before

    cdef bint has_stray_write(self) except -1:
        # Before NumPy 2.5, `intent(inplace)` may give the array other memory.
        return self.array.data != self.address or (
            self.before is not None and self.before != self.array.tobytes("A")
        )


cdef object lowered(object item, list arguments):
    if not isinstance(item, Tensor):
        return item
    cdef Tensor tensor = <Tensor>item
    if tensor.scalar:
        return exported(tensor)[()]
    cdef Argument argument = Argument.__new__(Argument)
    argument.tensor, argument.array = tensor, exported(tensor)
    argument.address = argument.array.data
    if not (tensor.place is cpu and can_lend(tensor)):
        argument.before = argument.array.tobytes("A")
    arguments.append(argument)
    return argument.array


cdef bint has_tensor(tuple args, dict options) except -1:
    for item in args:
        if isinstance(item, Tensor):
            return True
    if options is not None:
        for item in options.values():
            if isinstance(item, Tensor):
                return True
    return False


cdef object call(object routine, PyObject* given, PyObject* named):
    cdef Call original = <Call><size_t>originals[type(routine)]
    cdef tuple args = <tuple>given
    cdef dict options = None if named is NULL else <dict>named
    if not has_tensor(args, options):
        return original(routine, given, named)
    cdef list arguments = []
    args = tuple([lowered(item, arguments) for item in args])
    options = {key: lowered(item, arguments) for key, item in (options or {}).items()}
    result = original(routine, <PyObject*>args, <PyObject*>options)
    cdef Argument argument
    for argument in arguments:
        if argument.has_stray_write():
            carry_back(argument.tensor, argument.array)
    return result


cdef int wrap_routines(object module) except -1:
    # Asking for an attribute would load a lazy module.
    cdef dict names = <dict>PyModule_GetDict(module) if PyModule_Check(module) else {}
    if "__f2py_numpy_version__" not in names:
        return 0
    for item in list(names.values()):
        if is_fortran_routine(item) and type(item) not in originals:
            # `routine.__call__` has the address too. f2py leaves its type unfinished until now.
            method = type(item).__dict__["__call__"]
            originals[type(item)] = <size_t>Py_TYPE(item).tp_call
            Py_TYPE(item).tp_call = <ternaryfunc>call
            (<PyWrapperDescrObject*><PyObject*>method).d_wrapped = <void*>call
    return 0


def exec_dynamic(module, /):
    """Initialize an extension module."""
    status = execute_extension(module)
    wrap_routines(module)
    return status


def wrap_all_routines():
    """In the modules that are loaded, and in later ones, whichever finder or loader brings them."""
    _imp.exec_dynamic = exec_dynamic
    for module in list(sys.modules.values()):
        wrap_routines(module)
