"""The CUDA device: where its values live, and how they pass to and from arrays."""

from __future__ import annotations

import math
import re
import sys
from typing import Any

import numpy

from dispatch.data.sharing import share
from dispatch.keys import DispatchKey
from dispatch.layout import Layout
from dispatch.memory import Buffer, foreign_buffer
from dispatch.storage import Device, Value, allocate, borrow, copied, get_device, stored
from fusers.cuda import eager
from fusers.cuda.eager import HOST
from fusers.cuda.gpu import Gpu, load_cupy
from fusers.cuda.namespace import Namespace

_ALLOCATION_ALIGNMENT = 256


def _extent(layout: Layout) -> tuple[int, int]:
    """The bytes that a layout spans, measured from its first element."""
    if not layout.size:
        return 0, 0
    reaches = [(size - 1) * step for size, step in zip(layout.shape, layout.strides, strict=True)]
    return sum(min(k, 0) for k in reaches), sum(max(k, 0) for k in reaches) + layout.itemsize


def _is_aligned(address: int, layout: Layout, alignment: int) -> bool:
    return not (layout.size and math.gcd(address, *layout.strides) % alignment)


def _overlap(first: Value, second: Value) -> bool:
    (low, high), (start, stop) = _extent(first.layout), _extent(second.layout)
    distance = second.address - first.address
    return low < distance + stop and distance + start < high


