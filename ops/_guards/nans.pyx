"""`detect_nan`: a key directly above Fusion, where every transform has become plain operators.

A result that is finite, or sure to be (see ranges.pyx), costs no Python. A new NaN from the user's
own call raises at once. One from inside a function or a derivative of keyfuse's is only a suspect,
since those may compute a branch that they then discard:

    sinc(x)             where(x == 0, 1, sin(x) / x)

A suspect lists the values that carry its NaN. When control is back with the user, or backward has
finished a node, it is raised if anything still holds one of them. With `allow_discarded` it gets
longer: until it reaches a total, or the block ends with no operator having dropped it.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident

from dispatch.data.dtypes cimport FLOAT16
from dispatch.data.scalars cimport returned_to_user
from dispatch.operators cimport CONVERT, NO_ROLE, Kernel, Operator
from dispatch.state cimport META, Keys
from dispatch.storage cimport Value, ready, references
from dispatch.tensor cimport Tensor, current, snapshot
from dispatch.tools.attending cimport Attendant, attendants
from dispatch.tools.callers cimport called_by_user
from dispatch.tools.timing cimport current_site
from ops._guards.ranges cimport check_scans, forget_scans, is_bounded, is_finite

from functools import partial

import numpy

from dispatch import DispatchKey, Library, Region
from dispatch.autograd.calls import current_call
from dispatch.state import Resumption
from dispatch.storage import is_recent_scalar
from dispatch.tools import trees
from dispatch.tools.decorating import guarded
from dispatch.tools.timing import place_of
from ops._guards.faults import error_for, first_new, is_bad

cdef Py_ssize_t suspects_alive = 0


@cython.final
cdef class Suspect:
    cdef object error
    cdef str site
    cdef list carriers
    # Whether it has reached the user's code, and whether an operator has dropped its NaN.
    cdef bint is_out, was_dropped

    def __cinit__(self):
        global suspects_alive
        suspects_alive += 1

    def __dealloc__(self):
        global suspects_alive
        suspects_alive -= 1

    cdef bint is_held(self) except -1:
        """By more than this list, pending work and the backward graph."""
        cdef PyObject* value
        cdef Py_ssize_t place, ours
        for place in range(len(self.carriers) - 1, -1, -1):
            value = <PyObject*>self.carriers[place]
            ours = 1 + is_recent_scalar(<Value>value)
            if references(value) <= ours + (<Value>value).readers + (<Value>value).saves:
                del self.carriers[place]
        return len(self.carriers) > 0


cdef list tensors_in(object tree):
    return [leaf for leaf in trees.flatten(tree)[0] if isinstance(leaf, Tensor)]


cdef inline bint can_be_bad(object item) noexcept:
    return (
        isinstance(item, Tensor) and (<Tensor>item).layout.code >= FLOAT16
        and (<Tensor>item).layout.size > 0
    )


cdef object as_array(object item):
    if not isinstance(item, Tensor):
        return item
    return (<Tensor>item).place.to_host(ready(current(<Tensor>item).value))


cdef bint only_moves(Operator op, tuple args) except -1:
    """Whether its result has nothing but elements of its operands."""
    if op.role == CONVERT:
        return args[1].code >= (<Tensor>args[0]).layout.code
    if op.role != NO_ROLE or op.is_view:
        return True
    # A scatter to an index, unless it combines with what is there.
    return op.trusted and len(args) == 5 and type(args[1]) is Region and args[4] is None


@cython.final
cdef class Detector(Attendant):
    cdef bint inf, allows_discarded
    # The open suspects of each thread, oldest first.
    cdef dict suspects

    def __init__(self, bint inf, bint allows_discarded):
        super().__init__(KEY)
        self.inf, self.allows_discarded, self.suspects = inf, allows_discarded, {}

    def __reduce__(self):
        return partial(detect_nan, allow_discarded=self.allows_discarded), (self.inf,)

    def __enter__(self):
        forget_scans()
        self.enter()

    def __exit__(self, kind, error, traceback, /):
        self.leave()
        self.finish(kind is None)

    cdef int finish(self, bint has_succeeded) except -1:
        if has_succeeded:
            self.settle(False)
        for suspect in self.suspects.pop(PyThread_get_thread_ident(), ()):
            if has_succeeded and not (<Suspect>suspect).was_dropped:
                raise (<Suspect>suspect).error
        return 0

    def __call__(self, function):
        return guarded(self, function, Steps)

    cdef int fail(self, object error) except -1:
        self.suspects.pop(PyThread_get_thread_ident(), None)
        raise error

    cdef int settle(self, bint has_written) except -1:
        """Control is back with the user. A write may have left no carrier, in shared memory."""
        cdef Suspect suspect
        cdef list kept = []
        cdef bint has_lost_one = False
        for suspect in self.suspects.pop(PyThread_get_thread_ident(), ()):
            is_held = suspect.is_held()
            suspect.is_out |= is_held or has_written and not suspect.was_dropped
            if suspect.is_out and not self.allows_discarded:
                raise suspect.error
            if is_held or suspect.is_out and not (suspect.was_dropped or has_lost_one):
                kept.append(suspect)
                has_lost_one |= not is_held
        if kept:
            self.suspects[PyThread_get_thread_ident()] = kept
        return 0

    cpdef object after(self, door, tuple args, dict options, result):
        if self.suspects:
            self.settle(door.writes_first or options is not None and "out" in options)
        return returned_to_user(result)

    cdef Keys waived(self) noexcept:
        """A number cannot carry a suspect. Its own arithmetic comes to `ran_in_numpy`."""
        return 0 if self.allows_discarded or self.suspects else self.adds

    cpdef passed(self):
        if self.suspects:
            self.settle(False)

    def ran_in_numpy(self, name, args, result):
        given = trees.flatten(args)[0]
        kinds = numpy.ndarray, numpy.number, float, complex
        operands = [each for each in given if isinstance(each, kinds)]
        # With no array to compute on, it reads or makes data, in which NaN is no fault.
        if not any([isinstance(x, numpy.ndarray) and x.dtype.kind in "biufc" for x in operands]):
            return
        if self.allows_discarded or not all([_is_plain(each) for each in given]):
            return
        for each in trees.flatten(result)[0]:
            if isinstance(each, (numpy.ndarray, numpy.number)) and each.dtype.kind in "fc":
                array = numpy.asarray(each)
                place = first_new(array, operands, self.inf, False)
                if place is not None:
                    is_of_numbers = not any(map(numpy.ndim, operands))
                    site = place_of(current_site())
                    raise error_for(name, array, place, operands, is_of_numbers, site)

    cdef int examine(self, Operator op, tuple args, list results, bint moves) except -1:
        """The slow way, for results that may be bad or may come from a suspect's."""
        cdef Suspect suspect
        cdef bint by_place = op.pointwise is not None
        cdef list operands = tensors_in(args)
        cdef list suspects = self.suspects.get(PyThread_get_thread_ident(), [])
        values = [current(<Tensor>each).value for each in operands]
        sources = [x for x in suspects if any([each in (<Suspect>x).carriers for each in values])]
        if moves and not sources:
            return 0
        for result in filter(can_be_bad, results):
            array, value = as_array(result), current(<Tensor>result).value
            if not is_bad(array, self.inf).any():
                for suspect in sources:
                    suspect.was_dropped |= by_place or op.role == NO_ROLE or len(args) > 2
                continue
            is_total = array.size == 1 and not moves and max([x.size for x in operands] or [0]) > 1
            for suspect in sources:
                # Signs pass no door, so it may be another line that shows it to be out.
                suspect.is_out |= suspect.site != current_site() and current_call() is None
                if suspect.is_out and (is_total or not self.allows_discarded):
                    self.fail(suspect.error)
                if value not in suspect.carriers:
                    suspect.carriers.append(value)
            if moves:
                continue
            given = [as_array(each) for each in trees.flatten(args)[0] if each is not None]
            given = [x for x in given if isinstance(x, (numpy.ndarray, int, float, complex))]
            place = first_new(array, given, self.inf, by_place)
            if place is None:
                continue
            suspect = Suspect()
            suspect.site = current_site()
            suspect.error = error_for(
                op.name, array, place, given, by_place, place_of(suspect.site)
            )
            suspect.carriers, suspect.is_out = [value], called_by_user() or op.is_mutable
            if suspect.is_out and not self.allows_discarded:
                self.fail(suspect.error)
            self.suspects[PyThread_get_thread_ident()] = suspects = [*suspects, suspect]
        return 0


