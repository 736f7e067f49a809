"""The emulator catches the faults that it is there to catch, when they are planted in a kernel."""

import pytest

from dispatch.layout import Layout
from fusers.common.planning.descriptors import Descriptor, Kind, Reducing, Use
from fusers.common.planning.planner import make_plan
from fusers.cuda import compiler
from fusers.cuda.geometry import Geometry
from tests.cuda.emulator.machine import KernelFault, Machine

SIZE = 4099


@pytest.fixture
def own_machine(machine):
    """A fault ends the server, so the session's machine cannot be used."""
    fresh = Machine()
    yield fresh
    fresh.close()


def sum_of_ones(machine, allocated=SIZE, shift=0, reversed=False):
    nodes = [
        Descriptor(Kind.INPUT, Layout((SIZE,), "f4")),
        Descriptor(Kind.REDUCE, Layout((), "f4"), Use.TARGET, (0,), Reducing("add", (0,), (0,))),
    ]
    (kernel,) = Geometry(make_plan(nodes)[0], {}, 1).kernels
    source, total = machine.allocate(4 * allocated + shift) + shift, machine.allocate(4)
    machine.host_view(source, (allocated,), "f4")[:] = 1
    machine.reversed = reversed
    record = kernel.args.packer({0: 0, 1: 1})([source, total])
    machine.launch(0, kernel.source, kernel.blocks, record.tobytes())
    machine.catch_up(0)
    return machine.host_view(total, (), "f4")


def plant(monkeypatch, folder, right, wrong):
    for header in compiler.HEADERS.glob("*.cuh"):
        text = header.read_text()
        assert header.name != "loops.cuh" or right in text
        (folder / header.name).write_text(text.replace(right, wrong, 1))
    monkeypatch.setattr(compiler, "HEADERS", folder)


def test_the_kernel_is_right_until_a_buffer_is_one_element_short(own_machine):
    assert sum_of_ones(own_machine) == sum_of_ones(own_machine, reversed=True) == SIZE
    with pytest.raises(KernelFault, match="AddressSanitizer: use-after-poison"):
        sum_of_ones(own_machine, allocated=SIZE - 1)


def test_an_overrun_in_the_tail_is_caught(own_machine, monkeypatch, tmp_path):
    plant(monkeypatch, tmp_path, "for (; i < end; i++)", "for (; i <= end; i++)")
    with pytest.raises(KernelFault, match="AddressSanitizer"):
        sum_of_ones(own_machine)


def test_a_misaligned_vector_load_is_caught(own_machine):
    with pytest.raises(KernelFault, match="misaligned address"):
        sum_of_ones(own_machine, shift=4)


def test_a_missing_barrier_gives_a_wrong_sum(own_machine, monkeypatch, tmp_path):
    plant(monkeypatch, tmp_path, "= value;\n        __syncthreads();", "= value;")
    assert sum_of_ones(own_machine) != SIZE


def test_a_barrier_that_some_threads_skip_is_caught(own_machine, monkeypatch, tmp_path):
    plant(monkeypatch, tmp_path, "__syncthreads();", "if (threadIdx.x < 64) __syncthreads();")
    with pytest.raises(KernelFault, match="missed a barrier"):
        sum_of_ones(own_machine)


def test_a_stream_that_nothing_waits_for_does_not_run(machine):
    address = machine.allocate(1)
    machine.copy_in("writer", address, b"\1")
    machine.catch_up("reader")
    assert machine.host_view(address, ()) != 1
    machine.wait("reader", machine.record("writer"))
    machine.catch_up("reader")
    assert machine.host_view(address, ()) == 1
