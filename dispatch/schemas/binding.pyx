"""Fits a call's arguments to a schema, and finds their keys.

Kernels get every argument, in order. Lists arrive as tuples, and arrays as tensors.
"""

cimport cython
cimport numpy as cnp

from dispatch.data.dtypes cimport DTYPE_COUNT, code_of, dtypes, is_number
from dispatch.layout cimport Layout, Region
from dispatch.data.sharing cimport is_holdable, share_array
from dispatch.state cimport BACKENDS, CPU, CUDA
from dispatch.storage cimport Device, cpu, get_device
from dispatch.tensor cimport Tensor, from_array, keys_of

import numbers
from operator import index

import numpy
from numpy.lib.array_utils import normalize_axis_tuple

from dispatch.data.dtypes import Unholdable
from dispatch.schemas.schema import REQUIRED

cnp.import_array()

cdef dict KINDS = {
    "Tensor": TENSOR, "Scalar": SCALAR, "int": INT, "float": FLOAT, "complex": COMPLEX,
    "bool": BOOL, "str": STR, "dtype": DTYPE, "Device": DEVICE, "Index": INDEX, "Layout": LAYOUT,
    "Region": REGION, "Any": ANY,
}
cdef object generic = numpy.generic


cdef Keys keys_in(object arg) noexcept:
    cdef Keys keys = 0
    if isinstance(arg, Tensor):
        return keys_of(<Tensor>arg)
    if type(arg) is tuple:
        for item in <tuple>arg:
            if isinstance(item, Tensor):
                keys |= keys_of(<Tensor>item)
    return keys


@cython.boundscheck(False)
@cython.wraparound(False)
cdef inline bint fits(ArgumentKind kind, object item) noexcept:
    """Whether a kernel can have this item as it is."""
    cdef int code
    if kind == TENSOR:
        return isinstance(item, Tensor)
    if kind == OPERAND:
        return isinstance(item, Tensor) or is_number(item)
    if kind == INT:
        return type(item) is int
    if kind == AXIS:
        return type(item) is int and item >= 0
    if kind == BOOL:
        return type(item) is bool
    if kind == FLOAT:
        return type(item) is float
    if kind == SCALAR:
        return is_number(item)
    if kind == STR:
        return type(item) is str
    if kind == DTYPE:
        for code in range(DTYPE_COUNT - 1, -1, -1):
            if item is dtypes[code]:
                return True
        return False
    if kind == LAYOUT:
        return type(item) is Layout
    if kind == REGION:
        return type(item) is Region
    return kind == ANY


cdef bint all_fit(ArgumentKind kind, object items) noexcept:
    if type(items) is not tuple:
        return False
    for item in <tuple>items:
        if not fits(kind, item):
            return False
    return True


