"""A miss: run the function once under the tracer, and make what later calls need."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dispatch import Tensor
from dispatch.autograd.node import gradient_holder
from dispatch.storage import Value
from dispatch.tensor import value_of, wrap
from dispatch.tools import trees
from dispatch.tools.graph import Graph
from functionalize import handles
from functionalize.arguments import Arguments
from functionalize.results import Results
from fusers import passes, settings
from fusers.common.deferring.scheduler import evaluate
from fusers.compiled.containers import Passed
from fusers.compiled.guards import Guards, Outside
from fusers.compiled.replay import Replay
from fusers.compiled.schedule import Schedule
from fusers.compiled.tape import Tape
from fusers.compiled.tracing import JitTracer


@dataclass(eq=False)
class Trace:
    """What to do with the calls that fit `guards`: `replay`, or with none run the function."""

    guards: Guards
    replay: Replay | None = None
    reason: str | None = None
    # It fits only calls in which a changed input overlaps one that the function closes over.
    is_for_conflicts: bool = False
    # The function wrote to a tensor that it made and kept, which the next call may close over.
    is_provisional: bool = False
    description: str = ""
    last_used: int = 0


def untraced(reason: str) -> Trace:
    return Trace(Guards([], [], [], [], [], []), reason=reason)


class _Outline:
    """All that must be asked of the tracer before it stops."""

    def __init__(self, name: str, tracer: JitTracer, result: Any, leaves: list[Any]) -> None:
        self.results = results = Results(tracer)
        returned, self.structure = trees.flatten(result)
        self.leaves = [results.leaf(leaf, leaves) for leaf in returned]
        self.grads = [
            (tracer.inputs.index(entry), results.leaf(gradient_holder(entry.inner).value, []))
            for entry in list(tracer.grads)
        ]
        self.written = [entry for entry in tracer.inputs if entry.is_written]
        self.outputs = [each.var for each in results.fresh]
        self.outputs += [tracer.var_of(entry.inner) for entry in self.written]
        self.places = [each.place for each in results.fresh]
        self.places += [handles.place_of(entry.inner) for entry in self.written]
        self.tape = Tape(name, tracer, self.places)
        self.outputs += [var for var, _, _ in self.tape.saved]
        for entry in tracer.inputs:
            if entry.is_written:
                continue
            if handles.place_of(entry.inner) != entry.place:
                tracer.give_up("it changes whether an input requires a gradient")
            if tracer.var_of(entry.inner) is not entry.var:
                tracer.give_up("an input changed without an operator being called")
        suspects = tracer.rewritten - set(map(id, results.bases))
        if not suspects.isdisjoint(map(id, tracer.survivors())):
            gc.collect()
        self.keeps_state = not suspects.isdisjoint(map(id, tracer.survivors()))

    def values(self) -> list[Value]:
        """The graph's outputs as the traced run left them. The tape gives up its share."""
        tensors = [*self.results.bases, *[entry.inner for entry in self.written]]
        saved, self.tape.values = self.tape.values, []
        return [*map(value_of, tensors), *saved]


def _guards(tracer: JitTracer, arguments: Arguments, outline: _Outline | None) -> Guards:
    numbers = {entry: number for number, entry in enumerate(tracer.inputs)}
    outside = [
        Outside(
            numbers[owner] if (owner := tracer.grad_owners.get(x)) else weakref.ref(x.outer),
            x.outer,
            x.place is not None,
        )
        for x in tracer.inputs[len(arguments.inputs) :]
    ]
    changed = [numbers[x] for x in tracer.inputs if x.is_written or x in tracer.grads]
    if outline is None:
        return Guards(outside, [], [], [], [], changed)
    strict = {*changed, *[numbers[entry] for entry in outline.results.viewed]}
    firsts: dict[Any, int] = {}
    twins = [
        (number, first)
        for number, entry in enumerate(tracer.inputs)
        if entry.place and (first := firsts.setdefault(entry.place, number)) != number
    ]
    return Guards(
        outside,
        [(number, tracer.states[tracer.inputs[number]]) for number in sorted(strict)],
        [
            (position, handles.flags_of(tensor)[1])
            for position, tensor in enumerate(arguments.tensors)
            if arguments.owner(position) in strict
        ],
        [(numbers[entry], numbers[grad] if grad else None) for entry, grad in tracer.grads.items()],
        twins,
        changed,
    )


