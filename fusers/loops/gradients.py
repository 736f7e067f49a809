"""Runs a nest that needs a gradient, as one node of the backward graph.

The run is on copies of what it writes. If it comes to something that only Python can do, it is
thrown away, and Python makes every trip.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy

from dispatch import Layout, Tensor
from dispatch.autograd import borders, enable_grad, engine, is_grad_enabled
from dispatch.autograd.node import Edge, Node, edge_of, join_graph
from dispatch.autograd.recording import Recording
from dispatch.data.scalars import boxed
from dispatch.operators import ROLES
from dispatch.storage import get_device
from dispatch.tensor import from_array, value_of, wrap
from dispatch.tools import draws
from dispatch.tools.watch import watcher
from fusers.loops import frozen, memory, runtime
from fusers.loops.back.program import Operand
from fusers.loops.front.values import Array, Number
from fusers.loops.homes import Home, Inputs, homes_of
from fusers.loops.launching import Outcome, ending
from fusers.loops.nests import Nest
from fusers.loops.packing import slot
from fusers.loops.results import Results, is_alike
from fusers.loops.source import Loop, Source
from fusers.loops.sources import states_of
from fusers.loops.terms import OURS

_CPU = get_device("cpu")
# What a node may copy and keep, for each of the operations that it saves Python.
_BYTES_PER_OPERATION = 256


def is_mostly_copying(nest: Nest, values: Sequence[Any], work: int) -> bool:
    nbytes = sum(getattr(values[step], "nbytes", 0) for step in nest.arrays)
    is_heavier = nest.has_array_statements or len(nest.loops) > 1
    return nbytes > _BYTES_PER_OPERATION ** (1 + is_heavier) * work


class _LoopNode(Node):
    """Its inputs are each home's old value and then the numbers. Its results are the new values of
    the active homes that it writes, and then the variables at `paths`."""

    stays_open = True

    def __init__(
        self, nest: Nest, values: list[Any], homes: list[Home], loop: tuple[Source, Loop]
    ) -> None:
        self.nest, self.loop, self.homes = nest, loop, homes
        self.inputs = Inputs(nest, values, homes)
        # A loop factors no matrix, and a backward that follows lengths opens it anyway.
        self.crossing: borders.Crossing = {}
        self.paths: list[tuple[Any, ...]] = []
        # For each path, a number's variable, or an array's buffer, layout and offset.
        self.sources: list[Any] = []
        self.run: runtime.Run | None = None
        self.packed = b""
        # Of the generators that it draws from, as it found them.
        self.states: draws.States = {}
        self.lock = threading.Lock()

    def release(self) -> None:
        self.run, self.homes = None, []
        self.inputs = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<backward of the loop at line {self.loop[1].lineno} of {self.loop[0].name}>"

    def _kept_run(self) -> runtime.Run:
        if (run := self.run) is None:
            raise RuntimeError(
                "backward: the values saved by a compiled loop were freed by an earlier backward; "
                "pass retain_graph=True to that one"
            )
        return run

    def opened(self, outputs: list[int], edges: list[Edge]) -> tuple[list[Any], list[Node]]:
        self._kept_run()
        oldest = Node().sequence
        with enable_grad():
            # Copies, since a variable may end as an input, or as another variable.
            roots = [
                edge_of(ROLES.convert(each, layout)) if isinstance(each, Tensor) else None
                for each, layout in zip(self._again(*self.inputs.given), self.layouts, strict=True)
            ]
        return roots, engine.made_since(roots, oldest)

    def apply(self, gradients: list[Any], edges: list[Edge]) -> list[Any]:
        run = self._kept_run()
        are_plain = all(each is None or not memory.keys_beyond_cpu(each) for each in gradients)
        if is_grad_enabled() or watcher() or not (are_plain and memory.is_route_plain()):
            return self._in_python(gradients, edges)
        with self.lock:
            found = self._compiled(run, gradients)
        return [found.get(edge.position) for edge in edges]

    def _compiled(self, run: runtime.Run, gradients: list[Any]) -> dict[int, Tensor]:
        nest, found = self.nest, {}
        shadows: dict[int, Any] = {}
        place = 0
        for position, home in enumerate(self.homes):
            if home.is_active:
                layout = home.old.layout
                is_given = home.is_written and gradients[place] is not None
                found[position], array = (
                    memory.taken(gradients, place, layout) if is_given else memory.zeros(layout)
                )
                shadows |= home.views(array)
                place += home.is_written
            if home.final is not None:
                for step, view in home.views(memory.copy_of(home.final)[1]).items():
                    run.replace([*nest.arrays].index(step), view)
        if nest.gradient.restores_own:
            run.reset_own()
        run.give_shadows([shadows.get(step) for step in nest.arrays])
        seeds: dict[Operand, Any] = {}
        given = [0 if each is None else memory.to_read(each) for each in gradients[place:]]
        for source, gradient in zip(self.sources, given, strict=True):
            if isinstance(source, tuple):
                buffer, layout, offset = source
                memory.view_of(run.contents(buffer, layout.dtype, True), layout, offset)[...] = (
                    gradient
                )
            else:
                seeds[source] = gradient
        packed = self.packed + b"".join(slot(seeds.get(x, 0), x.type) for x in nest.gradient.seeds)
        numbers = nest.gradient.numbers
        try:
            stopped, slots = run.call(nest.code.addresses[1], packed, len(numbers))
        finally:
            run.drop_shadows()
        if stopped or run.error:
            error, run.error = run.error, None
            raise error
        positions = {x: position for position, x in enumerate(nest.operands, len(self.homes))}
        for place, each in enumerate(numbers):
            found[positions[each]] = boxed(
                numpy.frombuffer(slots, each.type, 1, place * runtime.SLOT)[0]
            )
        return found

    def _again(self, *given: Any) -> list[Any]:
        values, copies = self.inputs.filled(given)
        pairs = zip(copies, self.homes, strict=True)
        owners: list[Any] = [each for each, home in pairs if home.is_written and home.is_active]
        with draws.replayed(self.states):
            after = frozen.run_again(*self.loop, self.nest, values)
        for name, *indices in self.paths:
            owners.append(after[name])
            for index in indices:
                owners[-1] = owners[-1][index]
        return owners

    def _in_python(self, gradients: list[Any], edges: list[Edge]) -> list[Any]:
        """For a backward that is batched or watched."""
        positions = sorted(edge.position for edge in edges)
        recording = Recording("backward", self._again, self.inputs.given, positions)
        found = dict(zip(positions, recording.pull(gradients, is_last=True), strict=True))
        return [found[edge.position] for edge in edges]


def _variables(node: _LoopNode, results: Results, arrays: list[Any]) -> list[Tensor] | None:
    """New tensors for the variables that may have a gradient. None if some are views that one node
    cannot give."""
    nest = node.nest
    made: dict[Any, Tensor] = {}
    for name, value in results.handover.names.items():
        for path, leaf in results.leaves(value, (name,)):
            assert isinstance(leaf, Number | Array)
            if (key := results.key_of(leaf)) in made:
                continue
            if isinstance(leaf, Number):
                if leaf.flavour != OURS or leaf.operand not in nest.gradient.active:
                    continue
                made[key], source = boxed(results.scalar(leaf.operand)), leaf.operand
            elif (buffer := key[1]) < len(arrays):
                original = results.values[results.arrays[buffer]]
                if not key[3] and is_alike(arrays[buffer], key[2]):
                    results.stand_in(key, original)
                elif not is_alike(
                    original, Layout(arrays[buffer].shape, key[2].dtype, arrays[buffer].strides)
                ):
                    return None
                continue
            elif leaf.flavour != OURS or leaf.buffer not in nest.gradient.active:
                continue
            elif len(results.uses(buffer)) > 1 or not key[2].dense:
                return None
            else:
                made[key], source = from_array(results.contents(*key[1:]), _CPU, False), key[1:]
            results.stand_in(key, made[key])
            node.paths.append(path)
            node.sources.append(source)
    return [*made.values()]


def launch(nest: Nest, values: list[Any], source: Source, loop: Loop) -> Outcome | None:
    if (homes := homes_of(nest, values)) is None:
        return None
    news = []
    found: dict[int, Any] = {}
    for home in homes:
        if home.is_written:
            new, array = memory.copy_of(home.old)
            news.append((home, new))
        else:
            array = memory.to_keep(home.old)
        found |= home.views(array)
    arrays = [found[step] for step in nest.arrays]
    node, run = (
        _LoopNode(nest, values, homes, (source, loop)),
        nest.new_run(values, [*arrays], True),
    )
    node.states = states_of(run.callouts.sources if run.callouts else ())
    node.run, node.packed = run, nest.packing.packed(values, arrays)
    handover, slots = nest.call(run, node.packed)
    if run.error is not None and run.error is not MemoryError:
        raise run.error
    results = handover and Results(handover, slots, run, values, [*nest.arrays])
    if not (results and results.handover.names) or (
        (variables := _variables(node, results, arrays)) is None
    ):
        draws.restore(node.states)
        return None
    join_graph(
        node, node.inputs.given, [*[new for home, new in news if home.is_active], *variables]
    )
    # Backward reads nothing that was written, and whoever holds it makes the next write a copy.
    written = {step for home, _ in news for step in home.members}
    run.arrays = [None if step in written else found[step] for step in nest.arrays]
    arrays = array = None  # type: ignore[assignment]
    found.clear()
    for home, new in news:
        if any(nest.arrays[step].buffer in nest.gradient.restored for step in home.members):
            home.final = wrap(value_of(new), new.layout)
        if isinstance(home.owner, Tensor):
            ROLES.copy(home.owner, new)
        else:
            home.owner[...] = memory.to_read(new)
    for home in homes:
        home.owner = None
    return ending(results)
