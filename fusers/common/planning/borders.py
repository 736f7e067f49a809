"""What a write to one box of a base leaves alone, so that only that much need be copied."""

import functools

from dispatch.layout import Layout, Region


@functools.lru_cache(maxsize=256)
def borders(region: Region) -> list[Region]:
    """Regions that together cover all of the base outside `region`, and perhaps more."""
    base, box = region.base, region.box()
    if box is None:
        return [Region(base, base)]
    shape, offset, found = list(base.shape), 0, []
    for axis in base.order:
        for span in (range(box[axis].start), range(box[axis].stop, base.shape[axis])):
            if span:
                shape[axis] = len(span)
                start = offset + span.start * base.strides[axis]
                found.append(Region(base, Layout(shape, base.dtype, base.strides), start))
        shape[axis] = len(box[axis])
        offset += box[axis].start * base.strides[axis]
    return found
