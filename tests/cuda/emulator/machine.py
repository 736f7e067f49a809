"""The emulated GPU's memory and streams.

Work runs as late as the rules of streams allow: only when the host reads something that is ordered
after it. So a missing wait gives a wrong value, and many kernels are compiled in one batch.
Device addresses belong to the server process, and mean nothing in this one.
"""

import mmap
import os
import subprocess
import tempfile
from pathlib import Path

import numpy

from fusers.common import files
from fusers.cuda import compiler

HERE = Path(__file__).parent
CXX = os.environ.get("CXX", "g++")
CAPACITY = 1 << 36
RED_ZONE = 1024
# Larger allocations are left sparse, for tests of far offsets.
LARGEST_FILLED = 1 << 26
CHECKS = "address,alignment,bounds,bool,shift,signed-integer-overflow,integer-divide-by-zero"
FLAGS = [
    "-std=c++17", "-O0", "-fPIC", "-shared", "-nostdlib", "-pipe", "-ffp-contract=off",
    "-fno-exceptions", "-fno-asynchronous-unwind-tables", "-fvisibility-inlines-hidden",
    "-Wno-unknown-pragmas", f"-fsanitize={CHECKS},float-cast-overflow",
    "-fno-sanitize-recover=all", "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-use-after-return=0", "-fno-sanitize-address-use-after-scope",
]  # fmt: skip


class KernelFault(Exception):
    """A sanitizer or the scheduler stopped a kernel. The message is its report."""


def run_compiler(*arguments, source=None):
    done = subprocess.run([CXX, *arguments], input=source, capture_output=True, text=True)
    assert not done.returncode, done.stderr[:4000]


def translation_unit(named):
    """The sources as they are, each in a namespace. The headers are read once, not once each."""
    lines = ['#include "shim.h"', '#include "real.cuh"', '#include "complex.cuh"']
    for index in ("i4", "i8"):
        typedef = f"typedef {index} Index;"
        lines += [f"namespace by_{index} {{", typedef, "#undef KEYFUSE_LOOPS_CUH"]
        lines.append('#include "loops.cuh"')
        lines += [
            f"namespace {name} {{\n#define fused {name}_kernel\n"
            f"thread_local Word<16> (*dynamic_shared)[];\n{source}\n"
            f'extern "C" void {name}(const char* bytes, void* shared) {{\n'
            "dynamic_shared = (Word<16> (*)[])shared; call_with(fused, bytes); }\n#undef fused\n}"
            for source, name in named.items()
            if typedef in source
        ]
        lines.append("}")
    return "\n".join(lines)


def latest(*clocks):
    return {key: max(each.get(key, 0) for each in clocks) for clock in clocks for key in clock}


