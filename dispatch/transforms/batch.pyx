"""The level of one `vmap`. A value is one sample, and its inner tensor has the batch axis first.

An operator's declared kind says how it batches. A region gains one outer stride:

    x[1:]       as_strided_copy(x, <float64[2] at 8>)
                as_strided_copy(inner, <float64[B, 2] by (24, 8) at 8>)
"""

cimport cython

from dispatch.kernels.transforming cimport (
    belongs,
    call_inner,
    enclosed,
    grafted,
    inner_of,
    level_of,
    may_reuse,
    writable,
)
from dispatch.layout cimport MAX_RANK, Layout, Region, blank, make_region
from dispatch.levels cimport Level
from dispatch.operators cimport CONCATENATE, CONVERT, SCATTER, VIEW_COPY, Operator
from dispatch.rules.pointwise cimport result_layout
from dispatch.state cimport Keys
from dispatch.tensor cimport Tensor, make_view, snapshot

from functools import lru_cache, partial

from dispatch.autograd.node import cut
from dispatch.kernels.transforming import pass_on_keys
from dispatch.levels import BatchError
from dispatch.operators import call_arranged
from dispatch.rules.reduction import reduced_layout
from dispatch.tools.callers import users_line
from dispatch.transforms.looping import looped

cdef object remembered_layout = lru_cache(1024)(reduced_layout)
cdef dict REFUSALS = {
    "read": "is being read, as by `if`, `int`, a slice's bound or NumPy, but it has a value for "
    "each sample. Choose with ops.where, index a tensor with it, or return it",
    "stored": "is being written to a tensor from outside the function, which all samples share. "
    "Write to a .copy() made inside, or map over that tensor",
    "shared": "is being written to memory that is shared with an array. Write to a tensor of its "
    "own, as from ops.array(x) or ops.zeros",
    "used": "is being used after vmap has returned. Return it from the function, in place of "
    "keeping it",
}


cdef Layout with_batch(Layout layout, Py_ssize_t size, Py_ssize_t step):
    cdef Layout result = blank(layout.ndim + 1, layout.code)
    cdef int axis
    result.dims[0], result.steps[0] = size, step
    for axis in range(layout.ndim):
        result.dims[axis + 1], result.steps[axis + 1] = layout.dims[axis], layout.steps[axis]
    return result.finish()


cdef inline Py_ssize_t span(Layout dense) noexcept:
    return max(dense.size, 1) * dense.itemsize


cdef Layout without_batch(Layout layout):
    cdef Layout result = blank(layout.ndim - 1, layout.code)
    cdef int axis
    for axis in range(result.ndim):
        result.dims[axis], result.steps[axis] = layout.dims[axis + 1], layout.steps[axis + 1]
    return result.finish().compact()


cdef Tensor aligned(Tensor whole, int rank):
    """A batch whose samples have `rank` axes, by adding or dropping 1s in front of their own."""
    cdef Layout old = whole.layout
    cdef int axis, shift = rank + 1 - old.ndim
    if not shift:
        return whole
    cdef Layout layout = blank(rank + 1, old.code)
    layout.dims[0], layout.steps[0] = old.dims[0], old.steps[0]
    for axis in range(1, rank + 1):
        layout.dims[axis] = old.dims[axis - shift] if axis > shift else 1
        layout.steps[axis] = old.steps[axis - shift] if axis > shift else 0
    return make_view(whole, layout.finish(), 0)


