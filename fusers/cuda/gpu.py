"""One GPU as CuPy presents it: memory, copies, and loaded kernels."""

from __future__ import annotations

import functools
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from fusers.cuda import compiler
from fusers.cuda.codegen import ENTRY
from fusers.cuda.geometry import Kernel
from fusers.cuda.queue import Allocation, Queue

_NO_DRIVER = (34, 35)  # a stub library; a driver that is missing or older than the runtime
_NO_DEVICE = 100
# Only CuPy's pool raises MemoryError. The runtime, the driver and each library name a status.
_OUT_OF_MEMORY = re.compile(
    "cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|CU\\w+_ALLOC_FAILED"
)


def load_cupy() -> tuple[Any, int]:
    """CuPy and the number of GPUs, or an error that says what is missing."""
    try:
        import cupy
    except ImportError as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        cause = "is not installed" if missing else f"fails to load ({error})"
        raise RuntimeError(
            f"device 'cuda' needs CuPy, which {cause}; pip install 'keyfuse[cuda12]' or "
            "'keyfuse[cuda13]', for the CUDA version that nvidia-smi shows"
        ) from error
    try:
        return cupy, cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status == _NO_DEVICE:
            return cupy, 0
        cause = "is missing or too old" if error.status in _NO_DRIVER else "cannot be used"
        raise RuntimeError(
            f"device 'cuda' needs an NVIDIA driver, which {cause} ({error}); install one that "
            f"supports the CUDA version of CuPy {cupy.__version__}, and check it with nvidia-smi"
        ) from error


def _is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.match(str(error)))


class _Selections(threading.local):
    def __init__(self) -> None:
        self.previous: list[int] = []


class Gpu:
    """In a `with` block, this GPU is current and its current stream follows our earlier work."""

    def __init__(self, cupy: Any, index: int) -> None:
        self.cupy, self.index = cupy, index
        self.queue = Queue(cupy.cuda, index)
        self._selections = _Selections()
        device = cupy.cuda.Device(index)
        self.processors: int = device.attributes["MultiProcessorCount"]
        self.target = compiler.target_for(int(device.compute_capability))
        self.function = functools.cache(self._load)

    def __enter__(self) -> None:
        self._selections.previous.append(self.queue.enter())

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.queue.leave(self._selections.previous.pop())
        if error is not None and _is_out_of_memory(error):
            raise self._memory_error() from error

    def _memory_error(self) -> MemoryError:
        return MemoryError(f"cuda:{self.index} is out of memory")

    def allocate(self, nbytes: int) -> Allocation:
        try:
            return self.queue.allocate(nbytes)
        except RuntimeError as error:
            if _is_out_of_memory(error):
                raise self._memory_error() from error
            raise

    def holder_of(self, address: int) -> int:
        """The number of the GPU whose memory has this address. An empty array has none."""
        return self.cupy.cuda.runtime.pointerGetAttributes(address).device if address else 0

    def _load(self, source: str) -> Any:
        """Kernels are never unloaded, since a stream may still be about to run them."""
        code = compiler.cached_build(source, self.target)

        def load() -> Any:
            module = self.cupy.cuda.Module()
            module.load(code)
            return module.get_function(ENTRY)

        try:
            return load()
        except RuntimeError as error:
            if not _is_out_of_memory(error):
                raise
        # The driver cannot take the free blocks of CuPy's pool, which may be all the memory left.
        self.cupy.get_default_memory_pool().free_all_blocks()
        return load()

    def move(self, target: int, source: int, nbytes: int, direction: str) -> None:
        """Copy bytes. If either end is on the host, they have arrived when this returns."""
        if not nbytes:
            return
        cuda = self.cupy.cuda
        with self:
            stream, kind = cuda.get_current_stream(), getattr(cuda.runtime, f"memcpy{direction}")
            cuda.runtime.memcpyAsync(target, source, nbytes, kind, stream.ptr)
            if "Host" in direction:
                stream.synchronize()

    def arranger(
        self, kernels: Sequence[Kernel], slots: Sequence[int], scratch: dict[int, int]
    ) -> Callable[[list[int]], Any]:
        """For `Queue.submit`. All that can fail happens here, before any kernel has run."""
        places = {slot: place for place, slot in enumerate([*slots, *scratch])}
        with self:
            ready = [
                (self.function(source), (blocks,), args.packer(places), args.is_indirect, shared)
                for source, args, blocks, shared in kernels
            ]

        def arrange(addresses: list[int]) -> Any:
            memory, calls = [], []
            for nbytes in scratch.values():
                memory.append(self.allocate(nbytes))
                addresses = [*addresses, memory[-1].pointer.ptr]
            for function, grid, pack, is_indirect, shared_bytes in ready:
                argument: Any = pack(addresses)
                if is_indirect:
                    memory.append(self.allocate(argument.nbytes))
                    address = memory[-1].pointer.ptr
                    self.move(address, argument.ctypes.data, argument.nbytes, "HostToDevice")
                    argument = numpy.uint64(address)
                calls.append((function, grid, argument, shared_bytes))
            return calls, memory

        return arrange
