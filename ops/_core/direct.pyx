"""Calls that go straight to NumPy, or to one inner loop, as the route costs more than their work.

That is right only if nothing could tell. No operand needs a gradient, no user's key or kernel could
see the call, and the operators would come to the same bits. Anything unusual is declined, errors
included, and takes the whole route. So only that route says what a call means.
"""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from dispatch.data.dtypes cimport COMPLEX128, FLOAT64, INT64, is_number, native_code, pack
from dispatch.data.loans cimport lent
from dispatch.data.sharing cimport is_holdable
from dispatch.data.scalars cimport boxed, new_scalar, own_scalar, scalar_code, scalar_data
from dispatch.kernels.errstate cimport enter_isolated, leave_quiet
from dispatch.kernels.races cimport is_being_written
from dispatch.layout cimport same_layout
from dispatch.operators cimport guests
from dispatch.rules.pointwise cimport FROM_LITERAL, FROM_TENSOR, MAX_INPUTS, Form
from dispatch.state cimport CPU
from dispatch.storage cimport (
    Value,
    allocate,
    cpu,
    is_alone,
    ready,
    references,
    scheduler,
    window,
)
from dispatch.tensor cimport current, forget_views, from_number, keys_of, may_shortcut, wrap
from dispatch.tools.callers cimport called_by_user, caller_takes_numbers
from dispatch.tools.timing cimport enter, leave, timing
from fusers.common.deferring.thresholds cimport thresholds
from fusers.common.handle cimport AGAIN, DONE, Fuser, counts, fuser_for
from ops._core.spelling cimport Spelling

import numpy

from dispatch.tools.timing import leave_undone

cnp.import_array()

cdef extern from "Python.h":
    object PyObject_Call(object function, object args, PyObject* options)
    Py_ssize_t clipped "PyNumber_AsSsize_t"(object number, PyObject* error) noexcept

cdef enum:
    MOST_ITEMS = 64
    MOST_ARGUMENTS = 4
    # Beyond so many places, the operators' own kernels are quicker than NumPy's indexing.
    MOST_PLACES = 4096
    DTYPES = 16

declined = object()
cdef object set_item = numpy.ndarray.__setitem__, as_numpys = numpy.asarray
cdef tuple PLAIN = (str, type, numpy.dtype)


cdef inline bint is_unobserved() except -1:
    return not guests and may_shortcut(CPU, CPU, 0)


cdef inline Py_ssize_t tiny() except -1:
    return fuser_for(cpu).tiny


cdef inline Operands allowance(bint waits) except *:
    """Operands of any size if pending ones are computed, and otherwise only tiny ones."""
    return Operands(waits, <Py_ssize_t>1 << 62 if waits else tiny(), 1)


cdef object as_array(Tensor tensor, Operands* operands):
    operands.room -= tensor.layout.size
    if operands.room < 0 or not may_shortcut(keys_of(tensor), CPU, 0):
        return declined
    cdef Tensor base = tensor if tensor.parent is None else tensor.parent
    cdef Value value = base.value
    if base.parent is not None or tensor.link is not None:
        return declined
    if value.work is not None and not operands.waits:
        return declined
    if value.work is not None or not same_layout(value.layout, base.layout):
        value = ready(current(tensor).value)
    elif tensor is not base:
        value = window(value, tensor.layout, tensor.offset)
    # A result's memory order follows from these strides.
    return cpu.export(value, False) if same_layout(value.layout, tensor.layout) else declined


cdef object read_only(cnp.ndarray array, Operands* operands):
    operands.room -= cnp.PyArray_SIZE(array)
    if operands.room < 0 or not is_holdable(array):
        return declined
    array = array.view()
    cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    return array


cdef object for_numpy(object item, Operands* operands, int depth):
    """An argument with read-only arrays for its tensors, so that NumPy cannot write to them."""
    if isinstance(item, Tensor):
        return as_array(<Tensor>item, operands)
    kind = type(item)
    if kind is not tuple and kind is not list:
        if kind is int or scalar_code(item) == INT64:
            operands.scale *= max(clipped(item, NULL), 1)
        if kind is slice or is_number(item) or item is None or item is ...:
            return item
        if kind is cnp.ndarray:
            return read_only(item, operands)
        return item if scalar_code(item) >= 0 or isinstance(item, PLAIN) else declined
    if not depth:
        return declined
    if len(item) > MOST_ITEMS:
        operands.room -= len(item)
    # One that holds no array stays the very same object, which matters to an array of objects.
    cdef list items = None
    cdef Py_ssize_t place = 0
    for old in item:
        each = declined if operands.room < 0 else for_numpy(old, operands, depth - 1)
        if each is declined:
            return declined
        if each is not old:
            items = items or list(item)
            items[place] = each
        place += 1
    return item if items is None else items if kind is list else tuple(items)


