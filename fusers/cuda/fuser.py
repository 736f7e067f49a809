"""A GPU's fusion handle."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from dispatch.rules.typed import Body
from fusers.common.handle import Fuser, Runnable
from fusers.common.planning.plan import Launch
from fusers.cuda import scalars
from fusers.cuda.geometry import BLOCK, VECTOR_BYTES, Geometry
from fusers.cuda.gpu import Gpu
from fusers.cuda.packing import low_bits


class _Variants:
    """A launch's kernels for each alignment of its operands, which only their addresses tell."""

    def __init__(self, gpu: Gpu, launch: Launch) -> None:
        self._gpu, self._launch = gpu, launch
        self._masks = bytes((VECTOR_BYTES - 1) * (x not in launch.by_value) for x in launch.slots)
        self._known: dict[bytes, Callable[[list[int]], Any]] = {}

    def arrange(self, addresses: list[int]) -> Any:
        alignment = low_bits(addresses, self._masks)
        arrange = self._known.get(alignment)
        if arrange is None:
            slots = self._launch.slots
            misalignments = dict(zip(slots, alignment, strict=True))
            geometry = Geometry(self._launch, misalignments, self._gpu.processors)
            arrange = self._gpu.arranger(geometry.kernels, slots, geometry.scratch)
            self._known[alignment] = arrange
        return arrange(addresses)


class CudaLaunch(Runnable):
    def __init__(self, gpu: Gpu, launch: Launch) -> None:
        # Not methods: Python code could be interrupted after the kernels have been queued.
        self.launch = functools.partial(gpu.queue.submit, _Variants(gpu, launch).arrange)
        self.wait = gpu.queue.wait


class CudaFuser(Fuser):
    """Nothing is tiny on a GPU, where even one element costs a launch."""

    def __init__(self, gpu: Gpu) -> None:
        self.tiny = 0
        self._gpu = gpu

    def supports(self, body: Body) -> bool:
        return scalars.supports(body)

    def prepare(self, launch: Launch) -> Runnable:
        return CudaLaunch(self._gpu, launch)

    def describe(self, launch: Launch) -> list[str]:
        return [
            f"a kernel of {kernel.blocks} x {BLOCK} threads, if its operands are aligned:\n"
            + kernel.source
            for kernel in Geometry(launch, {}, self._gpu.processors).kernels
        ]
