"""The array functions that stock kernels get on a GPU: CuPy's, but with NumPy's results.

Elementwise functions, casts and reductions run on our own kernels. Any other name is CuPy's.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy

from dispatch.data.dtypes import code_of
from dispatch.rules.expression import NUMBERS, PRIMITIVES
from dispatch.rules.reduction import REDUCERS
from dispatch.storage import copied
from fusers.cuda import eager

if TYPE_CHECKING:
    from fusers.cuda.device import CudaDevice

_REDUCING_UFUNCS = {function: ufunc for ufunc, function in REDUCERS.items()}


class _Elementwise:
    def __init__(self, device: CudaDevice, name: str) -> None:
        self._device, self._name = device, name

    def __getattr__(self, method: str) -> Any:
        return getattr(getattr(self._device.cupy, self._name), method)

    def _operand(self, arg: Any) -> Any:
        if type(arg) in NUMBERS:
            return arg
        if isinstance(arg, self._device.cupy.ndarray):
            return self._device.view(arg)
        return (self._device if numpy.ndim(arg) else eager.HOST).adopt(arg, False)

    def _on_host(self, args: Sequence[Any]) -> Any:
        """For a user's ufunc, and for numbers out of range, whose meaning only NumPy knows."""
        device = self._device
        arrays = [
            device.to_host(device.view(arg)) if isinstance(arg, device.cupy.ndarray) else arg
            for arg in args
        ]
        result = PRIMITIVES.get(self._name, numpy.where)(*arrays)
        return device.release(device.adopt(result, True))

    def __call__(self, *args: Any, **options: Any) -> Any:
        device = self._device
        if options or len(args) != getattr(PRIMITIVES.get(self._name), "nin", 3):
            return getattr(device.cupy, self._name)(*args, **options)
        operands = [self._operand(arg) for arg in args]
        text = f"{self._name}({', '.join('abcdef'[: len(args)])})"
        found = eager.typed(text, eager.kinds_of(operands)) if len(args) <= 6 else None
        if found is None or all(type(arg) in NUMBERS for arg in args):
            return self._on_host(args)
        try:
            inputs = eager.inputs_of(found, operands)
        except (OverflowError, TypeError):
            return self._on_host(args)
        result = eager.compute(device, found, inputs, operands)
        if not found.deferrable and result.layout.size and self._may_raise(operands):
            return self._on_host(args)
        return device.release(result)

    def _may_raise(self, operands: Sequence[Any]) -> bool:
        """The only values that make a ufunc raise are the negative exponents of integers."""
        if self._name != "power" or type(operands[1]) in NUMBERS:
            return self._name != "power" or operands[1] < 0
        negative = eager.evaluate(self._device, "a < 0", operands[1])
        axes = tuple(range(negative.layout.ndim))
        return bool(self._device.to_host(eager.reduce("logical_or", negative, axes, False, bool)))


class Namespace:
    __name__ = "cupy"

    def __init__(self, device: CudaDevice) -> None:
        self.device = device

    def __getattr__(self, name: str) -> Any:
        if name in PRIMITIVES or name == "where":
            return _Elementwise(self.device, name)
        if name in _REDUCING_UFUNCS:
            return lambda *args, **options: self._reduce(name, *args, **options)
        return getattr(self.device.cupy, name)

    def _reduce(
        self, name: str, x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False
    ) -> Any:
        axes = numpy.lib.array_utils.normalize_axis_tuple(
            range(x.ndim) if axis is None else axis, x.ndim
        )
        dtype = getattr(numpy, name)(numpy.ones(1, x.dtype)).dtype if dtype is None else dtype
        result = eager.reduce(_REDUCING_UFUNCS[name], self.device.view(x), axes, keepdims, dtype)
        return self.device.release(result)

    def asarray(self, data: Any, dtype: Any = None) -> Any:
        device = self.device
        if not isinstance(data, device.cupy.ndarray):
            return device.release(device.adopt(numpy.asarray(data, dtype), False))
        if dtype is None or data.dtype == dtype:
            return data
        value = device.view(data)
        return device.release(copied(value, value.layout.compact(code_of(dtype))))