cdef object options_for_numpy(dict options, Operands* operands):
    cdef dict changed = options
    for name, item in options.items() if options else ():
        given = for_numpy(item, operands, 2)
        if given is declined:
            return declined
        if given is not item:
            changed = options.copy() if changed is options else changed
            changed[name] = given
    return changed


cdef object from_numpy(object result):
    """A new result that only the caller holds, as the caller should get it. None for any other."""
    cdef Value value
    if cnp.PyArray_CheckExact(result):
        # A view of an operand is read-only, as that is.
        if not cnp.PyArray_ISWRITEABLE(result) or native_code((<cnp.ndarray>result).descr) < 0:
            return None
        if not cnp.PyArray_ISNOTSWAPPED(result):
            return None
        value = cpu.adopt(result, True)
        return wrap(value, value.layout)
    if scalar_code(result) >= 0:
        return own_scalar(result) if caller_takes_numbers() else boxed(result)
    if type(result) is not tuple:
        return result if type(result) is bytes else None
    items = tuple([from_numpy(each) for each in <tuple>result])
    return None if any([each is None for each in items]) else items


cdef inline bint is_numpys_own(object result) noexcept:
    """Whether it is an array of something that no tensor holds, such as strings or objects."""
    return cnp.PyArray_CheckExact(result) and native_code((<cnp.ndarray>result).descr) < 0


cdef object call_quietly(object function, tuple args, dict options):
    cdef bint is_timed = timing
    if is_timed:
        enter("unfused", function.__name__, "")
    token = enter_isolated()
    try:
        return PyObject_Call(function, args, <PyObject*>options if options else NULL)
    except Exception:
        return declined
    finally:
        leave_quiet(token)
        if is_timed:
            leave()


cdef bint may_write(Tensor tensor) except -1:
    cdef Tensor base = tensor if tensor.parent is None else tensor.parent
    if tensor.readonly or base.parent is not None or tensor.link is not None:
        return False
    return is_unobserved() and may_shortcut(keys_of(base), CPU, 0) and not (
        tensor.layout.overlaps_itself()
    )


cdef bint written(
    Tensor tensor, object function, tuple args, dict options, bint may_stop_midway
) except -1:
    """Let NumPy write to a tensor whose memory is its own alone. False if nothing was written."""
    cdef Tensor base = tensor if tensor.parent is None else tensor.parent
    cdef bint is_done = False
    scheduler.lock()
    try:
        forget_views(base)
        if base.value.work is not None or is_being_written(<PyObject*>base):
            return False
        if references(<PyObject*>base.value) > 1 or not is_alone(base.value):
            return False
        if not same_layout(base.value.layout, base.layout):
            return False
        # NumPy may let go of the GIL.
        stand_in = lent(base.value.buffer, None, False)
        array = cpu.export(window(base.value, tensor.layout, tensor.offset), True)
        before = cnp.PyArray_NewCopy(array, cnp.NPY_ANYORDER) if may_stop_midway else None
        try:
            is_done = call_quietly(function, (array, *args), options) is not declined
        finally:
            if may_stop_midway and not is_done:
                cnp.PyArray_CopyInto(array, before)
        del stand_in
        return is_done
    finally:
        scheduler.unlock()


cdef class Direct:
    cdef object attempt(self, tuple args, dict options):
        """The call's result as its caller should get it, or None. A write gives True."""
        return None

    cdef object attempt_alone(self, object arg):
        """`attempt` with one argument, for a call that does so little that a tuple would show.
        It comes first even under `errstate`, so it must compute nothing, and decline quickly."""
        return None


