"""Whether the shape of what a user's derivative gave can be that of an argument's gradient."""

from collections.abc import Sequence
from itertools import zip_longest

from dispatch.layout import Layout

Shape = tuple[int, ...]


def fits(
    given: Shape,
    wanted: Shape,
    arguments: Sequence[Layout],
    results: Sequence[Layout],
    reduces: bool,
) -> bool:
    """Backward sums a gradient over broadcast axes, and spreads that of a reduction. For any other
    shape, either would only hide a mistake."""
    # An argument can have been broadcast only to a length that some other shape has.
    others = [layout.shape for layout in (*arguments, *results) if layout.shape != wanted]
    lengths = {length for shape in others for length in shape}
    is_reduced = given == results[0].shape and (reduces or results[0].size == 1)
    return all(
        have == want or (want == 1 and have in lengths) or (have == 1 and is_reduced)
        for have, want in zip_longest(given[::-1], wanted[::-1], fillvalue=1)
    )