class CudaDevice(Device):
    def __init__(self, gpu: Gpu) -> None:
        super().__init__(f"cuda:{gpu.index}" if gpu.index else "cuda", DispatchKey.CUDA.bit)
        self.gpu, self.index, self.cupy = gpu, gpu.index, gpu.cupy
        self._namespace = Namespace(self)

    @property
    def namespace(self) -> Namespace:
        return self._namespace

    def __enter__(self) -> Device:
        self.gpu.__enter__()
        return self

    def __exit__(self, *raised: Any) -> None:
        self.gpu.__exit__(*raised)

    def allocate(self, nbytes: int) -> Buffer:
        allocation = self.gpu.allocate(nbytes)
        return foreign_buffer(allocation, allocation.pointer.ptr, nbytes, False)

    def copy(self, target: Value, source: Value) -> None:
        if source.device is not self:
            source = self.adopt(source.device.to_host(source), False)
        if _overlap(target, source):
            source = copied(source, source.layout.compact())
        if target.layout.dense and target.layout == source.layout:
            self.gpu.move(target.address, source.address, target.layout.nbytes, "DeviceToDevice")
        else:
            eager.assign(target, source)

    def export(self, value: Value, writable: bool) -> Any:
        """CuPy has no read-only arrays, so `writable` cannot be enforced."""
        # CuPy's kernels load a complex128 whole, where ours need only its halves aligned.
        if not _is_aligned(value.address, value.layout, value.layout.itemsize):
            if not writable:
                value = copied(value, value.layout.compact())
            elif value.is_shared:
                raise BufferError(
                    f"cannot share GPU memory whose elements are not aligned ({value.layout}); "
                    "call .copy() first"
                )
        buffer, layout, cuda = value.buffer, value.layout, self.cupy.cuda
        assert buffer is not None
        with self:
            memory = cuda.UnownedMemory(buffer.address, buffer.nbytes, buffer, self.index)
            pointer = cuda.MemoryPointer(memory, value.address - buffer.address)
            array = self.cupy.ndarray(layout.shape, layout.dtype, pointer, layout.strides)
            # CuPy takes an array with no base to start an allocation, and hands it to cuFFT as
            # it is. It copies a view.
            return array.view() if value.address % _ALLOCATION_ALIGNMENT else array

    def release(self, value: Value) -> Any:
        """A new value that nobody else has, as an array that `adopt` can take without a copy."""
        assert value.buffer is not None
        layout, pointer = value.layout, value.buffer.owner.pointer
        return self.cupy.ndarray(layout.shape, layout.dtype, pointer, layout.strides)

    def view(self, array: Any, shared: bool = False) -> Value:
        """A value on the memory of a CuPy array."""
        layout, address = Layout(array.shape, array.dtype, array.strides), array.data.ptr
        if array.size and array.data.device_id != self.index:
            raise ValueError(f"expected an array on {self.name}, got cuda:{array.data.device_id}")
        if not _is_aligned(address, layout, min(layout.itemsize, 8)):
            raise ValueError(f"cannot use a CUDA array whose elements are not aligned ({layout})")
        low, high = _extent(layout)
        owner = self.gpu.queue.keep(array) if shared else array
        return stored(self, layout, foreign_buffer(owner, address + low, high - low, shared), -low)

    def adopt(self, array: Any, owned: bool) -> Value:
        if not isinstance(array, self.cupy.ndarray):
            return self._upload(numpy.asarray(array))
        value = self.view(array)
        if owned and value.layout.dense and self._holds_memory_alone(array):
            owner = self.gpu.queue.keep(array.data)
            buffer = foreign_buffer(owner, value.address, value.layout.nbytes, False)
            return stored(self, value.layout, buffer)
        return copied(value, value.layout.compact())

    def _holds_memory_alone(self, array: Any) -> bool:
        """Many of CuPy's results are views of a new array, which has the same pointer."""
        is_view = array.base is not None
        # Of each count, one reference is the holder's and one is the call's.
        if is_view and not (
            array.base.data is array.data
            and array.base.nbytes == array.nbytes
            and sys.getrefcount(array.base) <= 2
        ):
            return False
        return (
            isinstance(array.data.mem, self.cupy.cuda.memory.PooledMemory)
            and sys.getrefcount(array.data) <= 2 + is_view
            and sys.getrefcount(array.data.mem) <= 2
        )

    def _upload(self, array: numpy.ndarray[Any, Any]) -> Value:
        source = borrow(array)
        if source is None or not source.layout.dense:
            source = HOST.adopt(array, False)
        layout = source.layout.compact()
        value = allocate(self, layout)
        if layout.size == 1:
            # As a kernel's argument, a number arrives with no wait for the stream.
            return eager.assign(value, source)
        self.gpu.move(value.address, source.address, layout.nbytes, "HostToDevice")
        return value

    def download(self, value: Value) -> Value:
        layout = value.layout.compact()
        dense = value if value.layout.dense else copied(value, layout)
        result = allocate(HOST, layout)
        self.gpu.move(result.address, dense.address, layout.nbytes, "DeviceToHost")
        return result

    def to_host(self, value: Value) -> numpy.ndarray[Any, Any]:
        return HOST.to_host(self.download(value))

    def share_array(self, array: Any, writable: bool = True) -> Any:
        """A tensor that stays on the memory of a CuPy array."""
        return share(self.view(array, shared=True), writable)

    def share_dlpack(self, producer: Any) -> Any:
        """CuPy names the current stream to the producer, which puts it behind its own work."""
        with self:
            return self.share_array(self.cupy.from_dlpack(producer))


def open_device(name: str) -> Device:
    """The first GPU is "cuda" or "cuda:0", whichever is current; the others are "cuda:1" and on."""
    if not re.fullmatch(r"cuda(:(0|[1-9][0-9]{0,8}))?", name):
        raise ValueError(f"unknown device {name!r}; a GPU is named 'cuda' or like 'cuda:1'")
    if name == "cuda:0":
        return get_device("cuda")
    index = int(name.partition(":")[2] or 0)
    cupy, count = load_cupy()
    if not count:
        raise RuntimeError(
            "device 'cuda' needs an NVIDIA GPU, and the driver shows none; check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES"
        )
    if index >= count:
        raise ValueError(f"unknown device {name!r}; the last GPU is 'cuda:{count - 1}'")
    # Two threads may open it at once, and must get the same one.
    return _opened.setdefault(index, CudaDevice(Gpu(cupy, index)))


_opened: dict[int, CudaDevice] = {}
