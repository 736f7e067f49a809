"""`jit`, and the trace cache of one function."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
import types
import warnings
from collections.abc import Callable, Hashable
from typing import Any

from dispatch import Graph, Tensor
from dispatch.data.scalars import as_numbers
from dispatch.tools import trees
from fusers.compiled import naming
from fusers.compiled.containers import Passed
from fusers.compiled.miss import Trace, trace_call, untraced
from fusers.compiled.program import Diverged
from fusers.compiled.replay import Replay
from fusers.compiled.signature import Call, Unkeyable, route_version, take_apart
from fusers.compiled.steps import describe_steps

_MISSES_IN_A_ROW = 16
_TRACES_OF_A_KEY = 8
_DEEPEST_RESULT = 100

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class JitWarning(UserWarning):
    """A compiled function gives the right results, but is no faster for being compiled."""


def _count(name: str, value: Any, least: int) -> int:
    count = operator.index(value)
    if count < least:
        raise ValueError(f"jit: {name} must be at least {least}, got {count}")
    return count


class Compiled:
    """A function with a cache of traces. `fusers.jit` makes one."""

    def __init__(
        self,
        fn: Callable[..., Any],
        name: str | None = None,
        optimize: bool = True,
        nderivs: int = 1,
        cache_size: int = 64,
        enabled: bool = True,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"jit: expected a function, got {fn!r}")
        functools.update_wrapper(self, fn, updated=())
        self.name = str(name or getattr(fn, "__name__", type(fn).__name__))
        self.enabled = enabled
        self.hits = self.misses = 0
        self._fn, self._optimize = fn, bool(optimize)
        self._nderivs = _count("nderivs", nderivs, 0)
        self._cache_size = _count("cache_size", cache_size, 1)
        self._declared: list[Tensor] = []
        self._traces: dict[Hashable, list[Trace]] = {}
        self._version = -1
        self._is_quiet = self._has_warned = False
        # The hits so far at the last miss, the misses in a row up to it, and its arguments.
        self._last_miss: tuple[int, int, dict[str, str]] = (0, 0, {})

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs, False)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else Bound(self, instance)

    def _take_apart(self, args: Args, kwargs: Kwargs, is_method: bool) -> Call:
        try:
            return take_apart(args, kwargs, is_method)
        except Unkeyable as error:
            culprit, fault = error.args
            paths = list(naming.named(self._fn, args, kwargs))
            path = next((path for path, each in paths if each is culprit), paths[-1][0])
            raise TypeError(
                f"jit: the argument {path!r} of {self.name} is {fault}; pass tensors, arrays and "
                "hashable values, in tuples, lists and dicts"
            ) from None

    def _call(self, args: Args, kwargs: Kwargs, is_method: bool) -> Any:
        if not self.enabled:
            return self._fn(*args, **kwargs)
        call = self._take_apart(args, kwargs, is_method)
        borrowed = call.borrowed
        if borrowed is None:
            result = self._serve(call, args, kwargs)
            return result if self._is_quiet else as_numbers(result, _DEEPEST_RESULT)
        try:
            return as_numbers(borrowed.returned([self._serve(call, args, kwargs)]), _DEEPEST_RESULT)
        finally:
            borrowed.write_back()

    def _find(self, call: Call) -> tuple[Trace | None, list[Tensor] | None]:
        """The trace for a call, and its inputs unless the function itself must run."""
        for trace in self._traces.get(call.key, ()):
            inputs = trace.guards.inputs_for(call.arguments)
            if inputs is None:
                continue
            if trace.guards.conflicts(inputs):
                return trace, None
            if not trace.is_for_conflicts and not trace.is_provisional:
                return trace, inputs
        return None, None

    def _serve(self, call: Call, args: Args, kwargs: Kwargs) -> Any:
        version = route_version()
        if version < 0 or call.arguments.has_links:
            return self._run(self._fn, call, args, kwargs)
        if version != self._version:
            self._traces, self._version = {}, version
        trace, inputs = self._find(call)
        if trace is None:
            self.misses += 1
            return self._run(functools.partial(self._trace, call), call, args, kwargs)
        trace.last_used = self.hits + self.misses
        if trace.replay is not None and inputs is not None:
            try:
                result = trace.replay.run(call.arguments.tensors, inputs)
            except Diverged as error:
                # The function itself will raise the error at its own line, or catch it.
                if error.args:
                    trace.replay, trace.reason = None, error.args[0]
                    self._warn_untraced(error.args[0])
            else:
                self.hits += 1
                return result
        self.misses += 1
        return self._run(self._fn, call, args, kwargs)

    def _run(self, fn: Callable[..., Any], call: Call, args: Args, kwargs: Kwargs) -> Any:
        if call.borrowed is None:
            return fn(*args, **kwargs)
        passed = Passed(args, kwargs, call.borrowed.tensors)
        try:
            return fn(*passed.args, **passed.kwargs)
        finally:
            passed.copy_back(call.borrowed.stored)

    def _trace(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        summaries = {} if self._is_quiet else naming.summaries(self._fn, args, kwargs)
        if inspect.isgeneratorfunction(self._fn) or inspect.iscoroutinefunction(self._fn):
            result, trace = self._fn(*args, **kwargs), untraced("its body runs after it returns")
        else:
            result, trace = trace_call(
                self._fn,
                args,
                kwargs,
                call.arguments,
                name=self.name,
                declared=self._declared,
                optimize=self._optimize,
                compile_backward=self._compiled_backward,
            )
        trace.description = ", ".join(f"{path}: {each}" for path, each in summaries.items())
        is_full = self._remember(call.key, trace)
        hits, streak, previous = self._last_miss
        streak = streak + 1 if hits == self.hits else 1
        self._last_miss = (self.hits, streak, summaries)
        if trace.reason and not trace.is_for_conflicts:
            self._warn_untraced(trace.reason)
        elif (is_full or streak >= _MISSES_IN_A_ROW) and not self._has_warned:
            self._has_warned = True
            self._warn(
                f"keeps being traced again: {naming.difference(previous, summaries)}. "
                "Pass a number that changes as a 0-d tensor, and keep shapes the same"
            )
        return result

    def _remember(self, key: Hashable, trace: Trace) -> bool:
        """Returns whether another trace had to go."""
        version = route_version()
        if version != self._version:
            # Kernels changed during the call. A trace that ran a user's kernel may be stale.
            self._traces, self._version = {}, version
            if trace.replay and any(node.has_effects for node in trace.replay.schedule.graph.nodes):
                return False
        traces = self._traces
        others = traces.get(key, [])
        if any(other.is_provisional for other in others):
            trace.is_provisional = False
        trace.last_used = self.hits + self.misses
        others = [other for other in others if not other.is_provisional][: _TRACES_OF_A_KEY - 1]
        # One that fits every call comes last.
        is_last = trace.replay is None and not trace.is_for_conflicts
        traces[key] = [*others, trace] if is_last else [trace, *others]
        if len(traces) <= self._cache_size:
            return False
        ages = {each: max(x.last_used for x in kept) for each, kept in list(traces.items())}
        traces.pop(min(ages, key=ages.__getitem__), None)
        return True

    def _compiled_backward(self, backward: Callable[..., Any]) -> Callable[..., Any]:
        if not self._nderivs:
            return backward
        compiled = Compiled(backward, f"backward of {self.name}", self._optimize, self._nderivs - 1)
        compiled._is_quiet = True
        return compiled

    def _warn_untraced(self, reason: str) -> None:
        self._warn(f"runs untraced for arguments like these, because {reason}")

    def _warn(self, text: str) -> None:
        level, frame = 1, sys._getframe()
        while frame.f_back and frame.f_globals.get("__name__") == __name__:
            level, frame = level + 1, frame.f_back
        if not self._is_quiet:
            warnings.warn(f"jit: {self.name} {text}", JitWarning, stacklevel=level)

    def _replay_for(self, args: Args, kwargs: Kwargs, is_method: bool) -> Replay | None:
        trace, inputs = self._find(self._take_apart(args, kwargs, is_method))
        is_current = route_version() in (self._version, -1)
        return trace.replay if trace and inputs is not None and is_current else None

    def _graph_for(
        self, args: Args, kwargs: Kwargs, is_method: bool, backward: bool = False
    ) -> Graph:
        replay = self._replay_for(args, kwargs, is_method)
        if replay is None:
            raise LookupError(f"graph_for: {self.name} has no trace for these arguments; call it")
        if backward:
            cache = getattr(replay.tape.backward, "_traces", {})
            traces = [trace for kept in list(cache.values()) for trace in kept if trace.replay]
            if not traces:
                raise LookupError(f"backward_graph_for: no backward of {self.name} is compiled yet")
            replay = max(traces, key=operator.attrgetter("last_used")).replay
        return replay.schedule.graph

    def has_trace_for(self, /, *args: Any, **kwargs: Any) -> bool:
        """Whether a call with these arguments would be a hit. Nothing runs."""
        return self._replay_for(args, kwargs, False) is not None

    def graph_for(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The graph, after the passes, that a call with these arguments would replay."""
        return self._graph_for(args, kwargs, False)

    def backward_graph_for(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The graph of the last backward through such a call, on saved values and gradients."""
        return self._graph_for(args, kwargs, False, backward=True)

    def clear_cache(self) -> None:
        """Forget every trace. The counts of hits and misses stay."""
        self._traces, self._last_miss = {}, (self.hits, 0, {})

    def set_captured_vars(self, *tensors: Any) -> None:
        """Make these tensors, which may be nested, inputs of every trace, used or not."""
        leaves = trees.flatten([[*each] if inspect.isgenerator(each) else each for each in tensors])
        for leaf in leaves[0]:
            if not isinstance(leaf, Tensor):
                raise TypeError(f"set_captured_vars: expected tensors, got a {type(leaf).__name__}")
        self._declared = leaves[0]
        self.clear_cache()

    def debug_info(self) -> str:
        """The counts, and for each signature its graph, its plan and its compiled backward."""
        traces = [trace for kept in list(self._traces.values()) for trace in kept]
        lines = [f"{self.name}: {self.hits} hits, {self.misses} misses, {len(traces)} traces"]
        for trace in traces:
            lines += [f"signature ({trace.description})"] * (not self._is_quiet)
            if trace.replay is None:
                lines.append(f"untraced, because {trace.reason}")
                continue
            lines.append(str(trace.replay.schedule.graph))
            lines += [describe_steps(program.notes) for program in trace.replay.programs[:1]]
            backward = trace.replay.tape.backward
            if isinstance(backward, Compiled) and backward.misses:
                lines.append(backward.debug_info())
        return "\n".join(filter(None, lines))

    @functools.cached_property
    def _importable(self) -> Callable[..., Any]:
        """The function, under a name that leads to it: its own leads to this object."""
        fn: Any = self._fn
        if not isinstance(fn, types.FunctionType):
            return fn
        found: Any = sys.modules.get(fn.__module__)
        for part in fn.__qualname__.split("."):
            found = getattr(found, part, None)
        if found is not self:
            return fn
        copy = types.FunctionType(
            fn.__code__, fn.__globals__, fn.__name__, fn.__defaults__, fn.__closure__
        )
        functools.update_wrapper(copy, fn)
        del copy.__wrapped__  # type: ignore[attr-defined]
        copy.__kwdefaults__, copy.__qualname__ = fn.__kwdefaults__, f"{fn.__qualname__}._importable"
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        options = (self.name, self._optimize, self._nderivs, self._cache_size, self.enabled)
        return Compiled, (self._importable, *options), {"_declared": self._declared}

    def __repr__(self) -> str:
        return f"<compiled function {self.name}>"


class Bound:
    """A compiled method of one object. All objects share the counts and the cache."""

    __slots__ = ("__func__", "__self__")
    __func__: Compiled
    __self__: Any

    def __init__(self, function: Compiled, instance: Any) -> None:
        object.__setattr__(self, "__func__", function)
        object.__setattr__(self, "__self__", instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__._call((self.__self__, *args), kwargs, True)

    def has_trace_for(self, /, *args: Any, **kwargs: Any) -> bool:
        return self.__func__._replay_for((self.__self__, *args), kwargs, True) is not None

    def graph_for(self, /, *args: Any, **kwargs: Any) -> Graph:
        return self.__func__._graph_for((self.__self__, *args), kwargs, True)

    def backward_graph_for(self, /, *args: Any, **kwargs: Any) -> Graph:
        return self.__func__._graph_for((self.__self__, *args), kwargs, True, backward=True)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__func__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__func__, name, value)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Bound)
            and self.__func__ is other.__func__
            and self.__self__ is other.__self__
        )

    def __hash__(self) -> int:
        return hash((self.__func__, id(self.__self__)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Bound, (self.__func__, self.__self__)


def jit(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    optimize: bool = True,
    nderivs: int = 1,
    cache_size: int = 64,
    enabled: bool = True,
) -> Any:
    """Trace `fn` once for each signature, and from then on replay it with no Python.

    `optimize=False` skips the graph passes. `nderivs` orders of backward are compiled too; higher
    ones run operator by operator. Without `fn`, this gives a decorator.
    """

    def compiled(fn: Callable[..., Any]) -> Compiled:
        return Compiled(fn, name, optimize, nderivs, cache_size, enabled)

    return compiled if fn is None else compiled(fn)
