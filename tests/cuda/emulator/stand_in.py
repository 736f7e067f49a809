"""The part of CuPy that keyfuse calls, on an emulated machine with two GPUs.

Every call is first checked against the installed CuPy. Array functions are NumPy's, apart from
those in quirks.py. A "cubin" is a kernel's source, which the machine compiles for the host.
"""

import ctypes
import math
import operator
import threading
from types import SimpleNamespace

import cupy
import numpy

from tests.cuda.emulator.machine import Machine
from tests.cuda.emulator.quirks import QUIRKS
from tests.cuda.emulator.signatures import check, like, real

__version__ = cupy.__version__
machine = Machine()


class _Current(threading.local):
    def __init__(self):
        self.device, self.streams = 0, {0: [], 1: []}


_current = _Current()


def _queue(handle=None):
    """The machine's name for a stream of the current GPU."""
    return _current.device, get_current_stream().ptr if handle is None else handle


class Event:
    @like("cuda.Event")
    def __init__(self, **flags):
        self._clock = {}

    @like("cuda.Event.record")
    def record(self, stream):
        self._clock = machine.record(_queue(stream.ptr))

    @property
    def done(self):
        return all(number > self._clock.get(stream, 0) for stream, number, _ in machine.pending)


class Stream:
    """Never waits for the default stream, as if made with `non_blocking=True`."""

    @like("cuda.Stream")
    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else id(self)

    def __enter__(self):
        _current.streams[_current.device].append(self)
        return self

    def __exit__(self, *_):
        _current.streams[_current.device].pop()

    @like("cuda.Stream.record")
    def record(self):
        event = Event()
        event.record(self)
        return event

    @like("cuda.Stream.wait_event")
    def wait_event(self, event):
        machine.wait(_queue(self.ptr), event._clock)

    @like("cuda.Stream.synchronize")
    def synchronize(self):
        machine.synchronize(_queue(self.ptr))


Stream.null = Stream(null=True)


@like("cuda.get_current_stream")
def get_current_stream(device_id=-1):
    return (_current.streams[_current.device if device_id < 0 else device_id] or [Stream.null])[-1]


class Device:
    compute_capability = "90"

    @like("cuda.Device")
    def __init__(self, device):
        # With one processor, grids are short enough for small arrays to need their stride.
        self.id, self.attributes = device, {"MultiProcessorCount": 1}


_holders = {}


class PooledMemory:
    def __init__(self, size):
        self.size, self.device_id, self._stream = size, _current.device, _queue()
        self.ptr = machine.allocate(size) if size else 0
        if size:
            _holders[self.ptr] = (size, self.device_id)

    def __del__(self):
        if self.size:
            del _holders[self.ptr]
            machine.free(self._stream, self.ptr, self.size)


def _holder_of(address):
    return next(
        gpu for start, (size, gpu) in list(_holders.items()) if 0 <= address - start <= size
    )


class UnownedMemory:
    @like("cuda.UnownedMemory")
    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self.size, self._owner, self.device_id = ptr, size, owner, device_id


class DLPackMemory:
    def __init__(self, array):
        self.ptr, self.device_id, self._owner = array.data.ptr, array.data.device_id, array


class MemoryPointer:
    @like("cuda.MemoryPointer")
    def __init__(self, mem, offset):
        assert mem.ptr or not offset
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


@like("cuda.alloc")
def alloc(size):
    if machine.in_use + size > machine.limit:
        raise real("cuda.memory.OutOfMemoryError")(size, machine.in_use, machine.limit)
    return MemoryPointer(PooledMemory(size), 0)


@like("get_default_memory_pool")
def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: setattr(machine, "pool_holds_all", False))


class Function:
    def __init__(self, module):
        self.module = module

    def __call__(self, grid, block, args, shared_mem):
        assert self.module._device == _current.device, "a module belongs to one GPU's context"
        (blocks,), (argument,) = grid, args
        assert block == (256,) and argument.size == 1
        machine.launch(_queue(), self.module._source, blocks, argument.tobytes(), shared_mem)


