"""What `detect_nan` makes of a result that is not all finite: where it is bad, and whether that is
new."""

from __future__ import annotations

import linecache
from collections.abc import Sequence
from typing import Any

import numpy

from dispatch.autograd.calls import ForwardCall, current_call

Array = numpy.ndarray[Any, Any]


class NaNError(FloatingPointError):
    """`detect_nan` has found the operator that made a NaN or an infinity.

    `op` is its name, `index` the first bad place in its result, and `file` and `line` the user's
    call. In backward, `forward` is the call whose derivative failed.
    """

    __module__ = "ops"
    # The message names the operator already.
    __operator__ = None

    op: str
    index: tuple[int, ...]
    file: str
    line: int
    forward: ForwardCall | None


def is_bad(array: Any, inf: bool) -> Any:
    return ~numpy.isfinite(array) if inf else numpy.isnan(array)


def _is_inexact(item: Any) -> bool:
    return (
        isinstance(item, float | complex) or getattr(item, "dtype", numpy.dtype(int)).kind in "fc"
    )


def first_new(result: Array, operands: Sequence[Any], inf: bool, by_place: bool) -> int | None:
    """The first bad element that no operand accounts for, in C order.

    A NaN accounts for anything, and an infinity for an infinity. With `by_place` it does so only at
    its own place, as in an elementwise operator, so missing data does not hide a fault elsewhere.
    """
    is_new, is_number = is_bad(result, inf), ~numpy.isnan(result)
    for operand in filter(_is_inexact, operands):
        is_nan, is_inf = numpy.isnan(operand), numpy.isinf(operand)
        if not by_place:
            is_nan, is_inf = is_nan.any(), is_inf.any()
        is_new = is_new & ~is_nan & ~(is_inf & is_number)
    return int(is_new.argmax()) if is_new.any() else None


def _at(file: str, line: int) -> str:
    return f"{file}:{line}: {linecache.getline(file, line).strip()}"


def error_for(
    name: str, result: Array, place: int, operands: Sequence[Any], by_place: bool, site: Any
) -> NaNError:
    index = tuple(map(int, numpy.unravel_index(place, result.shape)))
    value, forward = result[index], current_call()
    text = f"{name} made {'a NaN' if numpy.isnan(value) else 'an infinity'}"
    text += f" at index {index} of {result.dtype}{list(result.shape)}" if index else ""
    if by_place:
        operands = [numpy.broadcast_to(each, result.shape)[index] for each in operands]
        text += f", from {' and '.join(map(str, operands))}"
    lines = [text, f"  at {_at(*site)}"]
    if forward is not None:
        lines.append(f"  in the derivative of {forward.op.name if forward.op else 'a function'}")
        lines[-1] += (
            f", called at {_at(forward.file, forward.line)}"
            if forward.file
            else "; run the forward pass under detect_nan too, to see its line"
        )
    if any(numpy.isinf(each).any() for each in filter(_is_inexact, operands)):
        lines.append("  An operand is infinite. detect_nan(inf=True) finds where that came from")
    error = NaNError("\n".join(lines))
    error.op, error.index, (error.file, error.line), error.forward = name, index, site, forward
    return error
