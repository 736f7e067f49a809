"""The kernels that operators' rules imply: views, copies, scatters and derived forms."""

from dispatch.kernels.backends cimport memory_of
from dispatch.layout cimport MAX_RANK, Layout, Region, same_shape
from dispatch.data.loans cimport lent
from dispatch.operators cimport Kernel, backend_kernel, roles, unobserved
from dispatch.rules.pointwise cimport result_layout
from dispatch.kernels.races cimport commit
from dispatch.kernels.results cimport split_results
from dispatch.state cimport Keys
from dispatch.storage cimport (
    Value,
    allocate,
    copied,
    cpu,
    is_shared,
    meta,
    ready,
    scheduler,
    select,
    window,
)
from dispatch.tensor cimport base_of, current, make_view, own, region_of, wrap
from dispatch.kernels.writes cimport (
    check_result,
    check_writable,
    joined,
    pure_arguments,
    returned,
    write_back,
)

import numpy

from dispatch.autograd.node import cut


cdef class Stock(Kernel):
    """A kernel that an operator's rules imply, the same for every device."""

    def __init__(self):
        self.stock = True


cdef class PointwiseShape(Stock):
    cdef object call(self, Operator op, Keys keys, tuple args):
        cdef Layout layout = result_layout(args, op.pointwise.form(args).code)
        if op.pointwise.form(args).inputs(args) is None:
            # A number that does not fit: whether that is an error is for NumPy to say.
            op.pointwise.expression.kernel()(*[
                numpy.ones(1, arg.dtype) if isinstance(arg, Tensor) else arg for arg in args
            ])
        return wrap(allocate(meta, layout), layout, not layout.ndim and op.pointwise.gives_scalars)


cdef Tensor view_by_rule(Operator op, tuple args):
    cdef Tensor source = <Tensor>args[0]
    found = op.view(*args)
    if not op.trusted and not (
        isinstance(found, (tuple, list)) and len(found) == 2 and isinstance(found[0], Layout)
    ):
        raise TypeError(f"view= must give a Layout and an offset in bytes, got {found!r:.80}")
    layout, offset = found
    Region(base_of(source).layout, layout, source.offset + offset)
    return make_view(source, layout, offset)


cdef class RuleView(Stock):
    cdef object call(self, Operator op, Keys keys, tuple args):
        return view_by_rule(op, args)


cdef Tensor view_copy(Tensor base, object region):
    cdef Layout expected = (<Region>region).base
    if base.layout.code != expected.code or not same_shape(base.layout, expected):
        raise ValueError(f"the region is for a base {expected}, got {base.layout}")
    return wrap(select(current(base).value, <Region>region), (<Region>region).view.compact())


cdef class ViewCopy(Stock):
    """Values are immutable, so the copy can be a window on the same memory."""

    cdef object call(self, Operator op, Keys keys, tuple args):
        return view_copy(<Tensor>args[0], args[1])


cdef class Convert(Stock):
    cdef object call(self, Operator op, Keys keys, tuple args):
        cdef Tensor source = current(<Tensor>args[0])
        cdef Layout layout = (<Layout>args[1]).compact()
        cdef Py_ssize_t steps[MAX_RANK]
        source.layout.stretch(layout, steps)
        cdef Value value = ready(source.value)
        if source.dtype.kind == "c" and layout.dtype.kind in "iuf":
            part = Layout(value.layout.shape, source.dtype.type().real.dtype, value.layout.strides)
            value = window(value, part, 0)
        return wrap(copied(value, layout), layout)


cdef int store(Tensor target, Tensor source) except -1:
    cdef Py_ssize_t steps[MAX_RANK]
    cdef Value value = ready(current(source).value)
    cdef Tensor base = base_of(target)
    check_writable(target)
    source.layout.stretch(target.layout, steps)
    # A copy lets go of the GIL, and another thread's write to the same base must not be lost.
    scheduler.lock()
    try:
        own(base)
        target.place.copy(memory_of(target), value)
        return 0 if base.link is None else write_back(base, wrap(base.value, base.layout))
    finally:
        scheduler.unlock()


cdef class Copy(Stock):
    cdef object call(self, Operator op, Keys keys, tuple args):
        store(<Tensor>args[0], <Tensor>args[1])
        return args[0]


