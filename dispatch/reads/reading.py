"""Runs a function, and feeds the names on its lines to what is known."""

from __future__ import annotations

import builtins
import gc
import importlib.util
import numbers
import sys
import types
from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy

from dispatch.keys import DispatchKeySet
from dispatch.layout import Layout, Region
from dispatch.reads import kinds
from dispatch.reads.following import Follower
from dispatch.reads.guard import MISSING, Access, Guard, Step, Test
from dispatch.reads.known import MOST_STEPS, Known, Namespace
from dispatch.reads.lines import Line, lines_of, with_nested
from dispatch.reads.values import token_of
from dispatch.tensor import Tensor
from dispatch.tools import trees
from dispatch.tools.user_calls import call_for_user

# What runs beneath these is part of importing a module or of driving a device.
_MACHINERY = ("importlib", "_frozen_importlib", "fusers.cuda", "fusers.cpu", "fusers.common")
_TRACERS = ("functionalize.tracer", "fusers.compiled.tracing.tracer")
_MOST_SCANNED = 200
# Each link of a long chain of wrappers reaches all the rest, so nested calls share one budget.
MOST_STEPS_AROUND = 5 * MOST_STEPS
_steps_around: ContextVar[tuple[list[Step], ...]] = ContextVar("steps_around", default=())
# Special methods that take no part in computing.
_HOUSEKEEPING = frozenset(
    {"__del__", "__format__", "__getstate__", "__init_subclass__", "__reduce__", "__reduce_ex__",
     "__repr__", "__setattr__", "__setstate__", "__str__"}
)  # fmt: skip
_NUMBERS = (float, complex, numbers.Number, numbers.Complex, numbers.Real, numbers.Integral)
# What the dispatcher itself gives to rules.
_OPERANDS = (Tensor, numpy.ndarray, tuple, Layout, Region, DispatchKeySet)


class _Names(Known):
    def __init__(self, fn: Callable[..., Any], roots: list[Any]) -> None:
        super().__init__(roots)
        self.fn = fn

    def begin(self) -> None:
        """A root that is a container is not opened: whoever passes it has taken it apart."""
        self.fix(self.fn)
        for place, root in enumerate(self.roots):
            self.take(-1, Access.ROOT, place, not trees.is_branch(root))
        self.settle()

    def use_line(self, line: Line, names: dict[str, Any], built_in: dict[str, Any]) -> None:
        for first, *rest in line.chains:
            space = self.names_of(names)
            if first not in names:
                self.look_up(space, first)
                space = self.names_of(built_in)
            self._use_chain(space, first, rest)
        for name in line.imports:
            self._use_import(name, names.get("__package__"))
        if line.matches_class:
            self.reflect()
        self.use_attributes(line.attributes)
        self.use_cells(line.cells)
        self.settle()

    def _use_chain(self, space: Any, name: str, rest: list[str]) -> None:
        """A module is searched only for the name that follows it, and not for every attribute."""
        while rest and isinstance(module := self.found[space.number].get(name), types.ModuleType):
            self.look_up(space, name, False)
            space, name, rest = self.names_of_module(module), rest[0], rest[1:]
        if self.look_up(space, name) is None and space.is_lazy and rest:
            # It is about to be loaded, and what follows must be looked up in it.
            self.fix(sys.modules[self.found[space.number]["__name__"]])
        self.use_attributes(rest)

    def _use_import(self, name: str, package: str | None) -> None:
        full = importlib.util.resolve_name(name, package) if package else name
        if full not in sys.modules:
            self.is_settling = True
            self.refuse(f"it imports {name}")
            return
        for each in (full, kinds.package_of(full)):
            self.look_up(self.names_of(sys.modules), each)


