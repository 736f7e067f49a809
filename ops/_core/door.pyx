"""The door through which a user's call enters. Every public function, method and sign has one.

Behind it there are only tensors. So four things happen here, and nowhere else:

    ops.sum(series)       a call with something that no tensor can stand for goes to NumPy's twin
    ops.log(x)            under `errstate(all="raise")`, the twin says which errors to report
    x.sum()               a scalar result becomes a number
    ops.unique(sample)    under `vmap`, a function that reads values runs for one sample at a time

A call with a parameter that only the installed NumPy knows goes to the twin too.
keyfuse's own calls pass straight through.
"""

cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM

from dispatch.tools.attending cimport Attendant, attendants, attendants_alive
from dispatch.tools.callers cimport called_by_user
from dispatch.data.dtypes cimport FLOAT32, FLOAT64, dtypes, is_number
from dispatch.kernels.errstate cimport is_strict
from dispatch.data.scalars cimport as_numbers, boxed, returned_to_user, scalar_code
from dispatch.data.sharing cimport is_holdable
from dispatch.storage cimport cpu
from dispatch.tensor cimport Tensor
from dispatch.tools.timing cimport timing
from fusers.common.deferring.temporaries cimport note_temporaries
from ops._core.lending cimport call_on_loans
from ops._direct.arithmetic cimport call_pointwise, on_its_memory, wrote_result, wrote_where

from functools import cache
from traceback import clear_frames

from numpy import memmap

from dispatch.data.dtypes import Unholdable
from dispatch.levels import BatchError
from ops._core import above
from ops._core.lending import DECLINED

cnp.import_array()

cdef extern from "Python.h":
    """
    /* A method that is called at once then needs no bound object. */
    #define bind_like_function(type) ((type)->tp_flags |= Py_TPFLAGS_METHOD_DESCRIPTOR)
    #define set_calls(type, function, offset) \\
        ((type)->tp_call = (ternaryfunc)(function), (type)->tp_vectorcall_offset = (offset), \\
         (type)->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL)
    """
    void bind_like_function(PyTypeObject* kind) noexcept
    void set_calls(PyTypeObject* kind, void* function, Py_ssize_t offset) noexcept
    Py_ssize_t PyVectorcall_NARGS(size_t flags) noexcept
    object PyMethod_New(object function, object instance)


cpdef bint is_foreign(object item) except -1:
    """Whether NumPy would see more in an array, or hand the call to it. Other things that no tensor
    can hold, such as a list of strings, raise Unholdable when they are converted."""
    kind = type(item)
    if cnp.PyArray_Check(item):
        return not ((cnp.PyArray_CheckExact(item) or kind is memmap) and is_holdable(item))
    if scalar_code(item) >= 0 or isinstance(item, (Tensor, str, type, cnp.dtype, cnp.generic)):
        return False
    for name in ("__array_ufunc__", "__array_function__", "__array_priority__", "__array_wrap__"):
        if hasattr(kind, name):
            return True
    return False


cdef inline bint holds_foreign(object item, int depth) except -1:
    if isinstance(item, Tensor) or is_number(item) or item is None:
        return False
    if type(item) is tuple or type(item) is list:
        return depth and any_foreign(item, depth - 1)
    return is_foreign(item)


cdef bint any_foreign(object items, int depth) except -1:
    for item in items:
        if holds_foreign(item, depth):
            return True
    return False


cdef bint meets_foreign(tuple args, dict options) except -1:
    for item in args:
        if holds_foreign(item, 2):
            return True
    return options is not None and len(options) and any_foreign(options.values(), 2)


cdef inline object box(object item, object other):
    """One of NumPy's scalars as a tensor, sooner than the operator itself would make it."""
    if isinstance(item, Tensor) or is_number(item) or scalar_code(item) < 0:
        return item
    return item if isinstance(other, Tensor) and (<Tensor>other).place is not cpu else boxed(item)


cdef inline tuple with_boxes(tuple operands):
    if len(operands) == 1 and not isinstance(operands[0], Tensor):
        return (box(operands[0], None),)
    if len(operands) == 2 and (scalar_code(operands[0]) >= 0 or scalar_code(operands[1]) >= 0):
        return box(operands[0], operands[1]), box(operands[1], operands[0])
    return operands


cdef object small_result_in_out(Door door, tuple args, dict options):
    """Do a ufunc's call that has an `out`, and at most a `where`, and give that. Or None."""
    cdef Operator op = door.op
    cdef Py_ssize_t count = op.binder.count, others = len(options) if options else 0
    if len(args) == count + 1 and type(door.twin) is cnp.ufunc:
        out, args = args[count], args[:count]
    elif len(args) == count and "out" in options:
        out, others = options["out"], others - 1
        out = (<tuple>out)[0] if type(out) is tuple and len(<tuple>out) == 1 else out
    else:
        return None
    target = on_its_memory(out) if cnp.PyArray_CheckExact(out) else out
    if not isinstance(target, Tensor) or others > 1:
        return None
    if others:
        return out if wrote_where(op, args, <Tensor>target, options.get("where")) else None
    return out if wrote_result(op, args, <Tensor>target) else None


