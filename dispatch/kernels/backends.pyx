"""The back ends' plumbing: tensors to arrays, a kernel on arrays, and its results to tensors."""

from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from dispatch.schemas.binding cimport ANY
from dispatch.data.dtypes cimport is_number
from dispatch.kernels.errstate cimport enter_isolated, enter_quiet, leave_quiet
from dispatch.kernels.functions cimport PythonKernel
from dispatch.layout cimport Layout, Region, same_layout, same_shape
from dispatch.data.links cimport linked
from dispatch.data.loans cimport lent
from dispatch.operators cimport Operator
from dispatch.rules.pointwise cimport result_layout
from dispatch.kernels.results cimport as_promised, check_unused, checked_result, split_results
from dispatch.state cimport AUTOGRAD, FUNCTIONALIZE, FUSION, Keys, is_excluded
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
from dispatch.tensor cimport base_of, current, make_view, needs_gradient, own, snapshot, wrap
from dispatch.tools.timing cimport enter, leave, timing
from dispatch.kernels.writes cimport check_writable, joined, returned, write_back, written_tensors

import numpy

from dispatch.data.aliasing import check_apart, home_of
from dispatch.schemas.keeping import tensors_in
from dispatch.kernels.undo import Undo, never_failing

cdef object generic = numpy.generic, ndarray = numpy.ndarray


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


cdef object to_array(object arg, bint as_copy):
    cdef Value value
    if isinstance(arg, Tensor):
        value = ready(current(<Tensor>arg).value)
        if as_copy:
            value = copied(value, value.layout.compact())
        return (<Tensor>arg).place.export(value, False)
    if type(arg) is tuple:
        return tuple([to_array(x, as_copy) if isinstance(x, Tensor) else x for x in <tuple>arg])
    return arg


cdef Value memory_of(Tensor target):
    """The memory of a tensor whose base has its logical layout."""
    return window(base_of(target).value, target.layout, target.offset)


cdef object to_writable(object arg):
    if type(arg) is tuple:
        return tuple([to_writable(item) for item in <tuple>arg])
    return None if arg is None else (<Tensor>arg).place.export(memory_of(<Tensor>arg), True)


cdef object in_memory(object arg, dict stand_ins):
    """A written argument. A view that strides cannot express has no memory, so it gets a copy."""
    if type(arg) is tuple:
        return tuple([in_memory(item, stand_ins) for item in <tuple>arg])
    if arg is None or base_of(<Tensor>arg).link is None:
        return arg
    cdef Tensor target = <Tensor>arg, view = base_of(target)
    if id(view) not in stand_ins:
        stand_ins[id(view)] = view, snapshot(view)
    return make_view(stand_ins[id(view)][1], target.layout, target.offset)


cdef object frozen(object arg, set homes):
    """A handle that keeps the value meanwhile: a view's is dropped when its base is written, and
    shared memory changes if it is among the `homes` of the targets."""
    if type(arg) is tuple:
        return tuple([frozen(item, homes) if isinstance(item, Tensor) else item for item in arg])
    if not isinstance(arg, Tensor):
        return arg
    if homes and home_of(arg) in homes:
        return snapshot(<Tensor>arg)
    return wrap(ready(current(<Tensor>arg).value))


cdef Tensor to_tensor(object array, Device device, bint owned):
    if type(array) is not ndarray:
        if isinstance(array, Tensor):
            return snapshot(<Tensor>array)
        if array is None or type(array) is tuple or hasattr(array, "mask"):
            raise TypeError(f"its kernel returned {array!r:.60} where the schema has one Tensor")
    cdef Value value = device.adopt(array, owned)
    return wrap(value, value.layout, isinstance(array, generic) or is_number(array))


def copy_of(object array, Device device):
    return to_tensor(array, device, False)


cdef set unseen_among(PyObject* results):
    """The ids of the items that only a tuple holds, if only the caller holds that."""
    if type(<object>results) is not tuple or references(results) > 1:
        return set()
    cdef PyObject** items = PySequence_Fast_ITEMS(<object>results)
    return {<size_t>items[k] for k in range(len(<tuple>results)) if references(items[k]) == 1}


