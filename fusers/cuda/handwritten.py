"""Kernels that no plan describes: some lines of CUDA C++, run once for each of many items."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dispatch.rules.typed import DType
from fusers.cuda.arguments import Arguments
from fusers.cuda.codegen import block, kernel_source
from fusers.cuda.geometry import Kernel, grid
from fusers.cuda.gpu import Gpu
from fusers.cuda.scalars import type_name


def for_each_item(
    gpu: Gpu, items: int, arrays: dict[str, DType], sizes: dict[str, int], lines: list[str]
) -> Callable[[list[int]], Any]:
    """For `Queue.submit`, with the addresses of `arrays`. The lines see the item's number as `i`,
    each array by its name, and each size as `a.<name>`. No other pointer may write an array."""
    args = Arguments(is_wide=True)
    pointers = [
        f"{type_name(dtype)}* __restrict__ {name} = ({type_name(dtype)}*){args.address(slot)};"
        for slot, (name, dtype) in enumerate(arrays.items())
    ]
    for name, size in {"items": items, **sizes}.items():
        args.index(size, name)
    head = "for (Index i = blockIdx.x * BLOCK + threadIdx.x; i < a.items; i += gridDim.x * BLOCK)"
    source = kernel_source(args, [], [*pointers, *block(head, lines)])
    return gpu.arranger([Kernel(source, args, grid(items, gpu.processors))], range(len(arrays)), {})
