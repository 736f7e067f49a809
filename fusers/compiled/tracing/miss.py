"""A miss: run the function once under the tracer, and make what later calls need."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy

from dispatch import Tensor
from dispatch.autograd.leaves import gradient_holder
from dispatch.data.scalars import as_numbers
from dispatch.operators import ROLES, dispatch_arranged
from dispatch.reads.guard import Guard, Test
from dispatch.reads.values import token_of
from dispatch.storage import Value
from dispatch.tensor import device_of, region_of, value_of, wrap
from dispatch.tools import trees
from dispatch.tools.graph import Graph
from functionalize import handles
from functionalize.arguments import grouped
from functionalize.results import Results
from fusers import passes, settings
from fusers.common.deferring.scheduler import evaluate
from fusers.compiled.containers import Passed
from fusers.compiled.replaying.replay import Replay
from fusers.compiled.replaying.schedule import Schedule
from fusers.compiled.signature import Call
from fusers.compiled.trace import Trace, state_of
from fusers.compiled.tracing.numbers import replace_scalars
from fusers.compiled.tracing.spans import Spans
from fusers.compiled.tracing.tape import Tape
from fusers.compiled.tracing.tracer import JitTracer

LARGEST_JOURNAL = 1 << 26
# Of a result.
DEEPEST, MOST_PARTS = 100, 100_000


@dataclass
class Options:
    name: str
    optimize: bool
    compile_backward: Callable[[Callable[..., Any]], Callable[..., Any]]
    declared: list[Tensor] = field(default_factory=list)


class Verdict(NamedTuple):
    """A trace, or why there is none. If that `is_transient`, another call may have one."""

    trace: Trace | None
    reason: str = ""
    is_transient: bool = False


def _is_rebuilt(item: Any) -> bool:
    """Whether a hit can make the like of a result from its children alone."""
    kind = type(item)
    if kind in trees.registered:
        data = trees.objects_in((trees.registered[kind][0](item)[1],), lambda x: type(x) is tuple)
        return all(token_of(each) is not None for each in data)
    return trees.is_branch(item) or (trees.is_declared(kind) and not hasattr(kind, "__del__"))


def _why_no_tree(result: Any, is_leaf: Callable[[Any], bool]) -> str | None:
    """Why a hit cannot build the like of a result from its leaves."""
    seen: dict[int, Any] = {}
    waiting = [(result, 0)]
    for item, depth in waiting:
        if is_leaf(item) or not (found := trees.opened(item)):
            continue
        if id(item) in seen and not isinstance(item, tuple):
            return "it returns one list, dict or object twice"
        if depth == DEEPEST or len(waiting) > MOST_PARTS:
            return f"its result is nested over {DEEPEST} deep, or has over {MOST_PARTS:,} parts"
        seen[id(item)] = item
        waiting += [(each, depth + 1) for each in found[1]]
    return None


class _Outline:
    """What a call that has returned amounts to. Any step here may make the tracer give up."""

    def __init__(self, tracer: JitTracer, call: Call, options: Options) -> None:
        self.tracer, self.options = tracer, options
        grads = [grad for grad in tracer.grads.values() if grad is not None]
        self.tensors = [*call.arguments.tensors, *tracer.reads.tensors, *options.declared, *grads]
        self._check_inputs()
        self.arguments = self.as_at_entry(lambda: grouped(self.tensors))
        if self.arguments.is_unusual:
            tracer.give_up("it reaches a view that strides cannot express")

    def as_at_entry(self, function: Callable[[], Any]) -> Any:
        moved = list(self.tracer.places)
        return handles.with_places([x.base for x in moved], [x.place for x in moved], function)

    def _check_inputs(self) -> None:
        for entry in self.tracer.inputs:
            if not self.tracer.check(entry) and entry in self.tracer.grads:
                self.tracer.give_up("it changes whether an input requires a gradient")

    def _check_fresh(self, arrays: list[Any]) -> None:
        """A hit makes each of these arrays and each new base by itself, and with no `.grad`."""
        tracer, bases = self.tracer, self.results.bases
        if len(set(map(id, arrays))) < len(arrays):
            tracer.give_up("it returns one array twice")
        if any(gradient_holder(base).value is not None for base in bases):
            tracer.give_up("it returns a new tensor that has a .grad")
        others = arrays + [each for each in tracer.reads.found if type(each) is numpy.ndarray]
        for value in map(value_of, bases):
            if value.is_shared and value.device.name == "cpu":
                memory = value.device.export(value, False)
                if any(numpy.may_share_memory(memory, each) for each in others):
                    tracer.give_up("it returns a tensor on the memory of a NumPy array")
                others.append(memory)

    def describe(self, result: Any, passed: Passed) -> None:
        tracer, known = self.tracer, self.tracer.reads.numbers
        self.spans = spans = Spans(tracer, self.arguments)
        self.results = results = Results(tracer, self.tensors, known, spans.locate)

        def is_leaf(branch: Any) -> bool:
            return id(passed.original(branch)) in known or not _is_rebuilt(branch)

        if reason := _why_no_tree(result, is_leaf):
            tracer.give_up(reason)
            return
        returned, self.structure = trees.flatten(result, is_leaf, deep=True)
        self.leaves = [results.leaf(passed.original(leaf)) for leaf in returned]
        self._check_fresh([x for x in returned if type(x) is numpy.ndarray and id(x) not in known])
        positions = {id(each): position for position, each in enumerate(self.tensors)}
        if any(id(entry.base) not in positions for entry in tracer.grads):
            tracer.give_up("its backward reaches the base of a view that it was given")
        self.grads = [
            (positions.get(id(x.base), 0), results.leaf(gradient_holder(x.base).value))
            for x in tracer.grads
        ]
        self.places = [each.place for each in results.fresh]
        written = [spans.entries[number] for number in spans.finals]
        self.moves = [tracer.places[entry] != entry.place for entry in written]
        self.places += [
            tracer.places[entry] if moves else None
            for entry, moves in zip(written, self.moves, strict=True)
        ]
        self.tape = Tape(self.options.name, tracer, spans, self.places)
        outputs = [*[each.var for each in results.fresh], *spans.finals.values()]
        self.graph = spans.graph(outputs + [var for var, _, _ in self.tape.saved])
        if any(entry.is_disturbed and spans.is_whole(entry) for entry in tracer.inputs):
            tracer.interfered("an input changed without an operator being called")

    def replay(self, graph: Graph) -> Replay:
        fresh, numbers, finals = self.results.fresh, self.tape.numbers, self.spans.finals
        outputs = {number: output for output, number in enumerate(finals, len(fresh))}
        return Replay(
            Schedule(graph, outputs, any(self.moves) or bool(self.grads)),
            self.tape,
            [(each.layout, each.flags, numbers[k]) for k, each in enumerate(fresh)],
            list(zip(finals, self.moves, numbers[len(fresh) :], strict=True)),
            self.grads,
            self.leaves,
            self.structure,
        )

    def trace(self, guard: Guard, replay: Replay) -> Trace:
        arguments, steps = self.arguments, self.tracer.reads.steps
        with_grads = [arguments.owner(position) for position, _ in self.grads]
        strict = sorted({*self.spans.finals, *self.spans.viewed, *with_grads})
        arrays = [number for number, step in enumerate(steps) if step.test == Test.ARRAY]
        trace = Trace(
            guard,
            replay,
            key=arguments.key,
            declared=self.options.declared,
            grads=[
                (position, grad is not None)
                for (position, _), grad in zip(self.grads, self.tracer.grads.values(), strict=True)
            ],
            states=self.as_at_entry(lambda: [(k, state_of(arguments.inputs[k])) for k in strict]),
            readonly=[
                (position, handles.flags_of(tensor)[1])
                for position, tensor in enumerate(self.tensors)
                if arguments.owner(position) in strict
            ],
            twins=self.spans.twins(),
            arrays=arrays,
        )
        constants = {var for var in replay.schedule.graph.use_counts() if var.constant is not None}
        trace.nbytes = sum(steps[number].expected[0].nbytes for number in arrays)
        trace.nbytes += sum(var.layout.nbytes for var in constants)
        return trace

    def values(self) -> list[Value | None]:
        """The graph's outputs as the traced run left them. The inputs have theirs."""
        return [*map(value_of, self.results.bases), *[None] * len(self.moves), *self.tape.values]

    def _original(self, number: int) -> Value:
        entry, tensor = self.spans.entries[number], self.arguments.inputs[number]
        assert self.tracer.originals is not None
        value = self.tracer.originals.get(entry.var) or value_of(entry.base)
        if self.spans.vars[number] is entry.var:
            return value
        args = (wrap(value, entry.var.layout), region_of(tensor))
        return value_of(dispatch_arranged(ROLES.view_copy, device_of(tensor).key, args))

    def recomputed(self, replay: Replay) -> list[Value]:
        """The outputs as a hit would give them. What has effects does not run a second time."""
        assert self.tracer.originals is not None
        graph = replay.schedule.graph
        drawn = [var for node in graph.nodes if node.has_effects for var in node.results]
        values = [self._original(number) for number in range(len(graph.inputs))]
        values += [self.tracer.originals[var] for var in drawn]
        evaluate(list(map(wrap, values)))
        if not any(node.has_effects for node in graph.nodes):
            return replay.program_for(values, bytes(len(values))).evaluate(values)
        pure = [node for node in graph.nodes if not node.has_effects]
        schedule = Schedule(Graph(graph.inputs + drawn, pure, graph.outputs), {})
        return schedule.program([x.layout for x in values], bytes(len(values))).evaluate(values)