def taken_or_copied(object array, tuple context):
    return to_tensor(array, context[0], id(array) in context[1])


def as_it_is(object array, object context):
    return array


cdef int check_no_gradient(Operator op, tuple args) except -1:
    cdef int position
    for position in range(len(args)):
        if op.binder.kinds[position] == ANY:
            for tensor in tensors_in(args[position]):
                if needs_gradient(<Tensor>tensor):
                    raise TypeError(
                        f"{op.binder.arguments[position].name!r} is Any in the schema, so the "
                        "gradient of a tensor in it would be lost; pass .detach()"
                    )
    return 0


cdef Tensor checked_override(Operator op, tuple args, Tensor result):
    """The result of a kernel that stands in for one which the rules imply."""
    cdef Layout layout
    if op.pointwise is not None:
        layout = result_layout(args, result.layout.code)
        if not same_shape(layout, result.layout):
            raise ValueError(
                f"its kernel returned shape {result.shape}, where an elementwise result has "
                f"shape {layout.shape}"
            )
    return as_promised(op, args, result)


cdef class ArrayKernel(PythonKernel):
    """`kernel(*args)` on the device's own arrays. If `portable`, `function(namespace)` makes the
    kernel for each device's array module. A `trusted` one writes only what its schema says."""

    cdef dict made
    cdef bint trusted

    def __init__(self, function, bint portable=False, bint trusted=False):
        super().__init__(
            function,
            "kernel= is called as kernel(xp, {}), where xp is NumPy or CuPy" if portable
            else "a back end's kernel is called as kernel({}), on arrays",
        )
        self.stock = portable
        self.trusted = trusted
        self.made = {} if portable else None

    cdef bint reads_copies(self, Operator op, Device device) noexcept:
        """Only NumPy has read-only arrays, so elsewhere a stray write would reach saved values."""
        return device is not cpu and not (self.trusted or self.stock and op.trusted)

    cpdef object run(self, Operator op, Device device, tuple arrays):
        function = self.function if self.made is None else self.made.get(device)
        if function is None:
            function = self.made[device] = self.function(device.namespace)
        if not timing:
            return self.run_quietly(function, op, device, arrays)
        note = "disabled" if is_excluded(FUSION | FUNCTIONALIZE) else "" if op.trusted else "users"
        enter("unfused", op.name.removeprefix("ops::"), note)
        try:
            return self.run_quietly(function, op, device, arrays)
        finally:
            leave()

    cdef object run_quietly(self, function, Operator op, Device device, tuple arrays):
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
        if op.takes_any and not op.trusted and not is_excluded(AUTOGRAD):
            check_no_gradient(op, args)
        if op.is_mutable:
            return self.mutate(op, device, args)
        if op.is_view:
            return self.view(op, device, args)
        cdef bint as_copy = self.reads_copies(op, device)
        result = self.run(op, device, tuple([to_array(arg, as_copy) for arg in args]))
        if op.returns_one and result is not None:
            tensor = to_tensor(result, device, references(<PyObject*>result) == 1)
            if device is not cpu and not tensor.layout.ndim and not isinstance(result, Tensor):
                # Only NumPy has scalars; other back ends give 0-d arrays in their place.
                tensor.scalar = tensor.readonly = op.pointwise is None or op.pointwise.gives_scalars
            return tensor if self.stock else checked_override(op, args, tensor)
        if not op.schema.returns:
            check_unused(result, ())
        context = device, unseen_among(<PyObject*>result)
        return joined([
            checked_result(declared, each, taken_or_copied, context)
            for declared, each in zip(op.schema.returns, split_results(op, result))
        ])

    cdef object mutate(self, Operator op, Device device, tuple args):
        targets = written_tensors(op, args)
        for target in targets:
            check_writable(<Tensor>target)
        if len(targets) > 1:
            check_apart(targets, True)
        cdef bint is_sure = op in never_failing, locks = self.stock or is_sure
        if locks:
            scheduler.lock()
        try:
            if self.stock and op.trusted:
                return self.write(op, device, args, targets, None)
            with Undo([] if is_sure else targets):
                return self.write(op, device, args, targets, {home_of(each) for each in targets})
        finally:
            if locks:
                scheduler.unlock()

    cdef object write(self, Operator op, Device device, tuple args, list targets, set homes):
        """Run the kernel in place. `homes` is None if it is trusted."""
        cdef int position
        cdef dict stand_ins = {}
        cdef bint as_copy = self.reads_copies(op, device)
        held = [
            in_memory(args[position], stand_ins) if op.written >> position & 1
            else frozen(args[position], homes)
            for position in range(len(args))
        ]
        targets = written_tensors(op, tuple(held)) if stand_ins else targets
        for target in targets:
            own(base_of(<Tensor>target))
        arrays = tuple([
            to_writable(held[position]) if op.written >> position & 1
            else to_array(held[position], as_copy)
            for position in range(len(args))
        ])
        # A handler or a thread that writes meanwhile must do so in this memory, and not in a copy.
        loans = [
            lent(base_of(<Tensor>target).value.buffer, None, False) for target in targets
        ] if homes is not None and device is cpu else []
        try:
            result = self.run(op, device, arrays)
        finally:
            del loans
        others = None
        if homes is not None or not op.returns_one or not op.schema.returns[0].alias:
            others = other_results(op, device, arrays, result)
        arrays = result = None
        if homes is not None:
            # A kernel that has kept its array must not reach the tensor by it.
            for target in targets:
                own(base_of(<Tensor>target))
        for view, value in stand_ins.values():
            write_back(view, value)
        return returned(op, args, others)

    cdef object view(self, Operator op, Device device, tuple args):
        """Run the kernel on memory in the logical layout, and read off where its results lie."""
        cdef Tensor source = <Tensor>args[0], base = base_of(source)
        rest = [to_array(arg, self.reads_copies(op, device)) for arg in args[1:]]
        if not same_layout(ready(current(base).value).layout, base.layout):
            base.value = copied(base.value, base.layout)
        cdef Value memory = memory_of(source)
        views = split_results(op, self.run(op, device, (device.export(memory, False), *rest)))
        for number, declared in enumerate(op.schema.returns):
            place = (number,) if len(views) > 1 else ()
            found = checked_result(declared, views[number], as_it_is, None)
            if found is None and declared.is_optional:
                continue
            views[number] = [
                None if item is None and declared.has_optional_items
                else located(self, op, args, item, memory, (*place, position))
                for position, item in enumerate(found)
            ] if declared.is_list else located(self, op, args, found, memory, place)
        return joined(views)