class Module:
    @like("cuda.Module")
    def __init__(self):
        self._device = _current.device

    @like("cuda.Module.load")
    def load(self, cubin):
        if machine.pool_holds_all:
            raise RuntimeError("CUDA_ERROR_OUT_OF_MEMORY: out of memory")
        self._source = cubin.decode()

    @like("cuda.Module.get_function")
    def get_function(self, name):
        assert f" {name}(" in self._source
        return Function(self)


@like("cuda.runtime.memcpyAsync")
def _memcpy(target, source, size, kind, stream):
    queue = _queue(stream)
    if kind == runtime.memcpyHostToDevice:
        machine.copy_in(queue, target, ctypes.string_at(source, size))
    elif kind == runtime.memcpyDeviceToDevice:
        machine.copy(queue, target, source, size)
    else:
        machine.catch_up(queue)
        ctypes.memmove(target, machine.host_view(source, (size,)).ctypes.data, size)


runtime = SimpleNamespace(
    getDeviceCount=like("cuda.runtime.getDeviceCount")(lambda: 2),
    getDevice=like("cuda.runtime.getDevice")(lambda: _current.device),
    setDevice=like("cuda.runtime.setDevice")(lambda device: setattr(_current, "device", device)),
    pointerGetAttributes=like("cuda.runtime.pointerGetAttributes")(
        lambda address: SimpleNamespace(device=_holder_of(address))
    ),
    memcpyAsync=_memcpy,
    **{
        name: real(f"cuda.runtime.{name}")
        for name in (
            "CUDARuntimeError", "memcpyHostToDevice", "memcpyDeviceToHost", "memcpyDeviceToDevice"
        )
    },
)  # fmt: skip
cuda = SimpleNamespace(
    runtime=runtime,
    memory=SimpleNamespace(PooledMemory=PooledMemory),
    **{
        each.__name__: each
        for each in (
            Device, Event, Function, MemoryPointer, Module, Stream, UnownedMemory, alloc,
            get_current_stream,
        )
    },
)  # fmt: skip


def _mapped(function, item):
    if isinstance(item, tuple | list):
        return (list if type(item) is list else tuple)(_mapped(function, each) for each in item)
    return function(item)


def _through_numpy(function, args, options):
    """Run a NumPy function as the next operation of the current stream."""
    given = []

    def to_host(item):
        if isinstance(item, numpy.ndarray) and item.ndim:
            raise TypeError("Unsupported type <class 'numpy.ndarray'>")
        if not isinstance(item, ndarray):
            return item
        assert item.data.device_id == _current.device, "an array must be on the current GPU"
        assert not item.size or not math.gcd(item.data.ptr, *item.strides) % item.dtype.itemsize
        given.append((item, machine.host_view(item.data.ptr, item.shape, item.dtype, item.strides)))
        return given[-1][1]

    def to_device(item):
        if not isinstance(item, numpy.ndarray | numpy.generic):
            return item
        for array, host in given:
            if isinstance(item, numpy.ndarray) and numpy.may_share_memory(item, host):
                offset = array.data.ptr - array.data.mem.ptr + item.ctypes.data - host.ctypes.data
                pointer = MemoryPointer(array.data.mem, offset)
                view = ndarray(item.shape, item.dtype, pointer, item.strides)
                view.base = array if array.base is None else array.base
                return view
        return _uploaded(item)

    args = _mapped(to_host, args)
    options = {name: _mapped(to_host, each) for name, each in options.items()}
    if given:
        machine.catch_up(_queue())
    return _mapped(to_device, function(*args, **options))


def _uploaded(host):
    dense = numpy.array(host, order="K")
    array = ndarray(dense.shape, dense.dtype, strides=dense.strides)
    machine.copy_in(_queue(), array.data.ptr, dense.ravel("K").tobytes())
    return array


