"""The routines that make up one reduction on the CPU. folds.h says what each does."""

from typing import NamedTuple


class Folding(NamedTuple):
    """Each routine is an address, or 0 if the reduction has none."""

    combine: int  # with no `over_rows` it is NumPy's, which reduces when its result has stride 0
    data: int
    over_rows: int
    mend: int
    add_rows: int
    join: int
    in_order: bool  # whether another grouping of rows could change which of equal terms wins
    parts: int  # the rows of each partial result
