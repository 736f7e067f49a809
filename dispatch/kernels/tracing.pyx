"""The tracer's entry in every operator's table. It hands the call to this thread's watcher."""

from dispatch.layout cimport Region
from dispatch.operators cimport Kernel, Operator
from dispatch.state cimport Keys
from dispatch.tensor cimport Tensor

from dispatch.tools.watch import watcher


cdef class Tracing(Kernel):
    def __init__(self):
        self.stock = True

    cdef object call(self, Operator op, Keys keys, tuple args):
        tracer = watcher()
        if tracer is None:
            return op.dispatch(keys, args)
        if tracer.is_busy:
            tracer.nested(args)
            return op.dispatch(keys, args)
        # Only a scatter holds the lock under which `spent` is set. Any other call may find it set
        # by another thread.
        cdef bint is_scatter = len(args) > 2 and type(args[1]) is Region
        if not is_scatter or not isinstance(args[0], Tensor) or not (<Tensor>args[0]).spent:
            return tracer.call(op, keys, args)
        if not op.trusted:
            (<Tensor>args[0]).spent = False
            return tracer.call(op, keys, args)
        # This may write in place. An interrupt must not come between that and the rest of the
        # write, so no Python code runs until the `written` event, which records the call.
        node = tracer.calling(op, keys, args)
        tracer.is_busy = True
        try:
            result = op.dispatch(keys, args)
        except Exception:
            tracer.failed(op)
            raise
        finally:
            tracer.is_busy = False
        tracer.unrecorded = node
        return result