class _Scan(_Names):
    """Takes in every line that a call could come to, and runs none."""

    def __init__(self, fn: Callable[..., Any], roots: list[Any]) -> None:
        super().__init__(fn, roots)
        self._probed: set[str] = set()
        self._dispatches = False
        # By a name that no line has used yet, the open namespaces that have it. A scan makes no
        # guard, so it need not try each name on each namespace to learn where it is absent.
        self._having: dict[str, list[Namespace]] = defaultdict(list)
        self.begin()
        scanned = 0
        for number, item in enumerate(self.found):
            is_first = self.numbers.get(id(item)) == number
            if issubclass(type(item), type) and kinds.kind_of(item) is kinds.Kind.CLASS:
                self._scan_class(item, item is fn or self.steps[number].access != Access.FIXED)
            elif is_first and type(item) is types.FunctionType and scanned <= _MOST_SCANNED:
                scanned += self._scan_function(item)

    def refuse(self, reason: str) -> None:
        pass

    def _choose_test(self, number: int, kind: kinds.Kind) -> None:
        pass

    def _try_new_space(self, space: Namespace) -> None:
        for name in list(self.found[space.number]):
            if name in self.attributes:
                self.look_up(space, name)
            else:
                self._having[name].append(space)

    def _try_new_attributes(self, names: set[str]) -> None:
        for name in names:
            for space in self._having.pop(name, ()):
                self.look_up(space, name)

    def _scan_class(self, kind: type, may_be_called: bool) -> None:
        for base in [each for each in kind.__mro__ if kinds.kind_of(each) is kinds.Kind.CLASS]:
            for name in kinds.special_methods(base).keys() - _HOUSEKEEPING:
                if may_be_called or name not in ("__init__", "__new__"):
                    self.look_up(self.names_of_class(base), name)
        self.settle()

    def _scan_function(self, function: types.FunctionType) -> bool:
        module = function.__globals__.get("__name__")
        if module == "functools" and "registry" in vars(function):
            self._dispatches = True
            self.fix(vars(function)["registry"])
            self.settle()
        if kinds.is_trusted(module) or kinds.is_standard(module):
            return False
        for code in with_nested(function.__code__):
            for line in lines_of(code).values():
                self.use_line(line, function.__globals__, vars(builtins))
                self._probed |= line.probed
        return True

    def _tests_for(self, wanted: Callable[[type], bool]) -> bool:
        is_tested = self._is_reflective or self._dispatches or "__class__" in self.attributes
        return any(isinstance(item, type) and wanted(item) for item in self.found) and (
            is_tested or any(id(each) in self.numbers for each in kinds.TYPE_TESTS)
        )

    def tells_arrays(self) -> bool:
        names = {name for kind in (Tensor, *Tensor.__subclasses__()) for name in dir(kind)}
        return not self._probed.isdisjoint(names ^ {*dir(numpy.ndarray)}) or (
            self._tests_for(lambda kind: kind is numpy.ndarray or issubclass(kind, Tensor))
        )

    def tells_numbers(self) -> bool:
        return id(numpy.isscalar) in self.numbers or self._tests_for(
            lambda kind: kind in _NUMBERS or issubclass(kind, Tensor | numpy.generic)
        )


def within_reach(fn: Callable[..., Any]) -> list[Any]:
    """All that any line which a call could come to names, other than by its arguments."""
    return _Scan(fn, []).found


def tells_from_tensors(
    fn: Callable[..., Any], roots: list[Any], arrays: bool, scalars: bool
) -> str | None:
    """Which of these kinds of argument any line that a call could come to might tell from a
    tensor."""
    scan = _Scan(fn, roots)
    if arrays and scan.tells_arrays():
        return "a NumPy array"
    return "a number" if scalars and scan.tells_numbers() else None


