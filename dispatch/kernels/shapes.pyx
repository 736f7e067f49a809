"""Meta kernels written by hand: what a `meta` rule may give, as tensors with no values."""

from dispatch.kernels.functions cimport PythonKernel
from dispatch.layout cimport Layout
from dispatch.operators cimport Operator
from dispatch.kernels.results cimport checked_result, split_results
from dispatch.state cimport BUILT_IN, Guard, Keys, make_guard, routed
from dispatch.storage cimport allocate, meta
from dispatch.tensor cimport Tensor, base_of, wrap
from dispatch.kernels.writes cimport joined, returned

from numbers import Integral

import numpy


cdef class ShapeKernel(PythonKernel):
    """A Meta kernel. It gets meta tensors, and for each result gives something with a shape and a
    dtype, the pair `(shape, dtype)`, or a shape. For a scalar result, the pair's shape is None."""

    def __init__(self, function, bint stock=False):
        super().__init__(function, "meta is called as meta({}), and gives (shape, dtype)")
        self.stock = stock

    cdef object call(self, Operator op, Keys keys, tuple args):
        # The operators that a rule calls are not part of the program, so users' keys skip them.
        cdef Guard guard = make_guard(0, routed(0) & ~<Keys>BUILT_IN, 0)
        with guard:
            result = self.invoke(self.function, op, (), args)
        if op.is_view and isinstance(result, Tensor) and result.base is base_of(<Tensor>args[0]):
            return result
        if op.returns_one and not op.is_mutable and result is not None:
            return described(result, args)
        if op.is_mutable and all([declared.alias for declared in op.schema.returns]):
            return returned(op, args, None)
        results = [
            checked_result(declared, each, described, args) if declared.type == "Tensor" else each
            for declared, each in zip(op.schema.returns, split_results(op, result))
            if not (op.is_mutable and declared.alias)
        ]
        return returned(op, args, results) if op.is_mutable else joined(results)


cpdef Tensor described(object result, tuple args):
    cdef Layout layout
    cdef bint scalar = False
    if isinstance(result, Tensor):
        layout, scalar = (<Tensor>result).layout, (<Tensor>result).scalar
    elif isinstance(result, Layout):
        layout = result
    else:
        shape, dtype = shape_and_dtype(result, args)
        layout, scalar = Layout(shape or (), dtype), shape is None
    return wrap(allocate(meta, layout.compact()), None, scalar)


cdef bint is_shape(object shape) except -1:
    return isinstance(shape, (tuple, list)) and all([isinstance(each, Integral) for each in shape])


cdef tuple shape_and_dtype(object result, tuple args):
    if hasattr(result, "shape") and hasattr(result, "dtype"):
        return result.shape, result.dtype
    if is_shape(result):
        given = [each for arg in args for each in (arg if type(arg) is tuple else (arg,))]
        dtypes = [each.dtype for each in given if isinstance(each, Tensor)]
        return result, numpy.result_type(*dtypes or [float])
    if isinstance(result, (tuple, list)) and len(result) == 2:
        shape = (result[0],) if isinstance(result[0], Integral) else result[0]
        is_dtype = result[1] is not None and not isinstance(result[1], (tuple, list))
        if (shape is None or is_shape(shape)) and is_dtype:
            return shape, result[1]
    raise TypeError(
        f"meta must give (shape, dtype) or a tensor for each result, got {result!r:.80}"
    )
