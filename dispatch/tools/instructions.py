"""What the user's code is doing at this moment, read from its bytecode.

Python and other libraries reach a tensor through the same few slots for very different ends:
`float(x)` and `math.exp(x)` both call `__float__`. Only the caller's instruction tells them apart.
"""

from __future__ import annotations

import dis
import functools
from types import CodeType

from dispatch.tools.callers import users_frame


@functools.lru_cache(256)
def _action(code: CodeType, offset: int) -> str:
    instructions = [each for each in dis.get_instructions(code) if each.offset <= offset]
    last = instructions[-1]
    if last.opname == "BINARY_OP":
        return last.argrepr.rstrip("=")
    if "CALL" not in last.opname or not last.positions or last.positions.col_offset is None:
        return last.opname
    # The parts of the callee's name are those that start where the call does.
    start = last.positions.lineno, last.positions.col_offset
    names = [
        str(each.argval)
        for each in instructions
        if each.opname.startswith("LOAD_")
        and each.positions
        and (each.positions.lineno, each.positions.col_offset) == start
    ]
    return ".".join(dict.fromkeys(names))


def users_action() -> str:
    """The name being called, such as "math.exp"; or a sign, such as "%"; or else the opcode."""
    frame = users_frame()
    return "" if frame is None else _action(frame.f_code, frame.f_lasti)
