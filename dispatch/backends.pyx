"""The back ends' plumbing: tensors to arrays, a kernel on arrays, and its results to tensors."""

from cpython.object cimport PyObject

from dispatch.dtypes cimport enter_isolated, enter_quiet, is_number, leave_quiet
from dispatch.kernels cimport PythonKernel
from dispatch.layout cimport MAX_RANK, Layout, Region, same_layout, same_shape
from dispatch.operators cimport Kernel, backend_kernel, unobserved
from dispatch.pointwise cimport result_layout
from dispatch.state cimport AUTOGRAD, BUILT_IN, Guard, Keys, make_guard, routed
from dispatch.storage cimport (
    Device,
    Value,
    allocate,
    copied,
    cpu,
    get_device,
    is_shared,
    meta,
    ready,
    references,
    scheduler,
    select,
    window,
)
from dispatch.tensor cimport (
    base_of,
    current,
    make_view,
    own,
    snapshot,
    wrap,
)
from dispatch.writes cimport (
    check_result,
    check_writable,
    pure_arguments,
    returned,
    write_back,
    written_tensors,
)

from itertools import combinations
from numbers import Integral

import numpy

from dispatch.aliasing import overlap
from dispatch.kernels import split_results

cdef object generic = numpy.generic
cdef dict NUMBER_RESULTS = {"int": int, "float": float, "complex": complex, "bool": bool}


cdef Device device_of(Operator op, tuple args):
    for arg in args:
        if isinstance(arg, Tensor):
            return (<Tensor>arg).place
        if type(arg) is tuple:
            for item in <tuple>arg:
                if isinstance(item, Tensor):
                    return (<Tensor>item).place
    for argument, arg in zip(op.binder.arguments, args):
        if argument.type == "Device":
            return get_device(arg)
    return cpu


cdef object to_array(object arg):
    if isinstance(arg, Tensor):
        return (<Tensor>arg).place.export(ready(current(<Tensor>arg).value), False)
    if type(arg) is tuple:
        return tuple([to_array(item) if isinstance(item, Tensor) else item for item in <tuple>arg])
    return arg


cdef Value memory_of(Tensor target):
    """The memory of a tensor whose base has its logical layout."""
    return window(base_of(target).value, target.layout, target.offset)


cdef object to_writable(object arg):
    if type(arg) is tuple:
        return tuple([to_writable(item) for item in <tuple>arg])
    return None if arg is None else (<Tensor>arg).place.export(memory_of(<Tensor>arg), True)


cdef object frozen(object arg):
    """A view's value is dropped when its base is written, so hold on to it by another handle."""
    if isinstance(arg, Tensor):
        return wrap(ready(current(<Tensor>arg).value))
    return tuple([frozen(item) for item in <tuple>arg]) if type(arg) is tuple else arg


cdef Tensor to_tensor(object array, Device device, bint owned):
    if isinstance(array, Tensor):
        return snapshot(<Tensor>array)
    if array is None or type(array) is tuple:
        raise TypeError(f"its kernel returned {array!r:.60} where the schema has one Tensor")
    cdef Value value = device.adopt(array, owned)
    return wrap(value, value.layout, isinstance(array, generic) or is_number(array))


cdef object to_item(object declared, object item, Device device):
    if declared.type == "Tensor":
        return to_tensor(item, device, False)
    return NUMBER_RESULTS[declared.type](item) if declared.type in NUMBER_RESULTS else item


cdef object to_result(object declared, object result, Device device):
    if result is None and declared.is_optional:
        return None
    if not declared.is_list:
        return to_item(declared, result, device)
    return [
        None if item is None and declared.has_optional_items else to_item(declared, item, device)
        for item in items_of(declared, result)
    ]


cdef object items_of(object declared, object result):
    if not hasattr(result, "__iter__"):
        raise TypeError(f"its kernel returned {result!r:.60} where the schema has {declared}")
    return result


cdef object joined(list results):
    return tuple(results) if len(results) > 1 else results[0] if results else None