class ndarray:
    base = None

    @like("ndarray")
    def __init__(self, shape, dtype, memptr=None, strides=None):
        self.shape, self.dtype = tuple(shape), numpy.dtype(dtype)
        self.ndim, self.size = len(shape), int(numpy.prod(shape))
        self.nbytes = self.size * self.dtype.itemsize
        self.data = alloc(self.nbytes) if memptr is None else memptr
        self.strides = numpy.empty(shape, dtype).strides if strides is None else tuple(strides)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return self.shape[0]

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        if not callable(real(f"ndarray.{name}")):
            return _through_numpy(operator.attrgetter(name), (self,), {})
        return lambda *args, **options: _call(f"ndarray.{name}", (self, *args), options)

    @property
    def __cuda_array_interface__(self):
        stream = get_current_stream().ptr or 1
        described = {"shape": self.shape, "strides": self.strides, "typestr": self.dtype.str}
        address = self.data.ptr if self.size else 0
        return described | {"data": (address, False), "version": 3, "stream": stream}

    def view(self, *args, **options):
        if args or options:
            return _call("ndarray.view", (self, *args), options)
        view = ndarray(self.shape, self.dtype, self.data, self.strides)
        view.base = self if self.base is None else self.base
        return view

    @like("ndarray.get")
    def get(self):
        return asnumpy(self)

    @like("ndarray.__dlpack__")
    def __dlpack__(self, *, stream=None, **options):
        """The "capsule" is the array itself."""
        assert self.data.device_id == _current.device
        if stream != -1:
            machine.wait(_queue(0 if stream in (None, 1) else stream), machine.record(_queue()))
        return self

    def __dlpack_device__(self):
        return 2, self.data.device_id


def _delegate(name):
    real(f"ndarray.{name}")
    setattr(ndarray, name, lambda *args: _through_numpy(getattr(numpy.ndarray, name), args, {}))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or"):
    for _prefix in ("", "r", "i"):
        _delegate(f"__{_prefix}{_name}__")
for _name in (
    "getitem", "setitem", "matmul", "neg", "abs", "invert", "bool", "int", "float", "index", "eq",
    "ne", "lt", "le", "gt", "ge",
):  # fmt: skip
    if hasattr(cupy.ndarray, f"__{_name}__"):
        _delegate(f"__{_name}__")


def _call(path, args, options):
    check(path, args, options)
    if path.startswith("fft.") and args[0].base is None and args[0].flags.c_contiguous:
        # CuPy copies any other input. cuFFT needs even a real one aligned as a complex number.
        alignment = {"f4": 8, "c8": 8, "f8": 16, "c16": 16}.get(args[0].dtype.str[1:], 1)
        assert not args[0].data.ptr % alignment, "CUFFT_INVALID_VALUE"
    with numpy.errstate(all="ignore"):
        result = _through_numpy(QUIRKS.get(path) or operator.attrgetter(path)(numpy), args, options)
    if path != "cumsum":
        return result
    # As many of CuPy's results are, this one is a view of a new array.
    return result.view()


@like("fuse")
def fuse(function):
    assert cupy.cuda.compiler.is_valid_kernel_name(function.__name__)
    return function


@like("from_dlpack")
def from_dlpack(producer):
    stream = get_current_stream().ptr or 1
    array = producer.__dlpack__(stream=stream, max_version=(1, 0), copy=None)
    return ndarray(array.shape, array.dtype, MemoryPointer(DLPackMemory(array), 0), array.strides)


@like("asarray")
def asarray(data, dtype=None):
    if isinstance(data, ndarray):
        return data if dtype is None else data.astype(dtype)
    interface = getattr(data, "__cuda_array_interface__", None)
    if interface is None:
        return _uploaded(numpy.asarray(data, dtype))
    address, stream = interface["data"][0], interface.get("stream")
    if stream:
        machine.synchronize(_queue(0 if stream == 1 else stream))
    holder = _holder_of(address) if address else _current.device
    pointer = MemoryPointer(UnownedMemory(address, 0, data, holder), 0)
    return ndarray(interface["shape"], interface["typestr"], pointer, interface["strides"])


@like("array")
def array(data):
    return data.copy() if isinstance(data, ndarray) else _uploaded(data)


@like("asnumpy")
def asnumpy(array):
    machine.catch_up(_queue())
    return machine.host_view(array.data.ptr, array.shape, array.dtype, array.strides).copy()


class _Name:
    """A function, ufunc or submodule that the installed CuPy has."""

    def __init__(self, path):
        self._path = path

    def __getattr__(self, name):
        return __getattr__(f"{self._path}.{name}")

    def __call__(self, *args, **options):
        return _call(self._path, args, options)


def __getattr__(path):
    if path.rpartition(".")[2].startswith("_"):
        raise AttributeError(path)
    found = real(path)
    return found if isinstance(found, type | int | float) else _Name(path)