def _recomputed(tracer: JitTracer, replay: Replay) -> list[Value]:
    """The outputs as a hit would give them. What has effects does not run a second time."""
    assert tracer.originals is not None
    schedule, originals = replay.schedule, tracer.originals
    graph = schedule.graph
    values = [originals.get(entry.var) or value_of(entry.inner) for entry in tracer.inputs]
    drawn = [var for node in graph.nodes if node.has_effects for var in node.results]
    values += [originals[var] for var in drawn]
    evaluate(*map(wrap, values))
    if not any(node.has_effects for node in graph.nodes):
        return replay.program_for(values, bytes(len(values))).run(values)
    pure = [node for node in graph.nodes if not node.has_effects]
    schedule = Schedule(Graph(graph.inputs + drawn, pure, graph.outputs), {})
    return schedule.program([value.layout for value in values], bytes(len(values))).run(values)


def _replay(tracer: JitTracer, outline: _Outline, graph: Graph) -> Replay:
    fresh, numbers = outline.results.fresh, outline.tape.numbers
    written = [
        (tracer.inputs.index(entry), outline.places[k] != entry.place, numbers[k])
        for k, entry in enumerate(outline.written, len(fresh))
    ]
    finals = {number: output for output, (number, _, _) in enumerate(written, len(fresh))}
    return Replay(
        Schedule(graph, finals),
        outline.tape,
        [(each.layout, each.flags, numbers[k]) for k, each in enumerate(fresh)],
        [(number, moves, place if moves else None) for number, moves, place in written],
        outline.grads,
        outline.leaves,
        outline.structure,
    )


def trace_call(
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    arguments: Arguments,
    *,
    name: str,
    declared: list[Tensor],
    optimize: bool,
    compile_backward: Callable[[Callable[..., Any]], Callable[..., Any]],
) -> tuple[Any, Trace]:
    """What the call returns, and what to do next time. The function runs exactly once."""
    tracer = JitTracer(arguments)
    passed = Passed(args, kwargs, tracer.stand_ins)
    outline = replay = None
    try:
        with tracer.running():
            for tensor in declared:
                tracer.input_of(tensor)
            result = fn(*passed.args, **passed.kwargs)
            if passed.has_changed():
                tracer.give_up("it changes a list or dict that it was passed")
            inputs = [entry.outer for entry in tracer.inputs]
            guards = _guards(tracer, arguments, None)
            conflicts = guards.conflicts(inputs)
            if tracer.is_recording and not conflicts:
                outline = _Outline(name, tracer, result, trees.flatten((args, kwargs))[0])
                inputs = [entry.outer for entry in tracer.inputs]
                guards = _guards(tracer, arguments, None)
                conflicts = guards.conflicts(inputs)
        if outline and tracer.is_recording and not conflicts:
            graph = Graph(tracer.graph.inputs, tracer.graph.nodes, outline.outputs)
            is_regrouped = False
            if optimize:
                graph, is_regrouped = passes.optimise(graph, tracer.originals is not None)
            if settings.current.debug >= 2:
                settings.log(f"jit {name}: {graph}")
            outline.tape.backward = compile_backward(outline.tape.run)
            planned = _replay(tracer, outline, graph)
            values = outline.values()
            if is_regrouped:
                values.clear()
                values = _recomputed(tracer, planned)
            replay = planned
    finally:
        if replay is None:
            tracer.settle()
            passed.copy_back(tracer.restore)
    if replay is None or outline is None:
        reason = "an argument overlaps another tensor that it uses" if conflicts else tracer.reason
        trace = Trace(guards, None, reason, True) if conflicts else untraced(str(reason))
        return passed.restored(result, tracer.restore), trace
    trace = Trace(_guards(tracer, arguments, outline), replay, is_provisional=outline.keeps_state)
    places = [entry.place for entry in tracer.inputs]
    return replay.finish(arguments.tensors, inputs, places, values), trace