class Reads(_Names, Follower):
    """One call. `reason` says why it has no guard, and `is_settling` that another call may.

    `roots` are the objects among its arguments. A subclass may say when it `is_paused`.
    """

    def __init__(self, fn: Callable[..., Any], roots: list[Any]) -> None:
        super().__init__(fn, roots)
        self.reason: str | None = None
        self._strangers: dict[int, types.CodeType] = {}

    def refuse(self, reason: str) -> None:
        self.reason = self.reason or reason
        self.stop()

    def is_paused(self) -> bool:
        return False

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], twin: Any = None) -> Any:
        """A `twin` does what the function does, and runs in its place."""
        around = _steps_around.get()
        if sum(map(len, around)) < MOST_STEPS_AROUND:
            self.begin()
        else:
            self.is_settling = True
            self.refuse(f"the calls around it reach {MOST_STEPS_AROUND:,} Python objects")
        call = self.fn if twin is None else twin, args, kwargs
        token = _steps_around.set((*around, self.steps))
        try:
            return call_for_user(*call) if self.reason else self.run(call_for_user, call, {})
        finally:
            _steps_around.reset(token)

    def skipped(self, guard: Guard, roots: list[Any]) -> None:
        """A function inside was skipped, as its own guard passed."""

    def lose_track(self) -> None:
        self.refuse("it changes the hook of sys.settrace")

    def follows(self, frame: types.FrameType) -> bool:
        code = frame.f_code
        if self.is_paused() or _is_tracers(frame):
            return False
        if id(code) not in self.codes and code.co_name.startswith("__"):
            self.use_attributes([code.co_name])
            self.settle()
        return id(code) in self.codes or self._follows_stranger(frame)

    def _follows_stranger(self, frame: types.FrameType) -> bool:
        """Nothing that is known leads to this code, so keyfuse has called it: as a user's rule, or
        for its own ends. A rule is the same on every call, and so are the objects bound to it."""
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if kinds.is_standard(module) or module.startswith("namedtuple_") or _is_machinery(frame):
            return False
        if any(type(each) is types.FrameType for each in trees.objects_in(dict(frame.f_locals))):
            self.is_settling = True
            self.refuse("a signal handler runs during it")
            return False
        if id(code) not in self._strangers:
            self._strangers[id(code)] = code
            for each in gc.get_referrers(code):
                if type(each) is types.FunctionType:
                    self.fix(each)
        for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
            given = frame.f_locals.get(name)
            if not isinstance(given, _OPERANDS) and token_of(given) is None:
                self.fix(given)
        self.settle()
        self.codes.pop(id(code), None)
        return True

    def reach_line(self, frame: types.FrameType) -> None:
        if line := lines_of(frame.f_code).get(frame.f_lineno):
            self.use_line(line, frame.f_globals, frame.f_builtins)

    @property
    def tensors(self) -> list[Tensor]:
        pairs = zip(self.steps, self.found, strict=True)
        return [item for step, item in pairs if step.test == Test.TENSOR]

    def finish(self) -> Guard | None:
        """Call this when the function has returned."""
        if not self.reason:
            self.close()
        owned = {
            name for space in self.namespaces.values() if not space.is_lazy for name in space.read
        }
        owned |= {step.key.__name__ for step in self.steps if step.access == Access.SLOT}
        for name in sorted(self.attributes & kinds.UNGUARDED - owned):
            self.refuse(f"it uses .{name}")
        if self.reason:
            return None
        guard = Guard(self.steps)
        changed = guard.first_change(self.roots, self.found)
        if changed is None:
            return guard
        self.is_settling = self._was_unset(changed)
        self.refuse(f"it changes {self.path(changed) or 'Python state'}")
        return None

    def _was_unset(self, number: int) -> bool:
        step, old = self.steps[number], self.found[number]
        is_in_dict = step.access == Access.CONTENTS and isinstance(self.found[step.parent], dict)
        return old is None or old is MISSING or step.test == Test.LACKS or is_in_dict


def _is_tracers(frame: types.FrameType) -> bool:
    """Whether a tracer has called Python's library, which the function may be using as well."""
    caller = frame.f_back.f_globals.get("__name__") if frame.f_back else None
    return caller in _TRACERS and kinds.is_standard(frame.f_globals.get("__name__"))


def _is_machinery(frame: types.FrameType) -> bool:
    """Whether it runs for the sake of an import, a device or the cycle collector."""
    callbacks = [getattr(each, "__code__", None) for each in gc.callbacks]
    caller: types.FrameType | None = frame
    while caller is not None and caller.f_trace is None:
        is_ours = str(caller.f_globals.get("__name__")).startswith(_MACHINERY)
        if is_ours or any(caller.f_code is code for code in callbacks):
            return True
        caller = caller.f_back
    return False