@cython.final
cdef class InNumpy(Direct):
    """A function of NumPy's that makes a new result. Its `kind` is one of:

    "opaque"    it would not fuse, so any operands will do
    "dense"     the same, for vectors and matrices with no gaps
    "choice"    the same, when it is given one argument
    "numbers"   the same, when it is given no array
    "moderate"  it would fuse, but not at a size at which arithmetic runs at the call
    "shaped"    the same, for a shape that is given first, and not as a tensor
    "small"     it has NumPy's bits only for tiny operands, which must be computed

    The first `uncopied` arguments are passed off as writable, or it would copy them. With
    `is_method`, the function takes only an array first, so one is made of numbers.
    """

    cdef object function
    cdef bint waits, is_dense, is_choice, is_moderate, takes_numbers, takes_shape, is_method
    cdef int uncopied

    def __init__(self, function, str kind, int uncopied=0, bint is_method=False):
        self.function, self.waits, self.uncopied = function, kind != "small", uncopied
        self.is_dense, self.is_choice = kind == "dense", kind == "choice"
        self.is_moderate, self.takes_numbers = kind in ("moderate", "shaped"), kind == "numbers"
        self.takes_shape, self.is_method = kind == "shaped", is_method

    cdef object attempt(self, tuple args, dict options):
        if len(args) > (1 if self.is_choice else MOST_ARGUMENTS):
            return None
        if self.is_choice and options:
            return None
        cdef Operands operands = allowance(self.waits)
        if self.is_moderate:
            operands.room = max(thresholds.at_once, tiny())
        elif self.takes_numbers:
            operands.room = 0
        cdef Py_ssize_t room = operands.room
        if args and isinstance(args[0], Tensor):
            if self.takes_shape or (<Tensor>args[0]).layout.size > operands.room:
                return None
        if not is_unobserved():
            return None
        for arg in args if self.is_dense else ():
            if type(arg) is list or type(arg) is tuple:
                continue
            if cnp.PyArray_CheckExact(arg) and cnp.PyArray_ISONESEGMENT(arg) and 0 < arg.ndim <= 2:
                continue
            if not (isinstance(arg, Tensor) and (<Tensor>arg).layout.dense):
                return None
            if not 0 < (<Tensor>arg).layout.ndim <= 2:
                return None
        arrays = for_numpy(args, &operands, 3)
        named = declined if arrays is declined else options_for_numpy(options, &operands)
        if named is declined or options and ("device" in options or "descending" in options):
            return None
        if self.is_moderate and max(room - operands.room, 1) * operands.scale > 4 * room:
            return None
        if self.is_method and args and not cnp.PyArray_Check((<tuple>arrays)[0]):
            first = call_quietly(as_numpys, (<tuple>arrays)[:1], None)
            if first is declined or is_numpys_own(first) or first.size > room:
                return None
            arrays = (first, *(<tuple>arrays)[1:])
        for array in (<tuple>arrays)[:self.uncopied] if self.uncopied else ():
            if type(array) is cnp.ndarray:
                cnp.PyArray_ENABLEFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
        result = call_quietly(self.function, <tuple>arrays, named)
        if operands.room == room and is_numpys_own(result) and called_by_user():
            return result
        return from_numpy(result)


@cython.final
cdef class InPlace(Direct):
    """A function of NumPy's that writes to its first argument, if that is small."""

    cdef object function

    def __init__(self, function):
        self.function = function

    cdef object attempt(self, tuple args, dict options):
        if not (0 < len(args) <= MOST_ARGUMENTS and isinstance(args[0], Tensor)):
            return None
        cdef Tensor target = <Tensor>args[0]
        cdef Operands operands = allowance(True)
        operands.room = max(thresholds.at_once, tiny())
        if not (target.layout.ndim and target.layout.size <= operands.room and may_write(target)):
            return None
        rest = for_numpy(args[1:], &operands, 3)
        named = declined if rest is declined else options_for_numpy(options, &operands)
        if named is declined or options and "descending" in options:
            return None
        return written(target, self.function, <tuple>rest, named, True) or None


@cython.final
cdef class Native(Direct):
    """A class of ops/_direct/, and then `otherwise` if there is one. With a `spelling`, the first
    also gets a call with keywords in its plainest form."""

    cdef Direct first, otherwise
    cdef Spelling spelling
    cdef str name

    def __init__(self, str name, Direct first not None, Direct otherwise, Spelling spelling=None):
        self.name, self.first, self.otherwise, self.spelling = name, first, otherwise, spelling

    cdef object timed(self, tuple args, dict options):
        result = None
        enter("unfused", self.name, "")
        try:
            result = self.first.attempt(args, options)
        finally:
            if result is None:
                leave_undone()
            else:
                leave()
        return result

    cdef inline object natively(self, tuple args, dict options):
        return self.timed(args, options) if timing else self.first.attempt(args, options)

    cdef object attempt(self, tuple args, dict options):
        cdef tuple plain
        result = self.natively(args, options)
        if result is None and options and self.spelling is not None:
            plain = self.spelling.plainest(args, options)
            result = None if plain is None else self.natively(<tuple>plain[0], <dict>plain[1])
        if result is None and self.otherwise is not None:
            return self.otherwise.attempt(args, options)
        return result

    cdef object attempt_alone(self, object arg):
        return self.first.attempt_alone(arg)


cdef inline int code_of_number(object item) except -2:
    """That of a scalar, or the default for one of Python's numbers that fits it. Otherwise -1."""
    if type(item) is int:
        return INT64 if abs(item) < 1 << 30 else -1
    if type(item) is float:
        return FLOAT64
    return COMPLEX128 if type(item) is complex else scalar_code(item)


