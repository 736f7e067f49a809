"""The CPU fuser. One driver walks cache-sized tiles on threads, without the GIL.

On the first tier it calls one prebuilt inner loop for each instruction. On the second, generated
Cython replaces each run of arithmetic with one loop. Math functions and reductions are the same
routines on both, which is why both give the same bits.
"""

from fusers.common.handle import Fuser
from fusers.cpu.fuser import CpuFuser


def make_fuser(device: str) -> Fuser:
    return CpuFuser()
