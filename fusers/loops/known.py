"""What is known of each function's code, for as long as that code lives."""

from __future__ import annotations

import dis
import functools
import inspect
import types
import weakref
from dataclasses import dataclass, field
from typing import Any

from fusers.loops.source import Source, source_of
from fusers.loops.terms import Refusal

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


@dataclass(eq=False)
class Known:
    """A `source`, or the `reason` why there is none; and all that has been made from it."""

    source: Source | None
    reason: str
    # Its file, its first line and its name.
    place: tuple[str, int, str]
    has_loops: bool
    # By the way in which they compile.
    twins: dict[Any, types.CodeType | None] = field(default_factory=dict)
    sites: dict[Any, dict[int, Any]] = field(default_factory=dict)
    # The functions that its twins have called.
    callees: weakref.WeakSet[Known] = field(default_factory=weakref.WeakSet)
    # The identities of its own code and of its twins'.
    codes: list[int] = field(default_factory=list)
    # The entries of all go with the first, and each with its own code.
    references: list[weakref.ref[types.CodeType]] = field(default_factory=list)
    # The code itself, where a twin has taken its place for good.
    kept: types.CodeType | None = None


# Code objects are equal if they are alike, even in other files.
_by_identity: dict[int, Known] = {}


def known_code(code: types.CodeType) -> Known | None:
    return _by_identity.get(id(code))


def note_code(code: types.CodeType, found: Known) -> Known:
    """Say whose code it is. That of a twin stands for its function's."""
    found.codes.append(id(code))
    # A callback in Python would swallow Ctrl-C, and leave the entry to the next code with that id.
    forget = functools.partial(_by_identity.pop, id(code))
    first = found.references[0]() if found.references else None
    found.references += [weakref.ref(each, forget) for each in (code, first) if each is not None]
    return _by_identity.setdefault(id(code), found)


def known(function: types.FunctionType) -> Known:
    code = function.__code__
    if (found := _by_identity.get(id(code))) is not None:
        return found
    source, reason = None, "it is a generator or a coroutine"
    if not code.co_flags & _RESUMABLE:
        try:
            source, reason = source_of(function), ""
        except Refusal as refusal:
            reason = str(refusal)
        except RecursionError:
            reason = "it is nested too deep"
    has_loops = any("BACKWARD" in dis.opname[each] for each in code.co_code[::2])
    place = code.co_filename, code.co_firstlineno, code.co_name
    return note_code(code, Known(source, reason, place, has_loops))
