"""Tells a notebook's cell that runs again, or a module that is reloaded, from a clash of names."""

from __future__ import annotations

import sys
from types import CodeType, FrameType
from typing import NamedTuple


class Run(NamedTuple):
    """The top-level code that is running, and its module. A notebook compiles a cell anew each
    time, and `importlib.reload` loads a module's code anew."""

    module: str | None
    code: CodeType | None

    def follows(self, earlier: Run) -> bool:
        return self.module == earlier.module and self.code is not earlier.code


def current_run() -> Run:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return Run(None, None) if frame is None else Run(frame.f_globals.get("__name__"), frame.f_code)