cdef object result_in_own_dtype(Door door, tuple args, dict options):
    """Do a ufunc's call whose only option is the floating `dtype` that it would have. Or None."""
    cdef int code = -1
    given = options.get("dtype")
    if given is None or len(options) > 1 or len(args) != door.op.binder.count:
        return None
    for item in args:
        if isinstance(item, Tensor) and code in (-1, (<Tensor>item).layout.code):
            code = (<Tensor>item).layout.code
        elif type(item) is not float and type(item) is not int:
            return None
    if code not in (FLOAT32, FLOAT64) or type(door.twin) is not cnp.ufunc:
        return None
    dtype = dtypes[code]
    if not (given is dtype or given is dtype.type or given is float and code == FLOAT64):
        return None
    is_closed = door.twin.nin * dtype.char + "->" + dtype.char in loops_of(door.twin)
    return call_pointwise(door.op, args) if is_closed else None


cdef object loops_of = cache(lambda ufunc: frozenset(ufunc.types))


cdef class Door:
    """`function` as users call it. `twin` is NumPy's function with the same arguments, if any.

    With `takes_any`, the function itself deals with foreign arrays. With `writes_first`, it writes
    to its first argument. An operator as `function`, or as its `op`, is called with no Python.
    `direct` is tried first, if it is set.
    """

    def __cinit__(self):
        self.vectorcall = <void*>called_in_place

    def __init__(self, function, twin=None, *, bint takes_any=False, bint writes_first=False):
        self.function, self.twin = function, twin
        self.takes_any, self.writes_first = takes_any, writes_first
        op = getattr(function, "plain_op", function)
        self.op = op if isinstance(op, Operator) else None

    cdef object invoke(self, tuple args, dict options):
        if self.op is not None:
            if not options and len(args) == self.op.binder.count:
                return call_pointwise(self.op, with_boxes(args))
            out = small_result_in_out(self, args, options)
            if out is None and options:
                out = result_in_own_dtype(self, args, options)
            if out is not None:
                return out
        return self.function(*args, **options) if options else self.function(*args)

    cdef object run(self, tuple args, dict options, int holders=2):
        """A temporary argument has `holders` references: by default, the caller's and `args`."""
        if not (attendants_alive and called_by_user()):
            return serve(self, args, options, holders)
        present = attendants()
        options = dict(options or ())
        given = options
        for attendant in present:
            given = (<Attendant>attendant).before(self, args, given)
        result = serve(self, args, given, holders)
        for attendant in present:
            result = (<Attendant>attendant).after(self, args, options, result)
        return result

    def __call__(self, /, *args, **options):
        return self.run(args, options)

    def __get__(self, instance, owner):
        return self if instance is None else PyMethod_New(self, instance)

    # Other libraries' protocols are handed NumPy's function, and look it up under ours.
    def __eq__(self, other):
        return other is self or other is self.twin is not None

    def __hash__(self):
        return object.__hash__(self) if self.twin is None else hash(self.twin)

    def __reduce__(self):
        return self.__qualname__

    def __repr__(self):
        return f"<function {self.__module__}.{self.__qualname__}>"


cdef object called(Door door, tuple args, PyObject* options):
    return door.run(args, None if options == NULL else <dict>options)


cdef object called_in_place(Door door, PyObject** given, size_t flags, PyObject* names):
    cdef Py_ssize_t place, count = PyVectorcall_NARGS(flags)
    if count == 1 and names == NULL and door.direct is not None:
        if not (attendants_alive or timing):
            result = door.direct.attempt_alone(<object>given[0])
            if result is not None:
                return result
    cdef tuple args = PyTuple_New(count)
    for place in range(count):
        Py_INCREF(<object>given[place])
        PyTuple_SET_ITEM(args, place, <object>given[place])
    cdef dict options = None if names == NULL else {}
    for place in range(0 if names == NULL else len(<tuple>names)):
        options[(<tuple>names)[place]] = <object>given[count + place]
    return door.run(args, options)


def quicken(kind):
    """Spare the calls of a subclass's doors a dict, which `__call__` would make each time, and a
    bound method. It must not define `__call__`."""
    assert issubclass(kind, Door) and kind.__call__ is Door.__call__
    cdef Door sample = Door.__new__(Door)
    set_calls(<PyTypeObject*>kind, <void*>called, <char*>&sample.vectorcall - <char*><void*>sample)
    if kind.__get__ is Door.__get__:
        bind_like_function(<PyTypeObject*>kind)
    return kind


cdef inline object serve(Door door, tuple args, dict options, int holders):
    if door.direct is not None and not is_strict():
        result = door.direct.attempt(args, options)
        if result is not None:
            return None if door.writes_first else result
    # The dict may be the caller's own.
    options = options.copy() if options else None
    if door.takes_any or not meets_foreign(args, options) or not called_by_user():
        try:
            if door.twin is not None and is_strict() and called_by_user():
                result = above.errors.heeded(door, args, options or {})
            else:
                result = door.invoke(args, options)
            if isinstance(result, Tensor) and not (<Tensor>result).scalar:
                return result
            note_temporaries(args, holders)
            return returned_to_user(result)
        except Unholdable:
            if door.twin is None or not called_by_user():
                raise
        except TypeError:
            if not (called_by_user() and above.handover.is_numpys_alone(door, args, options)):
                raise
        except BatchError as error:
            if not called_by_user():
                raise
            return above.retrying.through_door(error, door, args, options or {})
        except MemoryError as error:
            # The failed call's temporaries would stay pending for as long as the traceback lives,
            # and the next `evaluate()` would fail on them.
            clear_frames(error.__traceback__)
            raise
    result = DECLINED if door.twin is None else call_on_loans(door.twin, args, options)
    if result is DECLINED:
        result = above.handover.hand_over(door, args, options or {})
    return as_numbers(result)