cdef list other_results(Operator op, Device device, tuple arrays, object result):
    """The new results of a mutating kernel. Each marked one must be its argument, or None."""
    if not op.schema.returns:
        check_unused(result, arrays)
    if result is None and all([declared.alias for declared in op.schema.returns]):
        return None
    others = []
    for declared, each in zip(op.schema.returns, split_results(op, result)):
        if not declared.alias:
            others.append(checked_result(declared, each, copy_of, device))
            continue
        written = tuple([
            array for argument, array in zip(op.binder.arguments, arrays)
            if argument.alias == declared.alias
        ])
        for item in each if isinstance(each, (tuple, list)) else (each,):
            check_unused(item, written)
    return others or None


cdef Tensor located(
    ArrayKernel kernel, Operator op, tuple args, object array, Value memory, tuple place
):
    cdef Tensor source = <Tensor>args[0]
    if not hasattr(array, "strides") or isinstance(array, Tensor) or hasattr(array, "mask"):
        raise TypeError(f"its kernel returned a {type(array).__name__} where the schema has a view")
    cdef Layout layout = Layout(array.shape, array.dtype.newbyteorder("="), array.strides)
    interface = getattr(array, "__cuda_array_interface__", None) or array.__array_interface__
    cdef Py_ssize_t offset = interface["data"][0] - memory.address
    if layout.size == 0 or (
        0 <= source.offset + offset < base_of(source).nbytes and array.dtype.isnative
    ):
        Region(base_of(source).layout, layout, source.offset + offset if layout.size else 0)
        return make_view(source, layout, offset)
    return linked(kernel, op, args, layout, place)