cdef class ArrayKernel(PythonKernel):
    """`kernel(*args)` on the device's own arrays. If `portable`, `function(namespace)` makes the
    kernel for each device's array module."""

    cdef dict made

    def __init__(self, function, bint portable=False):
        super().__init__(
            function,
            "kernel= is called as kernel(xp, {}), where xp is NumPy or CuPy" if portable
            else "a back end's kernel is called as kernel({}), on arrays",
        )
        self.stock = portable
        self.made = {} if portable else None

    cpdef object run(self, Operator op, Device device, tuple arrays):
        function = self.function if self.made is None else self.made.get(device)
        if function is None:
            function = self.made[device] = self.function(device.namespace)
        token = enter_quiet() if self.made is None else enter_isolated()
        try:
            if device is cpu:
                return self.invoke(function, op, (), arrays)
            with device:
                return self.invoke(function, op, (), arrays)
        finally:
            leave_quiet(token)

    cdef object call(self, Operator op, Keys keys, tuple args):
        cdef Device device = device_of(op, args)
        if op.is_mutable and self.stock:
            scheduler.lock()
            try:
                return self.mutate(op, device, args)
            finally:
                scheduler.unlock()
        if op.is_mutable:
            return self.mutate(op, device, args)
        if op.is_view:
            return self.view(op, device, args)
        result = self.run(op, device, tuple([to_array(arg) for arg in args]))
        if op.returns_one and result is not None:
            tensor = to_tensor(result, device, references(<PyObject*>result) == 1)
            if device is not cpu and not tensor.layout.ndim and not isinstance(result, Tensor):
                # Only NumPy has scalars; other back ends give 0-d arrays in their place.
                tensor.scalar = tensor.readonly = op.pointwise is None or op.pointwise.gives_scalars
            return tensor
        return joined([
            to_result(declared, each, device)
            for declared, each in zip(op.schema.returns, split_results(op, result))
        ])

    cdef object mutate(self, Operator op, Device device, tuple args):
        cdef int position
        held = [
            args[position] if op.written >> position & 1 else frozen(args[position])
            for position in range(len(args))
        ]
        targets = written_tensors(op, args)
        for target in targets:
            check_writable(<Tensor>target)
            own(base_of(<Tensor>target))
        arrays = tuple([
            to_writable(held[position]) if op.written >> position & 1 else to_array(held[position])
            for position in range(len(args))
        ])
        result = self.run(op, device, arrays)
        if op.returns_one and not self.stock and op.schema.returns[0].alias:
            check_wrote(result, arrays)
        arrays = None
        others = None
        if any([not declared.alias for declared in op.schema.returns]):
            others = [
                to_result(declared, each, device)
                for declared, each in zip(op.schema.returns, split_results(op, result))
                if not declared.alias
            ]
        for target in targets:
            write_back(base_of(<Tensor>target))
        return returned(op, args, others)

    cdef object view(self, Operator op, Device device, tuple args):
        """Run the kernel on memory in the logical layout, and read off where its results lie."""
        cdef Tensor source = <Tensor>args[0], base = current(base_of(source))
        if not same_layout(ready(base.value).layout, base.layout):
            base.value = copied(base.value, base.layout)
        cdef Value memory = memory_of(source)
        arrays = (device.export(memory, False), *[to_array(arg) for arg in args[1:]])
        result = self.run(op, device, arrays)
        if op.returns_one:
            return located(self, op, args, result, memory, ())
        views = split_results(op, result)
        for number, declared in enumerate(op.schema.returns):
            place = (number,) if len(views) > 1 else ()
            views[number] = [
                located(self, op, args, item, memory, (*place, position))
                for position, item in enumerate(items_of(declared, views[number]))
            ] if declared.is_list else located(self, op, args, views[number], memory, place)
        return joined(views)


cdef int check_wrote(object result, tuple arrays) except -1:
    """A kernel that returns a new array in place of writing would silently do nothing."""
    if not isinstance(result, numpy.ndarray) or not result.size:
        return 0
    for array in arrays:
        if isinstance(array, numpy.ndarray) and numpy.may_share_memory(result, array):
            return 0
    raise TypeError(
        "its kernel returned a new array; it must write into its argument (x[...] = value), "
        "and return that or None"
    )


