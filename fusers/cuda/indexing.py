"""Indexing with arrays and masks on a GPU, by NumPy's rules.

CuPy wraps an index that is out of range, leaves repeated indices undefined, and has `ufunc.at` for
few dtypes. Here the index arrays become one array of addresses, which is checked before any use.
Writes to one address are found by a stable sort and made by one thread, in NumPy's order.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy

from dispatch.layout import Layout
from dispatch.rules.typed import Body, DType, Instruction, Typed
from dispatch.storage import Value, allocate, copied
from fusers.cuda import eager, scalars
from fusers.cuda.codegen import block
from fusers.cuda.device import CudaDevice
from fusers.cuda.handwritten import for_each_item
from fusers.cuda.scalars import type_name

Index = tuple[Any, ...]

_I8 = numpy.dtype("i8")
# Moves the addresses `a` by the positions `b` on an axis of size `c` and stride `d`. An address is
# -1 from the first position that is out of range.
_ADVANCE = "where((a < 0) | (b + c < 0) | (b >= c), -1, a + where(b < 0, b + c, b) * d)"


def _out_of_bounds(position: int, axis: int, size: int) -> IndexError:
    return IndexError(f"index {position} is out of bounds for axis {axis} with size {size}")


def _is_array(entry: Any) -> bool:
    return hasattr(entry, "dtype")


def _axes_taken(entry: Any) -> int:
    if _is_array(entry) and entry.dtype == bool:
        return int(entry.ndim)
    return entry is not None and entry is not Ellipsis


class Selection:
    """The elements that an index picks. Each is at one of `starts`, plus an offset along the axes
    that the index keeps. In the result, the axes of `starts` come after `position` kept ones."""

    def __init__(self, device: CudaDevice, x: Value, index: Index) -> None:
        self.device, self._x, self._layout, self._address = device, x, x.layout, x.address
        self.kept: list[tuple[int, int]] = []  # sizes and strides
        self.may_repeat = False
        self._arrays: list[tuple[Value, int, int, int]] = []  # positions, axis, size, stride
        taken, ndim = sum(map(_axes_taken, index)), x.layout.ndim
        if taken > ndim:
            raise IndexError(
                f"too many indices for array: array is {ndim}-dimensional, but {taken} were indexed"
            )
        ellipses = sum(entry is Ellipsis for entry in index)
        if ellipses > 1:
            raise IndexError("an index can only have a single ellipsis ('...')")
        axis, advanced = 0, {}
        for place, entry in enumerate(index if ellipses else (*index, ...)):
            if entry is None:
                self.kept.append((1, 0))
            elif entry is Ellipsis:
                for _ in range(ndim - taken):
                    self._slice(slice(None), axis)
                    axis += 1
            elif isinstance(entry, slice):
                self._slice(entry, axis)
            else:
                advanced[place] = len(self.kept)
                self._pick(entry, axis)
            axis += _axes_taken(entry)
        together = bool(advanced) and max(advanced) - min(advanced) < len(advanced)
        self.position = min(advanced.values()) if together else 0
        self.starts = self._addresses()
        sizes = tuple(size for size, _ in self.kept)
        self.shape = self._arranged(self.starts.layout.shape, sizes)

    def _arranged(self, picked: tuple[int, ...], kept: tuple[int, ...]) -> tuple[int, ...]:
        return kept[: self.position] + picked + kept[self.position :]

    def _slice(self, entry: slice, axis: int) -> None:
        chosen, stride = range(self._layout.shape[axis])[entry], self._layout.strides[axis]
        self._address += chosen.start * stride if chosen else 0
        self.kept.append((len(chosen), chosen.step * stride if len(chosen) > 1 else 0))

    def _pick(self, entry: Any, axis: int) -> None:
        shape, strides, device = self._layout.shape, self._layout.strides, self.device
        if not _is_array(entry):
            if not -shape[axis] <= entry < shape[axis]:
                raise _out_of_bounds(entry, axis, shape[axis])
            self._address += entry % shape[axis] * strides[axis]
        elif entry.dtype.kind in "iu":
            self.may_repeat = True
            positions = device.view(device.namespace.asarray(entry, _I8))
            self._arrays.append((positions, axis, shape[axis], strides[axis]))
        elif entry.dtype != bool:
            raise IndexError("arrays used as indices must be of integer (or boolean) type")
        elif not entry.ndim:
            (positions,) = device.cupy.nonzero(entry.reshape(1))
            self._arrays.append((device.view(positions), axis, 1, 0))
        else:
            for at, size in enumerate(entry.shape, axis):
                if size and size != shape[at]:
                    raise IndexError(
                        f"boolean index did not match indexed array along axis {at}; size of axis "
                        f"is {shape[at]} but size of corresponding boolean axis is {size}"
                    )
            for at, positions in enumerate(device.cupy.nonzero(entry), axis):
                self._arrays.append((device.view(positions), at, shape[at], strides[at]))

    def _addresses(self) -> Value:
        device, shapes = self.device, [each[0].layout.shape for each in self._arrays]
        try:
            shape = numpy.broadcast_shapes(*shapes)
        except ValueError:
            raise IndexError(
                f"shape mismatch: indexing arrays could not be broadcast together with {shapes}"
            ) from None
        starts = eager.on_host(self._address, _I8)
        for positions, _, size, stride in self._arrays:
            starts = eager.evaluate(device, _ADVANCE, starts, positions, size, stride)
        if starts.device is not device or not starts.layout.contiguous:
            starts = eager.assign(allocate(device, Layout(shape, _I8)), starts)
        if self.may_repeat and starts.layout.size:
            lowest = eager.reduce("minimum", starts, tuple(range(len(shape))), False, _I8)
            for positions, axis, size, _ in self._arrays if device.to_host(lowest) < 0 else ():
                values = device.to_host(positions)
                for position in values[(values < -size) | (values >= size)]:
                    raise _out_of_bounds(position, axis, size)
        return starts

    def offsets(self) -> Value:
        """Of each element along the kept axes, in C order."""
        device, sizes = self.device, [size for size, _ in self.kept]
        total = eager.HOST.adopt(numpy.zeros([1] * len(sizes), _I8), False)
        for axis, (size, stride) in enumerate(self.kept):
            if size > 1:
                line = device.view(device.cupy.arange(size, dtype=_I8))
                line = eager.window(line, Layout([size] + [1] * (len(sizes) - axis - 1), _I8))
                total = eager.evaluate(device, "a + b * c", total, line, stride)
        if total.device is device and total.layout.contiguous:
            return total
        return eager.assign(allocate(device, Layout(sizes, _I8)), total)

    def read(self) -> Value:
        """As in NumPy, the picked axes are outermost in memory, wherever they are in the shape."""
        picked, dtype = self.starts.layout.shape, self._layout.dtype
        sizes = tuple(size for size, _ in self.kept)
        kept_order = sorted(range(len(sizes)), key=lambda axis: -abs(self.kept[axis][1]))
        order = [*range(len(picked)), *[len(picked) + axis for axis in kept_order]]
        layout = Layout(picked + sizes, dtype, order=order)
        result = allocate(self.device, layout)
        if layout.size:
            starts = eager.window(self.starts, Layout(picked + (1,) * len(sizes), _I8))
            steps = (Instruction("add", _I8, (0, 1)), Instruction("at address", dtype, (2,)))
            eager.apply(Body((_I8, _I8), steps, (3,)), [starts, self.offsets()], result)
        strides = self._arranged(layout.strides[: len(picked)], layout.strides[len(picked) :])
        return eager.window(result, Layout(self.shape, dtype, strides))

    def _by_start(self, values: Value, dtype: DType) -> Value:
        """A copy of `values`, broadcast, with one row for each of `starts`."""
        strides = values.layout.broadcast_strides(Layout(self.shape, bool))
        if values.layout.size == 1:
            return copied(values, Layout(values.layout.shape, dtype))
        first, last = self.position, self.position + self.starts.layout.ndim
        shape, strides = (
            each[first:last] + each[:first] + each[last:] for each in (self.shape, strides)
        )
        moved = eager.window(values, Layout(shape, values.layout.dtype, strides))
        return copied(moved, Layout(shape, dtype))

    def write(self, values: Value | None, combine: Typed | None) -> None:
        device, cupy, dtype = self.device, self.device.cupy, self._layout.dtype
        count, width = self.starts.layout.size, math.prod(size for size, _ in self.kept)
        if values is not None:
            values = self._by_start(values, dtype if combine is None else values.layout.dtype)
        if not count * width:
            return
        if self.may_repeat:
            flat = device.export(eager.window(self.starts, Layout((count,), _I8)), False)
            order = device.view(cupy.argsort(flat, kind="stable"))
        else:
            order = device.view(cupy.arange(count, dtype=_I8))
        arrays = [self.starts, order, self.offsets(), order if values is None else values]
        given = arrays[3].layout
        arrange = _writer(device, combine, dtype, given.dtype, count, width, given.size > 1)
        device.gpu.queue.submit(arrange, [each.address for each in arrays])


@functools.lru_cache(maxsize=256)
def _writer(
    device: CudaDevice,
    combine: Typed | None,
    dtype: DType,
    given: DType,
    count: int,
    width: int,
    varies: bool,
) -> Callable[[list[int]], Any]:
    """A kernel with a thread for each selected element. Of those at one address, one writes."""
    kind, value = type_name(dtype), "values[(order[n] * a.width + column) * a.varies]"
    each = [
        "Index n = i / a.width, column = i % a.width;",
        "const i8 start = starts[order[n]];",
        f"{kind}* target = ({kind}*)(start + offsets[column]);",
    ]
    if combine is None:
        each.append(f"if (n + 1 == a.count || starts[order[n + 1]] != start) *target = {value};")
    else:
        inputs = [("x", value)[source.payload] for source in combine.sources]
        steps, (result,) = scalars.statements(combine.body, inputs)
        each += [
            "if (n && starts[order[n - 1]] == start) continue;",
            f"{kind} x = *target;",
            *block(
                "for (; n < a.count && starts[order[n]] == start; n++)", [*steps, f"x = {result};"]
            ),
            "*target = x;",
        ]
    arrays = {"starts": _I8, "order": _I8, "offsets": _I8, "values": given}
    sizes = {"count": count, "width": width, "varies": varies}
    return for_each_item(device.gpu, count * width, arrays, sizes, each)


def take(device: CudaDevice, x: Any, index: Index) -> Any:
    return device.release(Selection(device, device.view(x), index).read())


def put(device: CudaDevice, x: Any, index: Index, values: Any, combine: str | None) -> None:
    """`x[index] = values`, or `numpy.<combine>.at(x, index, values)`."""
    operands = [device.view(each) for each in (x, values) if each is not None]
    found = None
    if combine is not None:
        ufunc = getattr(numpy, combine)
        if ufunc.nin != len(operands):
            raise ValueError(f"{combine}.at takes {ufunc.nin} operands, got {len(operands)}")
        text = f"astype({ufunc.__name__}({', '.join('ab'[: len(operands)])}), a)"
        found = eager.typed(text, eager.kinds_of(operands))
        if found is None or not found.deferrable:
            return _put_on_host(device, ufunc, operands, index)
    elif values is None:
        raise TypeError("an assignment needs values, got None")
    Selection(device, operands[0], index).write(None if values is None else operands[1], found)


def _put_on_host(device: CudaDevice, ufunc: Any, operands: list[Value], index: Index) -> None:
    """For the few ufuncs that have no kernel, or that some values make raise."""
    x, *values = [numpy.array(device.to_host(each)) for each in operands]
    index = tuple(device.to_host(device.view(each)) if _is_array(each) else each for each in index)
    shape = x[index].shape
    ufunc.at(x, index, *[numpy.broadcast_to(each, shape) for each in values])
    device.copy(operands[0], device.adopt(x, True))


def last_writes(device: CudaDevice, index: Index, shape: tuple[int, ...]) -> Any:
    """For each selected element, whether no later one is at the same place."""
    selection = Selection(device, allocate(device, Layout(shape, _I8)), index)
    marks = device.view(device.cupy.arange(math.prod(selection.shape), dtype=_I8))
    marks = eager.window(marks, Layout(selection.shape, _I8))
    selection.write(marks, None)
    return device.release(eager.evaluate(device, "a == b", selection.read(), marks))
