"""The level of a gradient that is taken inside `vmap` or `jvp`, and the making of leaves.

Its backward graph is of samples, or of values with tangents. So it cannot be the ordinary one, on
which the inner tensors may be as well.
"""

from dispatch.autograd.key cimport finished, started, with_scalars
from dispatch.autograd.node cimport Node
from dispatch.data.dtypes cimport FLOAT16
from dispatch.kernels.transforming cimport (
    call_inner,
    enclosed,
    grafted,
    inner_arguments,
    inner_of,
    level_of,
    may_reuse,
    private,
)
from dispatch.levels cimport Level, innermost
from dispatch.operators cimport Operator
from dispatch.state cimport AUTOGRAD, Keys
from dispatch.tensor cimport Tensor, forget_views

from dispatch.autograd.leaves import start_graph
from dispatch.autograd.node import cut


cdef class Tape(Level):
    # The ordinary leaves beneath its own.
    cdef readonly list twins

    def __init__(self):
        self.twins = []

    cdef object apply(self, object called, Keys keys, tuple args):
        cdef Operator op = <Operator>called
        cdef Node node = started(op, args, self.depth) if keys & AUTOGRAD else None
        result = call_inner(op, inner_arguments(self, args), may_reuse(op, self, args))
        if node is None:
            return result
        if op.returns_inexact_number:
            result = with_scalars(op, result, node.edges[0].node.device)
        return finished(node, self.raised(result))

    cdef object raised(self, object result):
        if isinstance(result, Tensor):
            is_inexact = (<Tensor>result).layout.code >= FLOAT16
            return enclosed(self, <Tensor>result, None) if is_inexact else result
        if type(result) is tuple or type(result) is list:
            return type(result)([self.raised(each) for each in result])
        return result

    def leaf(self, Tensor tensor not None):
        """A leaf of this level with the value of `tensor`, whose own derivatives it keeps."""
        return start_graph(enclosed(self, private(tensor), None))

    def grafted(self, Tensor old, Tensor new):
        cdef Tensor result = enclosed(self, grafted(inner_of(old), new), None)
        result.node, result.output = old.node, old.output
        return result

    def cut(self, Tensor tensor):
        return cut(inner_of(tensor))


def innermost_tape():
    cdef Level level = innermost()
    return level if level is None or isinstance(level, Tape) else level.tape


def make_leaf(Tensor tensor not None):
    """Make a base the start of a backward graph.

    Inside a transform that is the graph of a tape. The tensor may outlive the transform, so it is
    an ordinary leaf beneath, unless it is one sample of a batch.
    """
    cdef Level level = innermost()
    if level is None or tensor.layout.code < FLOAT16:
        return start_graph(tensor)
    if not isinstance(level, Tape):
        if level.tape is None:
            level.attach_tape(Tape())
        level = level.tape
    cdef Tensor inner = cut(tensor)
    if level_of(inner) is None:
        (<Tape>level).twins.append((<Tensor>start_graph(inner)).node)
    forget_views(tensor)
    tensor.value = enclosed(level, inner, None).value
    return start_graph(tensor)