@cython.final
cdef class OnNumbers(Direct):
    """An elementwise operator on one number, or on two of 64 bits, by the loop that tensors get."""

    cdef Operator op
    cdef list forms, results

    def __init__(self, Operator op not None):
        self.op, self.forms, self.results = op, [None] * DTYPES, [None] * DTYPES

    cdef int prepare(self, int code) except -1:
        sample = from_number(0, code, cpu)
        cdef Form form = self.op.pointwise.form((sample,) * self.op.binder.count)
        if form.deferrable and fuser_for(cpu).supports(form.body) and all([
            form.kinds[place] in (FROM_TENSOR, FROM_LITERAL) for place in range(form.count)
        ]):
            self.results[code] = allocate(cpu, sample.layout.compact(form.code))
        self.forms[code] = form
        return 0

    cdef object attempt(self, tuple args, dict options):
        cdef double numbers[2][2]
        cdef char* given[2]
        cdef char* data[MAX_INPUTS]
        cdef PyObject* layouts[MAX_INPUTS]
        cdef int place, own, code = -1, count = len(args)
        if count != self.op.binder.count or count > 2 or options:
            return None
        for arg in args:
            own = code_of_number(arg)
            if own < 0 or count == 2 and own != FLOAT64 and own != INT64:
                return None
            code = max(code, own)
        # Beside one of NumPy's integers Python's is weak, which can pick another loop.
        if count == 2 and code == INT64 and type(args[0]) is not type(args[1]):
            return None
        for place in range(count):
            arg = args[place]
            if is_number(arg):
                given[place] = <char*>numbers[place]
                pack(arg, code, given[place])
            elif scalar_code(arg) == code:
                given[place] = scalar_data(arg)
            else:
                return None
        if not (is_unobserved() and caller_takes_numbers()):
            return None
        if self.forms[code] is None:
            try:
                self.prepare(code)
            except TypeError:
                return None
        cdef Form form = <Form>self.forms[code]
        cdef Value result = <Value>self.results[code]
        if result is None:
            return None
        for place in range(form.count):
            layouts[place] = NULL
            data[place] = (
                given[form.positions[place]] if form.kinds[place] == FROM_TENSOR
                else (<Value>form.literals[place]).data
            )
        cdef Fuser fuser = fuser_for(cpu)
        cdef int outcome = AGAIN
        counts.operators += 1
        while outcome == AGAIN:
            outcome = fuser.run_now(form, data, layouts, result)
        return new_scalar(result.data, form.code) if outcome == DONE else None


cdef object places_of(object key, bint waits):
    """An advanced index for NumPy. Any mask will do, and only so many integers."""
    cdef Operands operands = allowance(waits)
    entries = []
    for entry in key if type(key) is tuple else (key,):
        if isinstance(entry, Tensor) or cnp.PyArray_CheckExact(entry):
            # A scalar is a basic index, where an array of no dimensions is not.
            is_large = entry.size > MOST_PLACES and (entry.dtype.kind != "b" or not waits)
            if is_large or not entry.ndim:
                return declined
        entry = entry if cnp.PyArray_CheckExact(entry) else for_numpy(entry, &operands, 1)
        if entry is declined:
            return declined
        entries.append(entry)
    return tuple(entries)


cdef object gathered(Tensor tensor, object key):
    """`tensor[key]` for an advanced index, or None."""
    cdef Operands operands = allowance(True)
    if not is_unobserved():
        return None
    places = places_of(key, True)
    array = declined if places is declined else as_array(tensor, &operands)
    if array is declined:
        return None
    cdef bint is_timed = timing
    if is_timed:
        enter("unfused", "index", "")
    try:
        return from_numpy(array[places])
    except Exception:
        return None
    finally:
        if is_timed:
            leave()


cdef bint assigned(Tensor tensor, object key, object source) except -1:
    """Store at an advanced index, if the tensor's memory is its own alone."""
    cdef Operands operands = allowance(True)
    if not may_write(tensor):
        return False
    cdef bint is_array = isinstance(source, Tensor)
    if is_array and (<Tensor>source).layout.code != tensor.layout.code or not is_array and not (
        type(source) is float and tensor.layout.code == FLOAT64
        or type(source) is int or scalar_code(source) == tensor.layout.code
    ):
        return False
    # A large fill under a mask fuses with what made the mask.
    places = places_of(key, is_array and (<Tensor>source).layout.ndim)
    source = declined if places is declined else for_numpy(source, &operands, 0)
    # NumPy checks every index before it writes.
    return source is not declined and written(tensor, set_item, (places, source), None, False)