def _conclude(
    tracer: JitTracer, call: Call, passed: Passed, options: Options, result: Any
) -> tuple[Any, Trace | None]:
    """The trace, and the result as a hit would give it: with the same bits, and from one node."""
    guard = tracer.reads.finish()
    if guard is None:
        return result, None
    outline = _Outline(tracer, call, options)
    if tracer.is_recording:
        outline.describe(result, passed)
    if not tracer.is_recording:
        return result, None
    graph, is_regrouped = outline.graph, False
    if options.optimize:
        graph, is_regrouped = passes.optimise(graph, tracer.originals is not None)
    if settings.current.debug >= 2:
        settings.log(f"jit {options.name}: {graph}")
    outline.tape.backward = options.compile_backward(outline.tape.run)
    replay, values = outline.replay(graph), outline.values()
    outline.tape.values = []
    if replay.schedule.journal_bytes > LARGEST_JOURNAL:
        tracer.give_up("its random draws and users' kernels give too much to keep for a second try")
        return result, None
    trace, inputs, found = (
        outline.trace(guard, replay),
        outline.arguments.inputs,
        tracer.reads.found,
    )
    is_disturbed = any(entry.is_disturbed for entry in tracer.inputs)
    if not (is_regrouped or replay.has_places) or is_disturbed or trace.conflicts(inputs, found):
        return result, trace
    if is_regrouped:
        values[:] = outline.recomputed(replay)
    places = outline.as_at_entry(lambda: replay.new_places(inputs))
    return replay.adopt(outline.arguments, found, values, places), trace


