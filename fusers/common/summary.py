"""Short descriptions of launches, for `explain`, `profile` and logs."""

from __future__ import annotations

import math
from collections import Counter

from fusers.common.planning.plan import Launch


def label(launch: Launch) -> str:
    """What a launch computes, most frequent instruction first, and its largest loop."""
    names = Counter(each.name for loop in launch.loops for each in loop.body.instructions)
    names.update(f"{each.name}.reduce" for loop in launch.loops for each in loop.reductions)
    shown = [name if count == 1 else f"{count} {name}" for name, count in names.most_common(6)]
    largest = max(launch.loops, key=lambda loop: loop.size)
    return f"{', '.join(shown + ['...'] * (len(names) > 6)) or 'copy'} over {largest.shape}"


def bytes_moved(launch: Launch) -> int:
    """Bytes read from and written to memory. What a phase has touched stays in cache for it."""
    total = 0
    for phase in launch.phases:
        touched: dict[tuple[int, int, bool], int] = {}
        private = dict(phase.private)
        for loop in phase.loops:
            dtypes = loop.body.dtypes
            values = (*range(len(loop.inputs)), *loop.body.outputs)
            for place, (slot, offset, strides) in enumerate(loop.inputs + loop.outputs):
                is_write = place >= len(loop.inputs)
                if slot not in private and (is_write or (slot, offset, True) not in touched):
                    moving = [size for size, step in zip(loop.shape, strides, strict=True) if step]
                    itemsize = dtypes[values[place]].itemsize
                    touched[slot, offset, is_write] = math.prod(moving) * itemsize
            for each, value in zip(reversed(loop.reductions), reversed(values), strict=False):
                if each.slot not in private:
                    touched[each.slot, 0, True] = (
                        loop.size // loop.split[1] * dtypes[value].itemsize
                    )
        total += sum(touched.values())
    return total