@cython.final
cdef class Batch(Level):
    cdef readonly Py_ssize_t size
    # None if all samples get the same random numbers. Else, by their ids, the generators that were
    # seeded inside, and so would give each sample of a loop the same.
    cdef readonly dict generators

    def __init__(self, Py_ssize_t size, bint draws_apart=False):
        self.size = size
        self.generators = {} if draws_apart else None

    def has(self, item):
        return isinstance(item, Tensor) and level_of(<Tensor>item) is self

    def sample(self, Tensor whole not None, bint is_scalar=True):
        """A new base that stands for each item along the first axis."""
        return self.enclose(snapshot(whole), without_batch(whole.layout), is_scalar)

    def whole(self, Tensor tensor not None):
        """The batch, by a handle of its own. Any other tensor is broadcast to every sample."""
        if level_of(tensor) is not self:
            return self.spread_over(tensor)
        cdef Tensor inner = snapshot(inner_of(tensor))
        pass_on_keys(tensor, inner)
        return inner

    def spread_over(self, Tensor tensor not None):
        """A view of a tensor that all samples share, with a batch axis."""
        return make_view(tensor, with_batch(tensor.layout, self.size, 0), 0)

    cdef Tensor enclose(self, Tensor inner, Layout layout, bint is_scalar):
        cdef Tensor tensor = enclosed(self, inner, None)
        tensor.layout = tensor.value.layout = layout
        tensor.scalar = tensor.readonly = is_scalar and not layout.ndim
        return tensor

    cdef Tensor spread(self, Tensor tensor):
        return inner_of(tensor) if belongs(tensor, self) else self.spread_over(tensor)

    cdef Region widened(self, Region region):
        cdef Py_ssize_t step = span(region.base)
        return make_region(
            with_batch(region.base, self.size, step), with_batch(region.view, self.size, step),
            region.offset if self.size else 0,
        )

    cdef Tensor stretched(self, Tensor source, Layout target):
        """An operand that is broadcast to `target` in each sample."""
        cdef Py_ssize_t steps[MAX_RANK]
        source.layout.stretch(target, steps)
        return aligned(inner_of(source), target.ndim) if belongs(source, self) else source

    cdef object apply(self, object called, Keys keys, tuple args):
        cdef Operator op = <Operator>called
        cdef Layout layout
        cdef Tensor inner
        if op.pointwise is not None:
            layout = result_layout(args, op.pointwise.form(args).code)
            inner = op.call(tuple([
                aligned(inner_of(<Tensor>arg), layout.ndim) if belongs(arg, self) else arg
                for arg in args
            ]))
            return self.enclose(
                inner, layout.compact(inner.layout.code), op.pointwise.gives_scalars
            )
        if op.role == VIEW_COPY:
            inner = op.call((inner_of(<Tensor>args[0]), self.widened(<Region>args[1])))
            return self.enclose(inner, (<Region>args[1]).view.compact(), False)
        if op.mutator is not None:
            return self.scatter(op, args)
        if op.reduction is not None:
            layout = remembered_layout(op.reduction, args[0].layout, args[1], args[2], args[3])
            axes = tuple([axis + 1 for axis in <tuple>args[1]])
            inner = op.call((inner_of(<Tensor>args[0]), axes, args[2], args[3]))
            return self.enclose(inner, layout, True)
        if op.role == CONVERT:
            layout = (<Layout>args[1]).compact()
            inner = self.stretched(<Tensor>args[0], layout)
            inner = op.call((inner, with_batch(layout, self.size, span(layout))))
            return self.enclose(inner, layout, False)
        if op.role == CONCATENATE:
            layout = op.meta(args[0], args[1])
            pieces = tuple([self.spread(<Tensor>piece) for piece in <tuple>args[0]])
            return self.enclose(op.call((pieces, args[1] + 1)), layout, False)
        if op.batching is not None:
            result = op.batching(self.marks(args), *self.wholes(args))
            if result is not NotImplemented:
                return self.samples(op, result)
        return self.loop(op, args)

    cdef object scatter(self, Operator op, tuple args):
        cdef Region region = <Region>args[1], wide = self.widened(region)
        cdef Tensor base = <Tensor>args[0]
        cdef bint is_spent = may_reuse(op, self, args)
        if op.role == SCATTER:
            source = self.stretched(<Tensor>args[2], region.view)
            base = call_inner(op, (self.spread(base), wide, source), is_spent)
        elif op.batching is None:
            return self.loop(op, args)
        else:
            base = writable(self.spread(base), wide.base, is_spent)
            target, rest = make_view(base, wide.view, wide.offset), args[2:]
            if op.batching((True, *self.marks(rest)), target, *self.wholes(rest)) is NotImplemented:
                return self.loop(op, args)
        return self.enclose(base, region.base, False)

    cdef object loop(self, Operator op, tuple args):
        result = looped(self, partial(call_with, op), args, op.name)
        if op.mutator is not None:
            (<Tensor>result).layout = (<Region>args[1]).base
        return result

    cdef tuple marks(self, tuple args):
        return tuple([
            self.marks(<tuple>arg) if type(arg) is tuple else belongs(arg, self) for arg in args
        ])

    cdef tuple wholes(self, tuple args):
        return tuple([
            self.wholes(<tuple>arg) if type(arg) is tuple
            else snapshot(inner_of(<Tensor>arg)) if belongs(arg, self) else arg
            for arg in args
        ])

    cdef object samples(self, Operator op, object result):
        if type(result) is tuple or type(result) is list:
            return type(result)([self.samples(op, each) for each in result])
        if not isinstance(result, Tensor):
            if op.returns_one:
                raise TypeError(f"its batching rule gave a {type(result).__name__}, not a tensor")
            return result
        if not result.ndim or result.shape[0] != self.size:
            raise ValueError(
                f"its batching rule gave shape {result.shape}, where the first axis must be the "
                f"batch, of {self.size}"
            )
        return self.sample(result)

    def grafted(self, Tensor old, Tensor new):
        inner = grafted(snapshot(self.spread(old)), snapshot(self.spread(new)))
        return self.enclose(inner, new.layout.compact(), False)

    def cut(self, Tensor tensor):
        return self.enclose(cut(inner_of(tensor)), tensor.layout.compact(), False)

    def leaving(self, str way):
        error = BatchError(f"vmap: one sample of a batch {REFUSALS[way]}. At {users_line()}")
        # A function that only reads may yet be run for each sample.
        error.level = self if way == "read" else None
        raise error


def call_with(Operator op, *args):
    return call_arranged(op, args)
