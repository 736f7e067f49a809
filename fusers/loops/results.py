"""The Python objects for what compiled code handed over."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy

from dispatch import Layout, Tensor
from dispatch.data.scalars import own_scalar
from dispatch.data.sharing import share_array
from dispatch.storage import get_device
from dispatch.tensor import from_array, make_view
from fusers.loops import memory, runtime
from fusers.loops.back.program import Const, Operand
from fusers.loops.front.exits import Handover
from fusers.loops.front.values import UNSEEN, Array, Either, Live, Number, Pack, Value
from fusers.loops.terms import OURS, PYTHON
from fusers.loops.walks import Walk

_WHOLE = struct.Struct("q").unpack_from
_FORMS: dict[str, Any] = {"tuple": tuple, "list": list, "character": lambda items: chr(*items)}


def is_alike(x: Any, layout: Layout) -> bool:
    pairs = zip(x.shape, x.strides, layout.strides, strict=True)
    return x.shape == layout.shape and all(size == 1 or own == other for size, own, other in pairs)


class Results:
    """`values` are what the inputs' steps gave, and `arrays` the steps of the first buffers."""

    def __init__(
        self,
        handover: Handover,
        slots: bytearray,
        run: runtime.Run,
        values: Sequence[Any],
        arrays: Sequence[int],
    ) -> None:
        self.handover, self.slots, self.run = handover, slots, run
        self.values, self.arrays = values, arrays
        self._made: dict[Any, Any] = {
            each: runtime.taken_from(slots, handover.slots[each]) for each in handover.objects
        }
        self._uses: dict[int, set[Any]] | None = None

    def whole(self, operand: Operand) -> int:
        if isinstance(operand, Const):
            return int(operand.value)
        return int(_WHOLE(self.slots, self.handover.slots[operand] * runtime.SLOT)[0])

    def scalar(self, operand: Operand) -> Any:
        if isinstance(operand, Const):
            return numpy.dtype(operand.type).type(operand.value)
        start = self.handover.slots[operand] * runtime.SLOT
        return numpy.frombuffer(self.slots, operand.type, 1, start)[0]

    def chosen(self, value: Value) -> Value:
        return value.options[self.whole(value.tag)] if isinstance(value, Either) else value

    def leaves(self, value: Value, path: tuple[Any, ...]) -> list[tuple[tuple[Any, ...], Value]]:
        """The numbers and arrays in a value, each with the indices that lead to it."""
        if isinstance(value := self.chosen(value), Pack):
            return [x for k, item in enumerate(value.items) for x in self.leaves(item, (*path, k))]
        return [(path, value)] if isinstance(value, Number | Array) else []

    def where(self, array: Array) -> tuple[int, Layout, int]:
        """Its buffer, and its layout and offset there."""
        dtype = numpy.dtype(array.type)
        strides = [self.whole(each) * dtype.itemsize for each in array.strides]
        layout = Layout([*map(self.whole, array.shape)], dtype, strides)
        offset = self.whole(array.offset) * dtype.itemsize if layout.size else 0
        return self.whole(array.buffer), layout, offset

    def uses(self, buffer: int) -> set[Any]:
        """The different arrays that are handed over on one buffer."""
        if self._uses is None:
            self._uses = {}
            for value in self.handover.values:
                for _, leaf in self.leaves(value, ()):
                    if isinstance(leaf, Array):
                        number, *place = self.where(leaf)
                        self._uses.setdefault(number, set()).add((leaf.flavour, *place))
        return self._uses[buffer]

    def contents(self, buffer: int, layout: Layout, offset: int, shadow: bool = False) -> Any:
        return memory.view_of(self.run.contents(buffer, layout.dtype, shadow), layout, offset)

    def _base(self, buffer: int, layout: Layout) -> Any:
        """A copy of a buffer that several arrays are views of."""
        if buffer not in self._made:
            whole = self.run.contents(buffer, layout.dtype)
            are_ours = all(flavour == OURS for flavour, *_ in self.uses(buffer))
            self._made[buffer] = _copy(whole, OURS if are_ours else "")
        return self._made[buffer]

    def _array(self, flavour: str, buffer: int, layout: Layout, offset: int) -> Any:
        if buffer < len(self.arrays):
            base = self.values[self.arrays[buffer]]
            if (
                not offset
                and is_alike(base, layout)
                and isinstance(base, Tensor) == (flavour == OURS)
            ):
                return base
        elif layout.dense and len(self.uses(buffer)) == 1:
            return _copy(self.contents(buffer, layout, offset), flavour)
        else:
            base = self._base(buffer, layout)
        if isinstance(base, Tensor):
            return make_view(base, layout, offset)
        view = memory.view_of(base, layout, offset)
        return share_array(view) if flavour == OURS else view

    def stand_in(self, key: Any, made: Any) -> None:
        """Have this object be the number with this operand, or the array with this `key_of`."""
        self._made[key] = made

    def key_of(self, value: Number | Array) -> Any:
        return value if isinstance(value, Number) else (value.flavour, *self.where(value))

    def made(self, value: Value) -> Any:
        value = self.chosen(value)
        if isinstance(value, Number):
            if value.flavour == PYTHON:
                is_whole = value.type == "i8"
                return self.whole(value.operand) if is_whole else self.scalar(value.operand).item()
            if value in self._made:
                return self._made[value]
            scalar = self.scalar(value.operand)
            return own_scalar(scalar) if value.flavour == OURS else scalar
        if isinstance(value, Array):
            if (key := self.key_of(value)) not in self._made:
                self._made[key] = self._array(*key)
            return self._made[key]
        if isinstance(value, Live):
            return self._made[value.operand]
        if step := getattr(value, "step", None):
            return self.values[step]
        if not isinstance(value, Pack):
            return getattr(value, "value", None)
        items = [self.made(each) for each in value.items]
        if value.form in ("range", "slice"):
            return (range if value.form == "range" else slice)(*items)
        return _FORMS[value.form](items) if value.form in _FORMS else Walk(value.form, (*items,))

    def variables(self, names: dict[str, Value]) -> dict[Any, Any]:
        return {name: self.made(x) for name, x in names.items() if self.chosen(x) is not UNSEEN}


def _copy(array: Any, flavour: str) -> Any:
    return from_array(array, get_device("cpu"), False) if flavour == OURS else array.copy("K")