cdef class ThroughPure(Stock):
    """An in-place or out form: its pure operator, then a copy."""

    cdef object call(self, Operator op, Keys keys, tuple args):
        cdef Tensor target = <Tensor>args[op.target]
        cdef Tensor result = op.pure.dispatch(keys, pure_arguments(op, args))
        check_result(target.layout, result.layout)
        store(target, result)
        return returned(op, args, None)


cdef Tensor overwritable(Tensor tensor, Layout layout):
    """A new base in `layout` with the tensor's value, which a first write will copy."""
    cdef Value value = current(tensor).value
    return wrap(copied(value, layout) if is_shared(value) else value, layout)


cdef class Scatter(Stock):
    """`scatter(base, region, *rest)`: the base, after `mutator(view, *rest)` on that region.

    The mutator writes all or nothing, so a spent base can take the write itself.
    """

    cdef Operator mutator

    def __init__(self, Operator mutator not None):
        self.stock = True
        self.mutator = mutator

    cdef object call(self, Operator op, Keys keys, tuple args):
        cdef Tensor base = <Tensor>args[0]
        cdef Region region = <Region>args[1]
        if base.layout.code != region.base.code or not same_shape(base.layout, region.base):
            raise ValueError(f"the region is for a base {region.base}, got {base.layout}")
        cdef bint in_place = base.spent and base.link is None and unobserved(self.mutator, keys)
        if not in_place:
            base = overwritable(base, region.base)
        args = (make_view(base, region.view, region.offset),) + args[2:]
        # The user's view has been checked, and may be older than the base's mark.
        (<Tensor>args[0]).readonly = False
        if in_place:
            self.overwrite(keys, base, args)
        else:
            backend_kernel(self.mutator, keys).call(self.mutator, keys, args)
        return wrap(base.value, base.layout)

    cdef int overwrite(self, Keys keys, Tensor base, tuple args) except -1:
        """The memory counts as shared while the kernel runs. So a signal handler that comes in
        writes to it at once, and not to a copy that the kernel's write would miss."""
        for arg in args:
            if isinstance(arg, Tensor) and arg is not args[0]:
                ready(current(<Tensor>arg).value)
        is_plain_copy = self.mutator is roles.copy and base.place is cpu
        own(base, region_of(<Tensor>args[0]) if is_plain_copy else None)
        commit(base)
        stand_in = lent(base.value.buffer, None, False)
        backend_kernel(self.mutator, keys).call(self.mutator, keys, args)
        del stand_in
        return 0


cdef inline bint is_only_composite(Operator op, Keys backend) noexcept:
    return op.composite is not None and not backend & op.specific


cdef class OnCopies(Stock):
    """The pure form of any mutating operator: the new value of each tensor that it writes, then
    its other results."""

    cdef Operator mutator

    def __init__(self, Operator mutator not None):
        self.mutator = mutator
        self.stock = True

    cdef object call(self, Operator op, Keys keys, tuple args):
        cdef int position
        cdef Operator mutator = self.mutator
        copies = list(args)
        results = []
        for position in range(len(args)):
            if mutator.written >> position & 1:
                copies[position] = self.copy(args[position])
                results.append(copies[position])
        if is_only_composite(mutator, keys):
            result = mutator.decompose(keys, tuple(copies))
        else:
            result = backend_kernel(mutator, keys).call(mutator, keys, tuple(copies))
        for declared, each in zip(mutator.schema.returns, split_results(mutator, result)):
            if not declared.alias:
                results.append(each)
        return joined(results)

    cdef object copy(self, object arg):
        if type(arg) is tuple:
            return tuple([self.copy(item) for item in arg])
        return None if arg is None else overwritable(<Tensor>arg, (<Tensor>arg).layout.compact())


cdef class CopyOfView(Stock):
    """The `*_copy` form of a view operator that has a kernel or a derivative of its own."""

    cdef Operator viewer

    def __init__(self, Operator viewer not None):
        self.viewer = viewer
        self.stock = True

    cdef object call(self, Operator op, Keys keys, tuple args):
        cdef Operator viewer = self.viewer
        if is_only_composite(viewer, keys):
            return viewer.composite.reread(viewer, keys, args)
        if viewer.view is not None and not keys & viewer.custom:
            return cut(view_by_rule(viewer, args))
        return backend_kernel(viewer, keys).call(op, keys, args)
