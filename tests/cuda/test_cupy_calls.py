"""What keyfuse asks of CuPy, against the CuPy that is installed.

The stand-in checks each call's arguments as it is made. These tests check the checker, and what
has no signature to check.
"""

import subprocess
import sys
from pathlib import Path

import cupy as installed
import cupyx
import numpy
import pytest

from tests.cuda.emulator import signatures

needs_no_driver = pytest.mark.skipif(installed.cuda.is_available(), reason="a GPU is present")


@pytest.mark.parametrize(
    ("path", "args", "options"),
    [
        ("cuda.alloc", (1, 2), {}),
        ("cuda.runtime.memcpyAsync", (0, 0, 0, 0), {}),
        ("cuda.UnownedMemory", (0, 0), {}),
        ("cuda.Event", (), {"timing": False}),
        ("cuda.Module.load", (None,), {}),
        ("ndarray", ((1,),), {"buffer": None}),
        ("argsort", (None,), {"stability": True}),
    ],
)
def test_a_call_that_cupy_would_refuse_is_noticed(path, args, options):
    with pytest.raises(AssertionError, match=path):
        signatures.check(path, args, options)


def test_the_stand_in_has_no_attribute_that_cupy_lacks(machine, cupy):
    array, stream = cupy.asarray(numpy.ones(2)), cupy.cuda.Stream()
    instances = {
        "ndarray": array,
        "cuda.MemoryPointer": array.data,
        "cuda.UnownedMemory": cupy.cuda.UnownedMemory(0, 0, None, 0),
        "cuda.Device": cupy.cuda.Device(0),
        "cuda.Event": stream.record(),
        "cuda.Module": cupy.cuda.Module(),
        "cuda.runtime": cupy.cuda.runtime,
        "cuda.memory": cupy.cuda.memory,
        "cuda": cupy.cuda,
    }
    for path, instance in instances.items():
        names = {name for name in dir(instance) if not name.startswith("_")}
        assert names <= set(dir(signatures.real(path))), path
    assert installed.cuda.Stream.null.ptr == 0
    assert hasattr(installed.cuda.runtime.PointerAttributes, "device")
    assert hasattr(installed.cuda.runtime, "cudaDevAttrMultiProcessorCount")


@needs_no_driver
@pytest.mark.parametrize("argument", [numpy.frombuffer(bytes(72), "V72"), numpy.uint64(1 << 40)])
def test_cupy_converts_our_launch_and_stops_only_at_the_driver(argument):
    function = installed.cuda.Function.__new__(installed.cuda.Function)
    with pytest.raises(RuntimeError, match=r"(?i)driver|libcuda"):
        function((3,), (256,), (argument,), 0, installed.cuda.Stream.null)
    with pytest.raises(TypeError):
        function((3,), (256,), (numpy.zeros(2),), 0, installed.cuda.Stream.null)


def test_cupy_can_put_an_array_on_our_memory_and_holds_its_owner():
    owner = object()
    references = sys.getrefcount(owner)
    pointer = installed.cuda.MemoryPointer(installed.cuda.UnownedMemory(4096, 96, owner, 0), 88)
    array = installed.ndarray((3, 4), numpy.dtype("f8"), pointer, (-8, -24))
    del pointer
    assert (array.data.ptr, array.strides, array.base) == (4184, (-8, -24), None)
    # `adopt` relies on these counts.
    counts = sys.getrefcount(array.data), sys.getrefcount(array.data.mem), sys.getrefcount(owner)
    assert counts == (2, 2, references + 1)
    assert array.view().base is array and array.view().strides == array.strides
    view = array.T
    del array
    counts = sys.getrefcount(view.base), sys.getrefcount(view.data), sys.getrefcount(view.data.mem)
    assert view.data is view.base.data and counts == (2, 3, 2)


def test_cupy_refuses_what_the_stand_in_refuses():
    def empty(*shape):
        memory = installed.cuda.UnownedMemory(4096, 4096, None, 0)
        return installed.ndarray(shape, "f8", installed.cuda.MemoryPointer(memory, 0))

    with pytest.raises(NotImplementedError):
        installed.interp(empty(2, 2).T, empty(2), empty(2))
    assert cupyx.geterr()["linalg"] == "ignore"
    assert not installed.cuda.compiler.is_valid_kernel_name("<lambda>")


@needs_no_driver
def test_without_a_driver_the_error_says_so_and_the_cpu_still_works():
    program = """
import sys, ops
assert "cupy" not in sys.modules
try:
    ops.zeros(3, device="cuda")
except RuntimeError as error:
    print(error)
print(ops.ones(2) + 1)
"""
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=root)
    assert "needs an NVIDIA driver, which is missing" in done.stdout, done.stderr
    assert done.stdout.endswith("[2. 2.]\n")
