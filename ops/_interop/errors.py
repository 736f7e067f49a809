"""Floating-point errors, while `errstate` or `seterr` asks for more than a warning.

Fused loops keep no flags, and a composite would set other flags than NumPy's function does. So
NumPy runs the call too, on the same values, and what it would report is reported once ours has
run, and written.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy

from dispatch.autograd import no_grad
from dispatch.kernels.errstate import report
from dispatch.tools.timing import timed
from dispatch.tools.trees import mapped, objects_in
from dispatch.tools.watch import watcher
from ops._core.base import Tensor
from ops._core.door import Door
from ops._interop.crossing import peek

_FLAGS = {"divide by zero": 1, "overflow": 2, "underflow": 4, "invalid value": 8}
_MESSAGE = re.compile(f"({'|'.join(_FLAGS)}) encountered in (.*)")


class _Log(list[tuple[str, int]]):
    """The errors that NumPy logs, each as its function's name and its flag."""

    def write(self, message: str) -> None:
        if found := _MESSAGE.search(message):
            self.append((found[2], _FLAGS[found[1]]))


def _unwritable(item: Any) -> Any:
    if isinstance(item, Tensor):
        return peek(item)
    if isinstance(item, Door):
        return item.twin
    if isinstance(item, numpy.ndarray):
        item = item.view()
        item.flags.writeable = False
    return item


def _copy(item: Any) -> Any:
    item = _unwritable(item)
    return item.copy("K") if isinstance(item, numpy.ndarray) else item


def _errors_of(
    twin: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any], may_write: bool
) -> _Log:
    log = _Log()
    try:
        args, options = mapped(_copy if may_write else _unwritable, (args, options))
        with numpy.errstate(all="log", call=log), no_grad():
            twin(*args, **options)
    except Exception as error:
        # Any other fault is for our function to raise, in its own words.
        if not may_write and "read-only" in str(error):
            return _errors_of(twin, args, options, True)
    return log


def _is_callback(item: Any) -> bool:
    if isinstance(item, Door):
        return item.twin is None
    return callable(item) and not isinstance(item, type)


def heeded(door: Door, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The result of a user's call, unless one of its errors raises."""
    assert door.twin is not None
    if tracer := watcher():
        tracer.give_up("it asks for floating-point errors")
    if any(map(_is_callback, objects_in((args, options)))):
        # It must run only once, and its own calls report their errors.
        return door(*args, **options)
    trial = (door.twin, args, options, door.writes_first)
    errors = timed("fallback", "check for errors", "errstate", _errors_of, *trial)
    with numpy.errstate(all="ignore"):
        result = door(*args, **options)
    for name, flag in errors:
        report(name, flag)
    return result