@cython.final
cdef class Binder:
    """With `takes_numbers`, Python numbers stay as they are in place of tensors to read. With
    `reduces`, the second argument lists axes of the first, and kernels get them counted from 0."""

    def __init__(self, schema, bint takes_numbers, bint reduces):
        self.schema = schema
        self.arguments = schema.arguments
        self.count = len(self.arguments)
        if self.count > 64:
            raise ValueError(f"an operator has at most 64 arguments, got {self.count}")
        self.keeps_operands = schema.is_view
        for position, argument in enumerate(self.arguments):
            self.kinds[position] = KINDS[argument.type]
            self.lists[position] = argument.is_list
            self.sized[position] = argument.length is not None
            self.positional += not argument.keyword_only
            if takes_numbers and argument.type == "Tensor" and not argument.is_written:
                self.kinds[position] = OPERAND
        if reduces:
            self.kinds[1] = AXIS

    cdef tuple arrange(self, tuple args, dict kwargs):
        """All the arguments in order, from a Python call."""
        if len(args) > self.positional:
            raise TypeError(f"takes {self.positional} positional arguments, got {len(args)}")
        if len(args) == self.count and not kwargs:
            return args
        kwargs = dict(kwargs) if kwargs else {}
        rest = []
        for argument in self.arguments[len(args):]:
            rest.append(kwargs.pop(argument.name, argument.default))
            if rest[len(rest) - 1] is REQUIRED:
                raise TypeError(f"missing the argument {argument.name!r} of {self.schema}")
        for name in kwargs:
            known = any([argument.name == name for argument in self.arguments])
            raise TypeError(f"got {'two values for' if known else 'an unknown argument'} {name!r}")
        return args + tuple(rest)

    @cython.boundscheck(False)
    @cython.wraparound(False)
    cdef tuple bind(self, tuple args, Keys* keys):
        cdef int position
        cdef Keys found = 0
        cdef bint plain = True
        if len(args) != self.count:
            raise TypeError(f"takes {self.count} arguments, got {len(args)}")
        for position in range(self.count):
            arg = args[position]
            if self.lists[position]:
                plain = not self.sized[position] and all_fit(self.kinds[position], arg)
            else:
                plain = fits(self.kinds[position], arg)
            if not found and self.kinds[position] == TENSOR and self.kinds[0] == OPERAND:
                # Only numbers came before `out`, and they do not defer to it.
                plain = False
            if not plain:
                break
            if self.kinds[position] <= OPERAND:
                found |= keys_of(<Tensor>arg) if isinstance(arg, Tensor) else keys_in(arg)
        if not plain or not found:
            args = self.convert(args)
            found = 0
            for position in range(self.count):
                if self.kinds[position] == DEVICE and args[position] is not None:
                    found |= get_device(args[position]).key
                elif self.kinds[position] != ANY:
                    found |= keys_in(args[position])
        if found & BACKENDS & ((found & BACKENDS) - 1) or (
            found & CUDA and len(set(devices_in(args))) > 1
        ):
            moved = with_scalars_moved(self.arguments, args)
            if moved is not None:
                return self.bind(moved, keys)
            names = " and ".join(sorted({device.name for device in devices_in(args)}))
            raise ValueError(f"operands are on different devices ({names}); use .to_device()")
        keys[0] = found or CPU
        return args

    cdef tuple convert(self, tuple args):
        cdef int position
        device = (devices_in(args) or [cpu])[0]
        converted = [
            self.convert_argument(position, args[position], device)
            for position in range(self.count)
        ]
        if self.kinds[1] == AXIS:
            converted[1] = normalize_axis_tuple(converted[1], converted[0].ndim)
        if self.kinds[0] == TENSOR:
            return tuple(converted)
        # With no tensor to defer to, Python numbers have their default dtypes.
        for position in range(self.count):
            if self.kinds[position] == OPERAND and isinstance(converted[position], Tensor):
                return tuple(converted)
        for position in range(self.count):
            if self.kinds[position] == OPERAND:
                converted[position] = from_array(converted[position], device, False)
        return tuple(converted)

    cdef object convert_argument(self, int position, object arg, object device):
        if not self.lists[position] and fits(self.kinds[position], arg):
            return arg
        if arg is None and self.arguments[position].is_optional:
            return None
        if not self.lists[position]:
            return self.convert_item(position, arg, device)
        argument = self.arguments[position]
        if type(arg) is not tuple:
            if argument.length is not None and not hasattr(arg, "__len__"):
                arg = (arg,) * argument.length
            elif isinstance(arg, str) or not hasattr(arg, "__iter__"):
                raise mismatch(argument, arg)
        items = [
            item if fits(self.kinds[position], item) or item is None and argument.has_optional_items
            else self.convert_item(position, item, device)
            for item in arg
        ]
        if argument.length is not None and len(items) != argument.length:
            raise ValueError(f"{argument.name!r} takes {argument.length} items, got {len(items)}")
        return tuple(items)

    cdef object convert_item(self, int position, object item, object device):
        cdef ArgumentKind kind = self.kinds[position]
        if kind <= OPERAND and item is not None:
            if kind == TENSOR and self.arguments[position].is_written:
                if not isinstance(item, cnp.ndarray):
                    raise mismatch(self.arguments[position], item)
                return share_array(item)
            if not isinstance(item, cnp.ndarray):
                return from_array(item, device, False)
            # An array is read or copied before the call returns; a view would go on reading it.
            if self.keeps_operands or is_broadcast(<cnp.ndarray>item):
                return share_array(item)
            return from_array(item, cpu, True)
        if kind == INDEX:
            return tuple([
                from_array(entry, device, True) if isinstance(entry, cnp.ndarray) else entry
                for entry in (item if isinstance(item, tuple) else (item,))
            ])
        if kind == DTYPE and item is not None:
            return dtypes[code_of(item)]
        if kind == DEVICE:
            return get_device(item).name
        if isinstance(item, generic) or isinstance(item, Tensor) and item.ndim == 0:
            if isinstance(item, Tensor) and keys_of(<Tensor>item) & ~BACKENDS:
                raise TypeError(
                    f"{self.arguments[position].name!r} is a number in the schema, so the "
                    "gradient of this tensor would be lost; pass .item()"
                )
            item = item.item()
        if kind in (INT, AXIS) and isinstance(item, numbers.Integral):
            return index(item)
        if kind == FLOAT and isinstance(item, numbers.Real):
            return float(item)
        if kind == COMPLEX and isinstance(item, numbers.Complex):
            return complex(item)
        if kind == BOOL and isinstance(item, numbers.Integral):
            return bool(item)
        if fits(kind, item):
            return item
        raise mismatch(self.arguments[position], item)


cdef object scalars_on(Device device, object arg):
    if type(arg) is tuple:
        return tuple([scalars_on(device, item) for item in <tuple>arg])
    is_scalar = isinstance(arg, Tensor) and (<Tensor>arg).place is cpu and not arg.ndim
    return arg.to_device(device.name) if is_scalar else arg


cdef tuple with_scalars_moved(tuple declared, tuple args):
    """The arguments, with each 0-d tensor of the host's that is only read on the device of the
    others. None if that would leave several devices."""
    found = {device for device in devices_in(args) if device is not cpu}
    if len(found) != 1:
        return None
    device = found.pop()
    moved = tuple([
        arg if argument.alias else scalars_on(device, arg) for argument, arg in zip(declared, args)
    ])
    return None if cpu in devices_in(moved) else moved


cdef list devices_in(tuple args):
    found = []
    for arg in args:
        if isinstance(arg, Tensor):
            found.append((<Tensor>arg).place)
        elif isinstance(arg, (tuple, list)):
            found += [<Device>(<Tensor>item).place for item in arg if isinstance(item, Tensor)]
    return found


cdef object mismatch(object argument, object given):
    kind = Unholdable if given is None and argument.type == "Tensor" else TypeError
    return kind(f"the argument '{argument}' cannot be a {type(given).__name__}")


cdef bint is_broadcast(cnp.ndarray array) except -1:
    """A copy would give its repeated axes strides, and those would decide the result's order."""
    cdef int axis
    for axis in range(array.ndim):
        if array.strides[axis] == 0 and array.shape[axis] > 1:
            return is_holdable(array)
    return False
