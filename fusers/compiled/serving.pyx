"""The path of a hit, from the call to the trace that serves it. `Compiled` adds the misses."""

from dispatch.data.scalars cimport as_numbers
from dispatch.tensor cimport Tensor, needs_gradient
from fusers.compiled.signature cimport Call, route_version, take_apart
from fusers.compiled.trace cimport Trace

from dispatch.tools.trees import objects_in, replaced
from fusers.compiled.replaying.program import Diverged
from fusers.compiled.trace import MISFIT

cdef enum:
    DEEPEST_RESULT = 100
    MOST_CONTAINERS = 20_000
    LONG_SPAN = 1 << 16
    THIN = 32
    # A call that has had effects cannot try another trace. After so many in a row, this one goes.
    MOST_MISFITS = 3

cdef object misfit = MISFIT


cdef bint is_thin(Call call) except -1:
    """Whether an argument that needs a gradient is as a column is in a large matrix. A trace's
    backward would cost all that it spans."""
    cdef Tensor span, tensor
    cdef Py_ssize_t used = 0
    if call.arguments.inputs is call.arguments.tensors:
        return False
    for tensor in call.arguments.tensors:
        used += tensor.layout.size
    for span in call.arguments.inputs:
        if span.layout.size > LONG_SPAN and span.layout.size // THIN > used:
            if needs_gradient(span):
                return True
    return False


cdef Py_ssize_t room_left(object result, Py_ssize_t room, int depth) except -2:
    """The `room` less the containers in a result. It is -1 if there are more, or they are nested
    too deep, as in a cycle."""
    if not isinstance(result, (tuple, list, dict)):
        return room
    if depth == DEEPEST_RESULT:
        return -1
    room -= 1
    for item in result.values() if isinstance(result, dict) else result:
        if room < 0:
            break
        room = room_left(item, room, depth + 1)
    return room


cdef object with_numbers(object result):
    if room_left(result, MOST_CONTAINERS, 0) >= 0:
        return as_numbers(result, DEEPEST_RESULT)
    return replaced(result, {id(each): as_numbers(each, 0) for each in objects_in(result)})


cdef class Serving:
    cdef public Py_ssize_t hits, misses
    cdef public object enabled, _fn, _cache
    # Set for a backward, which only keyfuse calls.
    cdef public bint _is_quiet

    def __call__(self, /, *args, **kwargs):
        return self._call(args, kwargs, False)

    cpdef object _call(self, tuple args, dict kwargs, bint is_method):
        cdef Call call = take_apart(args, kwargs, is_method) if self.enabled else None
        if call is None:
            return self._fn(*args, **kwargs)
        if (call.arrays or call.scalars) and self._needs_originals(call):
            self.misses += 1
            return self._run_as_given(args, kwargs)
        borrowed = call.borrowed
        if borrowed is None:
            result = self.serve(call, args, kwargs)
            return result if self._is_quiet else with_numbers(result)
        try:
            return with_numbers(borrowed.returned([self.serve(call, args, kwargs)]))
        finally:
            borrowed.write_back()

    cdef object serve(self, Call call, tuple args, dict kwargs):
        cdef Py_ssize_t version = route_version()
        cdef Trace trace
        if version < 0 or call.arguments.is_unusual or is_thin(call):
            return self._run(call, args, kwargs)
        cache = self._cache
        if version != cache.version:
            emptied = cache.emptied(version)
            # Another thread may have done so meanwhile, and be tracing into its cache.
            if self._cache is cache:
                self._cache = emptied
            cache = self._cache if self._cache.version == version else emptied
        for trace in cache.traces.get(call.key, ()):
            try:
                result = trace.serve(call)
            except Diverged as error:
                if error.is_misfit and not error.journal:
                    cache.put_last(call.key, trace)
                    continue
                journal, reason = error.journal, error.reason
                trace.misfits += error.is_misfit
                break
            if result is not misfit:
                self.hits += 1
                if not trace.hits:
                    cache.wasted -= 1
                trace.hits, trace.last_used = trace.hits + 1, self.hits + self.misses
                trace.misfits = 0
                return result
        else:
            self.misses += 1
            return (self._trace if cache.should_trace(call.key) else self._run)(call, args, kwargs)
        self.misses += 1
        if trace.misfits >= MOST_MISFITS:
            cache.drop(trace)
        return self._run_again(call, args, kwargs, trace, journal, reason)
