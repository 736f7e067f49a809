"""What every key needs to know about a mutating call, and the InplaceOrView key."""

from dispatch.data.dtypes cimport FLOAT16
from dispatch.operators cimport Kernel
from dispatch.state cimport AUTOGRAD, Keys, is_excluded
from dispatch.storage cimport is_shared
from dispatch.tensor cimport current, forget_views, needs_gradient

import numpy
from numpy._core._exceptions import UFuncTypeError

from dispatch.autograd.escapes import lost_gradient
from dispatch.schemas.keeping import tensors_in


cdef list written_tensors(Operator op, tuple args):
    cdef int position
    found = []
    for position in range(len(args)):
        if op.written >> position & 1 and args[position] is not None:
            arg = args[position]
            found += [item for item in arg if item is not None] if type(arg) is tuple else [arg]
    return found


cdef int check_writable(Tensor target) except -1:
    cdef Layout layout = target.layout
    if target.scalar:
        raise TypeError("cannot write to a scalar; ops.array(x) makes a 0-d array of it")
    if target.readonly:
        raise ValueError(
            f"cannot write to a read-only tensor (shape {layout.shape}, strides {layout.strides}), "
            "such as a broadcast view, a diagonal or the result of detach(); call .copy() first, "
            "or write to the original under ops.no_grad()"
        )
    if not layout.dense and layout.overlaps_itself():
        raise ValueError(
            f"cannot write through a view that overlaps itself (shape {layout.shape}, "
            f"strides {layout.strides}); call .copy() first"
        )
    return 0


cdef int check_result(Layout target, Layout result) except -1:
    """NumPy's conditions for storing an operator's result in an existing array."""
    cdef int axis, shift = target.ndim - result.ndim
    if result.code != target.code and not numpy.can_cast(result.dtype, target.dtype, "same_kind"):
        raise UFuncTypeError(
            f"Cannot cast the output from {result.dtype!r} to {target.dtype!r} "
            "with casting rule 'same_kind'"
        )
    for axis in range(result.ndim):
        if shift < 0 or result.dims[axis] != 1 and result.dims[axis] != target.dims[axis + shift]:
            raise ValueError(
                f"non-broadcastable output operand with shape {target.shape} "
                f"doesn't match the broadcast shape {result.shape}"
            )
    return 0


cdef tuple pure_arguments(Operator op, tuple args):
    """The arguments of `op.pure`: all of an in-place form's, or an out form's but the last."""
    return args if len(args) == op.pure.binder.count else args[:op.target]


cdef object returned(Operator op, tuple args, object others):
    """A mutating call's result: the written arguments it returns, and `others` for the rest."""
    if op.returns_one and others is None:
        if op.written == <Keys>1 << op.target:
            return args[op.target]
    by_alias = {argument.alias: arg for argument, arg in zip(op.binder.arguments, args)}
    rest = iter(others or ())
    results = [by_alias[each.alias] if each.alias else next(rest) for each in op.schema.returns]
    return joined(results)


cdef int write_back(Tensor view, Tensor value) except -1:
    """Pass on the new value of a view that strides cannot express."""
    try:
        view.link.write(value)
    finally:
        forget_views(view.parent)
    return 0


cdef int check_gradient(Tensor target) except -1:
    cdef Tensor base = target
    cdef bint follows = True
    while base.parent is not None:
        follows = follows and base.follows_gradient
        base = base.parent
    if not needs_gradient(base):
        return 0
    if is_excluded(AUTOGRAD):
        if base.node is not None:
            base.node.note_write()
        return 0
    if current(base).node is not None and base.node.is_leaf:
        raise RuntimeError(
            "cannot write to a leaf that requires a gradient, or to a view of one, while "
            "gradients are on; write under ops.no_grad(), or to a .copy()"
        )
    if not follows:
        raise RuntimeError(
            "cannot write with gradients on through a view that has none (it was made under "
            "no_grad, or has another dtype) of a base that has one; make the view again, or "
            "write under ops.no_grad()"
        )
    return 0


cdef int check_private(Tensor target) except -1:
    """For a write that has a gradient. Whoever else holds the memory could not keep that."""
    while target.parent is not None:
        target = target.parent
    if target.layout.code >= FLOAT16 and is_shared(target.value):
        raise lost_gradient(
            "writing to memory that is shared with an array would lose the gradient; write to a "
            "tensor of its own, as from ops.array(x) or ops.zeros"
        )
    return 0


cdef class InplaceOrView(Kernel):
    def __init__(self):
        self.stock = True

    def applies_to(self, Operator op):
        return op.is_view or op.is_mutable

    cdef object call(self, Operator op, Keys keys, tuple args):
        if op.is_view:
            result = op.dispatch(keys, args)
            if op.readonly_view:
                for view in (result,) if isinstance(result, Tensor) else tensors_in(result):
                    (<Tensor>view).readonly = True
            return result
        if op.written == 1 and isinstance(args[0], Tensor):
            check_writable(<Tensor>args[0])
            check_gradient(<Tensor>args[0])
            if keys & AUTOGRAD:
                check_private(<Tensor>args[0])
        else:
            for target in written_tensors(op, args):
                check_writable(<Tensor>target)
                check_gradient(<Tensor>target)
                if keys & AUTOGRAD:
                    check_private(<Tensor>target)
        return op.dispatch(keys, args)
