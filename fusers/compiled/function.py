"""`jit`: the attributes of a compiled function, and what it does on a miss."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

from dispatch import Graph, Tensor
from dispatch.data.scalars import as_numbers
from dispatch.operators import ROLES
from dispatch.reads.reading import tells_from_tensors
from dispatch.tools import trees
from dispatch.tools.user_calls import call_for_user
from fusers.compiled import naming
from fusers.compiled.cache import MOST_WASTED, Cache
from fusers.compiled.containers import Passed, swapped_if_flat
from fusers.compiled.replaying.replay import Replay
from fusers.compiled.replaying.rerun import rerun
from fusers.compiled.replaying.steps import describe_steps
from fusers.compiled.serving import Serving
from fusers.compiled.signature import Call, route_version, take_apart
from fusers.compiled.trace import Trace
from fusers.compiled.tracing.miss import Options, Verdict, trace_call
from fusers.loops import report, twins
from fusers.loops.sites import JitError, Progress, Way

_RESUMABLE = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class JitWarning(UserWarning):
    """A compiled function gives the right results, but is no faster for being compiled."""


def _count(name: str, value: Any, least: int) -> int:
    count = operator.index(value)
    if count < least:
        raise ValueError(f"jit: {name} must be at least {least}, got {count}")
    return count


class Compiled(Serving):
    """A function with a cache of traces. `fusers.jit` makes one."""

    def __init__(
        self,
        fn: Callable[..., Any],
        name: str | None = None,
        optimize: bool = True,
        nderivs: int = 1,
        cache_size: int = 64,
        enabled: bool = True,
        strict: bool = False,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"jit: expected a function, got {fn!r}")
        functools.update_wrapper(self, fn, updated=())
        self.name = str(name or getattr(fn, "__name__", type(fn).__name__))
        self.enabled = enabled
        self.hits = self.misses = 0
        self._fn, self._optimize = fn, bool(optimize)
        self._way = Way.STRICT if strict else Way.EAGER
        self._twins = twins.entry(self._way)
        self._nderivs = _count("nderivs", nderivs, 0)
        self._cache_size = _count("cache_size", cache_size, 1)
        self._declared: list[Tensor] = []
        self._cache = Cache(self._cache_size)
        self._is_quiet = self._has_warned = False
        # Why the function must have its arguments as they are, by their kinds.
        self._wants_originals: dict[tuple[Any, ...], str] = {}
        self._unsaid = ""
        self._last_summaries: dict[str, str] = {}

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else Bound(self, instance)

    def _needs_originals(self, call: Call) -> bool:
        """Whether tensors cannot stand for the call's NumPy arrays and scalar results."""
        arrays, scalars = call.arrays > 0, call.scalars > 0
        if self._is_quiet or not (arrays or scalars):
            return False
        roots = [x.__code__ if type(x) is types.FunctionType else type(x) for x in call.roots]
        kinds = (arrays, scalars, *roots)
        reason = self._wants_originals.get(kinds)
        if reason is None:
            reason = ""
            if ROLES.add is None:
                reason = "the program does not import ops"
            elif told := tells_from_tensors(self._fn, call.roots, arrays, scalars):
                reason = f"it could tell {told} from a tensor"
            self._wants_originals[kinds] = reason
            self._unsaid = reason
        return bool(reason)

    def _run_as_given(self, args: Args, kwargs: Kwargs) -> Any:
        reason, self._unsaid, turns = self._unsaid, "", Progress.turns
        result = call_for_user(self._twins.of(self._fn), args, kwargs)
        if reason:
            self._warn_untraced(reason, turns)
        return result

    def _run_again(
        self, call: Call, args: Args, kwargs: Kwargs, trace: Trace, journal: Any, reason: str | None
    ) -> Any:
        """A replay has failed. The function will raise at its own line, or catch the error."""
        turns = Progress.turns
        result = rerun(lambda: self._run(call, args, kwargs), journal)
        if reason:
            self._cache.drop(trace)
            self._cache.refuse(call.key, reason, trace.description, False)
            self._warn_untraced(reason, turns)
        return result

    def _run(self, call: Call, args: Args, kwargs: Kwargs) -> Any:
        twin = self._twins.of(self._fn)
        if call.borrowed is None:
            return call_for_user(twin, args, kwargs)
        if not kwargs and (flat := swapped_if_flat(args, call.borrowed.tensors)):
            return call_for_user(twin, flat, kwargs)
        passed = Passed(args, kwargs, call.borrowed.tensors)
        try:
            return passed.restored(call_for_user(twin, passed.args, passed.kwargs))
        finally:
            passed.copy_back(call.borrowed.stored)

    def _trace(self, call: Call, args: Args, kwargs: Kwargs) -> Any:
        # The call may now come to other code than when it was last scanned.
        if self.misses > 1:
            self._wants_originals = {key: x for key, x in list(self._wants_originals.items()) if x}
        if self._needs_originals(call):
            return self._run_as_given(args, kwargs)
        cache, turns = self._cache, Progress.turns
        summaries = {} if self._is_quiet else naming.summaries(self._fn, args, kwargs)
        if any(is_kind(self._fn) for is_kind in _RESUMABLE):
            verdict = Verdict(None, "its body runs after it returns")
            result = self._run(call, args, kwargs)
        else:
            passed = Passed(args, kwargs, call.arguments.tensors)
            options = Options(self.name, self._optimize, self._compiled_backward, self._declared)
            twin = self._twins.of(self._fn)
            try:
                result, verdict = trace_call(self._fn, twin, call, passed, options)
                result = passed.restored(result)
            finally:
                passed.copy_back(call.borrowed.stored if call.borrowed else as_numbers)
        description = ", ".join(f"{path}: {each}" for path, each in summaries.items())
        previous, self._last_summaries = self._last_summaries, summaries
        if verdict.trace is None:
            if cache.refuse(call.key, verdict.reason, description, verdict.is_transient):
                self._warn_untraced(verdict.reason, turns)
            return result
        verdict.trace.description, verdict.trace.last_used = description, self.hits + self.misses
        is_full = cache.add(call.key, verdict.trace)
        if (is_full or cache.wasted >= MOST_WASTED) and not self._has_warned:
            self._has_warned = True
            self._warn(
                f"keeps being traced again: {naming.difference(previous, summaries)}. "
                "Keep a number that changes in a 0-d tensor, and keep shapes the same"
            )
        return result

    def _compiled_backward(self, backward: Callable[..., Any]) -> Callable[..., Any]:
        if not self._nderivs:
            return backward
        compiled = Compiled(backward, f"backward of {self.name}", self._optimize, self._nderivs - 1)
        compiled._is_quiet = True
        return compiled

    def _warn_untraced(self, reason: str, turns: int) -> None:
        """Say nothing if compiled loops have taken `turns` since."""
        if Progress.turns != turns:
            return
        if self._way is Way.STRICT:
            raise JitError(f"jit: {self.name} has no trace and no compiled loop, because {reason}")
        self._warn(f"runs untraced for arguments like these, because {reason}")

    def _warn(self, text: str) -> None:
        level, frame = 1, sys._getframe()
        while frame.f_back and frame.f_globals.get("__name__") == __name__:
            level, frame = level + 1, frame.f_back
        if not self._is_quiet:
            warnings.warn(f"jit: {self.name} {text}", JitWarning, stacklevel=level)

    def _replay_for(self, args: Args, kwargs: Kwargs, is_method: bool) -> Replay | None:
        call, cache = take_apart(args, kwargs, is_method), self._cache
        if call is None or route_version() not in (cache.version, -1):
            return None
        return next((x.replay for x in cache.traces.get(call.key, ()) if x.fits(call)), None)

    def _graph_for(
        self, args: Args, kwargs: Kwargs, is_method: bool, backward: bool = False
    ) -> Graph:
        replay = self._replay_for(args, kwargs, is_method)
        if replay is None:
            raise LookupError(f"graph_for: {self.name} has no trace for these arguments; call it")
        if backward:
            compiled = replay.tape.backward
            traces = compiled._cache.all_traces() if isinstance(compiled, Compiled) else []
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
        self._cache, self._wants_originals = Cache(self._cache_size), {}

    def set_captured_vars(self, *tensors: Any) -> None:
        """Make these tensors, which may be nested, inputs of every trace, used or not."""
        leaves = trees.flatten([[*each] if inspect.isgenerator(each) else each for each in tensors])
        for leaf in leaves[0]:
            if not isinstance(leaf, Tensor):
                raise TypeError(f"set_captured_vars: expected tensors, got a {type(leaf).__name__}")
        self._declared = leaves[0]
        self.clear_cache()

    def report(self) -> str:
        """Whether it is traced, or why not; and each loop by line, as compiled or why not."""
        reasons = [reason for reason, _ in list(self._cache.reasons.values())]
        reasons += filter(None, self._wants_originals.values())
        states = ["traced"] * bool(self._cache.all_traces())
        states += [f"untraced, because {reason}" for reason in dict.fromkeys(reasons)]
        lines = [f"{self.name}: {each}" for each in states or ["no trace yet"]]
        return "\n".join([*lines, *report.lines(self._twins.callees, self._way)])

    def debug_info(self) -> str:
        """The counts, and for each signature its graph, its plan and its compiled backward."""
        traces = self._cache.all_traces()
        lines = [f"{self.name}: {self.hits} hits, {self.misses} misses, {len(traces)} traces"]
        for reason, description in list(self._cache.reasons.values()):
            lines += [f"signature ({description})"] * (not self._is_quiet)
            lines.append(f"untraced, because {reason}")
        for trace in traces:
            lines += [f"signature ({trace.description})"] * (not self._is_quiet)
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
        arguments = self._importable, *options, self._way is Way.STRICT
        return Compiled, arguments, {"_declared": self._declared}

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
    strict: bool = False,
) -> Any:
    """Compile the loops of `fn`. If it has no long ones, trace it once for each signature, and from
    then on replay it with no Python. With `strict`, what would stay Python raises `JitError`.

    `optimize=False` skips the graph passes. `nderivs` orders of backward are compiled too; higher
    ones run operator by operator. Without `fn`, this gives a decorator.
    """

    def compiled(fn: Callable[..., Any]) -> Compiled:
        return Compiled(fn, name, optimize, nderivs, cache_size, enabled, strict)

    return compiled if fn is None else compiled(fn)
