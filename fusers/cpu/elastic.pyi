from collections.abc import Callable

from fusers.common.handle import Runnable
from fusers.cpu.tile import CpuLaunch

class Elastic(Runnable):
    def __init__(
        self, build: Callable[[Callable[[int, int], int]], CpuLaunch], primes: list[int]
    ) -> None: ...