def trace_call(
    fn: Callable[..., Any], twin: Callable[..., Any], call: Call, passed: Passed, options: Options
) -> tuple[Any, Verdict]:
    """What the call returns, and what to do next time. The function's twin runs exactly once."""
    tracer = JitTracer(fn, call.roots)

    def run() -> tuple[Any, Trace | None]:
        for tensor in (*call.arguments.tensors, *options.declared):
            tracer.add_input(handles.root_of(tensor))
        result = tracer.reads.call(passed.args, passed.kwargs, twin)
        if passed.has_changed():
            tracer.give_up("it changes a list or dict that it was passed")
        if not tracer.is_recording:
            return result, None
        # Tags last only while the tracer runs, but the route is the plain one again.
        tracer.watch.stop()
        return handles.locked(lambda: _conclude(tracer, call, passed, options, result))

    def leave_numbers() -> None:
        replace_scalars([each for ref in tracer.made.values() if (each := ref()) is not None])

    try:
        result, trace = tracer.run(run)
    except Exception:
        leave_numbers()
        raise
    else:
        if trace is None:
            # A list or a dict may be held elsewhere too, and so is changed where it is.
            result = result if isinstance(result, list | dict) else as_numbers(result)
            leave_numbers()
        return result, Verdict(trace, tracer.reason or "", tracer.is_transient)
    finally:
        tracer.release()