cdef Tensor located(
    ArrayKernel kernel, Operator op, tuple args, object array, Value memory, tuple place
):
    cdef Tensor source = <Tensor>args[0], view
    if not hasattr(array, "strides"):
        raise TypeError(f"its kernel returned {array!r:.60} where the schema has a view")
    cdef Layout layout = Layout(array.shape, array.dtype, array.strides)
    interface = getattr(array, "__cuda_array_interface__", None) or array.__array_interface__
    cdef Py_ssize_t offset = interface["data"][0] - memory.address
    if layout.size == 0 or 0 <= source.offset + offset < base_of(source).nbytes:
        Region(base_of(source).layout, layout, source.offset + offset)
        return make_view(source, layout, offset)
    view = make_view(source, layout.compact(), -source.offset)
    view.link = Link(kernel, op, args, place)
    view.readonly = view.readonly or op.inverse is None or len(place) > 0
    return view


class Link:
    """Ties a view that strides cannot express to its source, by the operator and its inverse."""

    def __init__(self, kernel, op, args, place):
        self.kernel = kernel
        self.op = op
        self.source = args[0]
        self.rest = tuple([snapshot(arg) if isinstance(arg, Tensor) else arg for arg in args[1:]])
        self.place = place

    def read(self, Keys keys):
        cdef Operator op = self.op
        args = (self.source, *self.rest)
        if keys & AUTOGRAD or backend_kernel(op, keys) is self.kernel:
            result = op.functional.dispatch(keys, args)
        else:
            # The view outlives the registration that made it.
            result = (<Kernel>self.kernel).call(op.functional, keys, args)
        for place in self.place:
            result = result[place]
        return result

    def write(self, Tensor view):
        base = snapshot(self.source)
        result = self.op.inverse(base, snapshot(view), *self.rest)
        result = base if result is None else result
        if getattr(result, "shape", None) != base.shape:
            raise ValueError(
                f"the inverse of {self.op.name} must return the new base, of shape {base.shape}, "
                f"got {getattr(result, 'shape', type(result).__name__)}"
            )
        self.source.copy_(result)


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
        if op.is_mutable and all([declared.alias for declared in op.schema.returns]):
            return returned(op, args, None)
        results = [
            each if declared.type != "Tensor" or each is None and declared.is_optional
            else [described(item, args) for item in items_of(declared, each)] if declared.is_list
            else described(each, args)
            for declared, each in zip(op.schema.returns, split_results(op, result))
            if not (op.is_mutable and declared.alias)
        ]
        return returned(op, args, results) if op.is_mutable else joined(results)


cdef Tensor described(object result, tuple args):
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
        if (shape is None or is_shape(shape)) and not isinstance(result[1], (tuple, list)):
            return shape, result[1]
    raise TypeError(
        f"meta must give (shape, dtype) or a tensor for each result, got {result!r:.80}"
    )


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
    layout, offset = op.view(*args)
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
    check_writable(target)
    source.layout.stretch(target.layout, steps)
    # A copy lets go of the GIL, and another thread's write to the same base must not be lost.
    scheduler.lock()
    try:
        own(base_of(target))
        target.place.copy(memory_of(target), value)
        return write_back(base_of(target))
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
        if not (base.spent and base.link is None and unobserved(self.mutator, keys)):
            base = overwritable(base, region.base)
        target = make_view(base, region.view, region.offset)
        backend_kernel(self.mutator, keys).call(self.mutator, keys, (target,) + args[2:])
        return wrap(base.value, base.layout)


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
        for first, second in combinations(written_tensors(mutator, args), 2):
            if overlap(first, second):
                raise ValueError(
                    f"{mutator.name}: two arguments that it writes overlap, and it runs on "
                    "copies, so one write would be lost; copy one, or use functionalize.disabled()"
                )
        for position in range(len(args)):
            if mutator.written >> position & 1:
                copies[position] = self.copy(args[position])
                results.append(copies[position])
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
    """The `*_copy` form of a view operator that has only a kernel."""

    cdef Operator viewer

    def __init__(self, Operator viewer not None):
        self.viewer = viewer
        self.stock = True

    cdef object call(self, Operator op, Keys keys, tuple args):
        return backend_kernel(self.viewer, keys).call(op, keys, args)