class Machine:
    """A clock counts, for each stream, the operations that something is known to come after."""

    def __init__(self):
        self.folder = tempfile.TemporaryDirectory(prefix="keyfuse-emulator-")
        program = Path(self.folder.name, "server")
        run_compiler("-O1", "-c", HERE / "server.cpp", "-o", f"{program}.o")
        libraries = ["-Wl,--no-as-needed", "-lm", "-ldl"]
        sanitizers = ["-fsanitize=address,undefined", "-rdynamic"]
        run_compiler(*sanitizers, f"{program}.o", "-o", program, *libraries)
        # Not os.memfd_create, which conda's builds of Python lack.
        with files.open_anonymous() as file:
            self.file = os.dup(file.number)
        os.ftruncate(self.file, CAPACITY)
        self.memory = mmap.mmap(self.file, CAPACITY)
        self.server = subprocess.Popen(
            [program, str(self.file), str(CAPACITY)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[self.file],
            env={"ASAN_OPTIONS": "detect_leaks=0:symbolize=0"},
            text=True,
        )
        self.base = self.exchange([])
        self.commands = []
        self.top = self.base + RED_ZONE
        self.limit, self.in_use = CAPACITY, 0
        # Whether the free blocks of CuPy's pool have left the driver no memory.
        self.pool_holds_all = False
        self.names, self.uncompiled = {}, {}
        self.pending, self.clocks, self.host_clock = [], {}, {}
        self.launches = []
        # None alternates between the two orders of threads and blocks.
        self.reversed = None

    def close(self):
        self.server.communicate()
        os.close(self.file)
        self.folder.cleanup()

    def settle(self):
        commands, self.commands = self.commands, []
        if commands:
            self.exchange(commands)

    def exchange(self, commands):
        """Have the server carry out some commands. It answers with the address of its memory."""
        try:
            self.server.stdin.write("\n".join([*commands, "answer\n"]))
            self.server.stdin.flush()
            answer = self.server.stdout.readline()
        except BrokenPipeError:
            answer = ""
        if not answer:
            raise KernelFault(self.server.stderr.read()[:3000] or "an earlier kernel failed")
        return int(answer)

    def host_view(self, address, shape, dtype="u1", strides=None):
        if 0 in shape:
            return numpy.empty(shape, dtype)
        return numpy.ndarray(shape, dtype, self.memory, address - self.base, strides)

    def allocate(self, nbytes):
        """Addresses are never used again, and new memory holds no value that a test expects."""
        address = self.top
        self.top += -(-nbytes // 512) * 512 + RED_ZONE
        self.in_use += nbytes
        self.commands.append(f"poison {address - RED_ZONE} {RED_ZONE}")
        self.commands.append(f"poison {address + nbytes} {self.top - address - nbytes}")
        if nbytes <= LARGEST_FILLED:
            self.host_view(address, (nbytes,))[:] = 0x7B
        return address

    def free(self, stream, address, nbytes):
        """CuPy's pool would hand the memory to the next work on the stream that allocated it."""

        def release():
            self.commands.append(f"poison {address} {min(nbytes, LARGEST_FILLED)}")

        self.in_use -= nbytes
        self.enqueue(stream, release)

    def enqueue(self, stream, action):
        clock = self.clocks[stream] = latest(self.clocks.get(stream, {}), self.host_clock)
        clock[stream] = clock.get(stream, 0) + 1
        self.pending.append((stream, clock[stream], action))

    def record(self, stream):
        return latest(self.clocks.get(stream, {}), self.host_clock)

    def wait(self, stream, clock):
        self.clocks[stream] = latest(self.clocks.get(stream, {}), clock)

    def synchronize(self, stream):
        self.host_clock = self.record(stream)

    def catch_up(self, stream):
        """Run what the stream's next operation would come after, and nothing else."""
        clock, pending, self.pending = self.record(stream), self.pending, []
        self.compile()
        later = [each for each in pending if each[1] > clock.get(each[0], 0)]
        for queue, number, action in pending:
            if number <= clock.get(queue, 0):
                action()
        self.pending[:0] = later
        self.settle()

    def copy_in(self, stream, address, contents):
        def write():
            self.settle()
            self.host_view(address, (len(contents),))[:] = numpy.frombuffer(contents, "u1")

        self.enqueue(stream, write)

    def copy(self, stream, target, source, nbytes):
        def write():
            self.settle()
            self.host_view(target, (nbytes,))[:] = self.host_view(source, (nbytes,))

        assert abs(target - source) >= nbytes, "cudaMemcpy is undefined for overlapping memory"
        self.enqueue(stream, write)

    def launch(self, stream, source, blocks, argument, shared_bytes=0):
        assert 0 < blocks < 1 << 31 and len(argument) <= 4096 and shared_bytes <= 44 << 10
        if source not in self.names:
            self.names[source] = self.uncompiled[source] = f"kernel{len(self.names)}"
        flip = len(self.launches) % 2 if self.reversed is None else self.reversed
        command = f"launch {self.names[source]} {blocks} {shared_bytes} {flip:d} {argument.hex()}"
        self.launches.append((stream, source))
        self.enqueue(stream, lambda: self.commands.append(command))

    def compile(self):
        named, self.uncompiled = self.uncompiled, {}
        if named:
            path = Path(self.folder.name, f"{len(self.names)}.so")
            includes = ["-I", HERE, "-I", compiler.HEADERS]
            source = translation_unit(named)
            run_compiler(*FLAGS, *includes, "-xc++", "-", "-o", path, "-lgcc", source=source)
            self.commands.append(f"open {path}")
