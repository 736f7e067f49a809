"""Fused work that checks itself against NumPy, for scenarios to run while something goes wrong."""

import numpy

import fusers
import ops
from fusers.cpu.compiling import compiler


def polynomial(x, degree=2):
    """Each degree is a different loop."""
    result = x
    for _ in range(degree):
        result = result * x + 0.5
    return result


def compute(degree=2, size=5000):
    data = numpy.linspace(-1, 1, size)
    result = numpy.asarray(polynomial(ops.array(data), degree))
    assert numpy.array_equal(result, polynomial(data, degree))


def make_hot(degree=2, patience=0):
    """Run one loop, on several threads, until a compile is asked for in the background."""
    compiler.PATIENCE_SECONDS = patience
    for _ in range(8):
        compute(degree, 1 << 19)


def print_tier(degree=2):
    """Prints the number of compiles, and the tier that the loop then runs on."""
    compute(degree)
    before = fusers.stats().compiled_launches
    compute(degree)
    print(fusers.stats().compiles, f"tier {1 + (fusers.stats().compiled_launches > before)}")


def memory(field):
    """A figure such as "VmRSS" for this process, in bytes."""
    with open("/proc/self/status") as lines:
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))