@cython.final
cdef class Steps:
    """The block of a decorated generator or coroutine. It begins anew at each step, since the
    caller may have written in between, and ends when the frame does."""

    cdef Detector detector
    cdef object guards

    def __init__(self, Detector detector not None):
        self.detector, self.guards = detector, Resumption(detector)

    def __enter__(self):
        forget_scans()
        self.guards.__enter__()

    def __exit__(self, kind, error, traceback, /):
        self.guards.__exit__(kind, error, traceback)
        if kind is None:
            self.detector.settle(False)
        else:
            self.detector.finish(issubclass(kind, (StopIteration, StopAsyncIteration)))


def _is_plain(item):
    """Whether a NaN in it would be seen. A function or a table could bring one in."""
    return item is None or isinstance(item, numpy.ndarray) or numpy.isscalar(item)


cdef int examine(Operator op, tuple args, list results, bint moves) except -1:
    for each in attendants():
        if type(each) is Detector:
            return (<Detector>each).examine(op, args, results, moves)
    return 0


@cython.final
cdef class Checking(Kernel):
    def __init__(self):
        self.stock = True

    cdef object call(self, Operator op, Keys keys, tuple args):
        if keys & META:
            return op.dispatch(keys, args)
        check_scans(op, args)
        if op.is_mutable:
            return self.write(op, keys, args)
        result = op.dispatch(keys, args)
        cdef bint moves = op.pointwise is None and only_moves(op, args)
        cdef Value value
        if not isinstance(result, Tensor):
            examine(op, args, tensors_in(result), moves)
        elif can_be_bad(result) and not op.is_view:
            value = (<Tensor>result).value
            is_clean = value.work is not None and is_bounded(op, args, value)
            if suspects_alive or not (is_clean or moves or is_finite(value)):
                value = None
                examine(op, args, [result], moves)
        return result

    cdef object write(self, Operator op, Keys keys, tuple args):
        """With Functionalize off, writes arrive as they are."""
        before = trees.mapped(_kept, args)
        result = op.dispatch(keys, args)
        written = [args[place] for place in range(len(args)) if op.written >> place & 1]
        if op.pure is not None and op.target:
            before = before[:op.target]
        examine(op, before, tensors_in(written), False)
        return result


def _kept(item):
    return snapshot(item) if isinstance(item, Tensor) else item


_library = Library("detect_nan")
KEY = _library.define_key("DetectNaN", above=DispatchKey.Fusion)
_library.fallback(KEY, Checking())


@cython.embedsignature(True)
def detect_nan(inf=False, *, allow_discarded=False):
    """A guard that raises `NaNError` at the first operator that makes a NaN from operands that had
    none. With `inf`, an infinity counts too. With `allow_discarded`, one may be made in a branch
    that `where` then leaves out."""
    for name, given in [("inf", inf), ("allow_discarded", allow_discarded)]:
        if not isinstance(given, (bool, numpy.bool)):
            raise TypeError(
                f"detect_nan: {name} is True or False, got {given!r}; as a decorator it is "
                "@ops.detect_nan()"
            )
    return Detector(inf, allow_discarded)


detect_nan.__module__ = "ops"
