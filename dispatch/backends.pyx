"""The back ends' plumbing: tensors to arrays, a kernel on arrays, and its results to tensors."""

from cpython.object cimport PyObject

from dispatch.dtypes cimport enter_isolated, enter_quiet, is_number, leave_quiet
from dispatch.kernels cimport PythonKernel
from dispatch.layout cimport Layout, Region, same_layout
from dispatch.operators cimport Kernel, Operator, backend_kernel
from dispatch.state cimport AUTOGRAD, Keys
from dispatch.storage cimport (
    Device,
    Value,
    copied,
    cpu,
    get_device,
    ready,
    references,
    scheduler,
    window,
)
from dispatch.tensor cimport base_of, current, make_view, own, snapshot, wrap
from dispatch.writes cimport check_writable, joined, returned, write_back, written_tensors

import numpy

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
