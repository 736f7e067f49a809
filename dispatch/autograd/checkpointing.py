"""`checkpoint`: a stretch of the backward graph is dropped, and rebuilt when backward needs it."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy
from numpy.lib.array_utils import byte_bounds

from dispatch import state
from dispatch.autograd import borders, engine
from dispatch.autograd.leaves import stop_being_leaf
from dispatch.autograd.node import Edge, Node, cut, edge_of, join_graph
from dispatch.autograd.readers import Trail
from dispatch.autograd.running import is_grad_enabled
from dispatch.autograd.states import Paths, State, kept
from dispatch.autograd.tape import Tape
from dispatch.data.aliasing import root_of
from dispatch.kernels.transforming import level_of, plain_tensor
from dispatch.keys import DispatchKeySet, local_state
from dispatch.levels import Level, innermost, open_stack
from dispatch.reads.guard import Guard
from dispatch.reads.reading import Reads
from dispatch.tensor import Tensor, is_scalar, read, snapshot, value_of
from dispatch.tools import draws
from dispatch.tools.user_calls import call_for_user
from dispatch.tools.watch import watcher

_T = TypeVar("_T")
# A second run of these would change gradients, or would find them changed.
_ON_GRADIENTS = frozenset({"backward", "grad", "register_hook", "requires_grad_", "retain_grad"})
# Each checkpoint follows those inside it, and runs them again. Halving a loop this often leaves
# 65,536 pieces, so a deeper one has little to save, and is a plain call.
DEEPEST = 16
_depth = ContextVar("checkpoints_around", default=0)


def _overlapping(leaves: list[Any]) -> list[tuple[Any, Any]]:
    """The bases and arrays under more than one argument, each with a copy. The second run gets
    separate arguments, so it would not see a write to one in another."""
    distinct = {id(each): each for each in leaves}.values()
    bases = [root_of(each) for each in distinct if isinstance(each, Tensor)]
    counts = Counter(map(id, bases))
    found: list[Any] = [*{id(base): base for base in bases if counts[id(base)] > 1}.values()]
    memory: list[Any] = [(each, each) for each in distinct if isinstance(each, numpy.ndarray)]
    memory += [
        (base, value.device.export(value, False))
        for base in bases
        if base.device == "cpu" and (value := value_of(base)).is_shared
    ]
    extents = [(*byte_bounds(array), owner) for owner, array in memory if array.size]
    end, furthest = 0, None
    for low, high, owner in sorted(extents, key=lambda extent: extent[0]):
        found += [furthest, owner] * (low < end)
        if high > end:
            end, furthest = high, owner
    return [(each, kept(each)) for each in {id(each): each for each in found}.values()]


def _agree(first: Tensor, again: Tensor) -> bool:
    first, again = plain_tensor(first), plain_tensor(again)
    if (first.shape, first.dtype) != (again.shape, again.dtype):
        return False
    if first.device == "meta" or numpy.array_equal(old := read(first), new := read(again)):
        return True
    # BLAS may round differently from one call to the next.
    with numpy.errstate(all="ignore"):
        scale = abs(old).max(initial=0, where=numpy.isfinite(old))
        slack = 4 * numpy.finfo(old.dtype).eps * scale
        return numpy.allclose(old, new, rtol=0, atol=slack, equal_nan=True)


def _is_unchanged(tensor: Any, before: Any) -> bool:
    if isinstance(tensor, numpy.ndarray):
        return bool(tensor.tobytes() == before.tobytes())
    if value_of(tensor) is value_of(before) or tensor.device == "meta":
        return True
    return value_of(tensor).is_shared and read(tensor).tobytes() == read(before).tobytes()


@contextlib.contextmanager
def _inside(depth: int) -> Iterator[None]:
    """Run the function of a checkpoint that has `depth` others around it."""
    token = _depth.set(depth + 1)
    try:
        yield
    finally:
        _depth.reset(token)


@contextlib.contextmanager
def _keys_as(included: DispatchKeySet, excluded: DispatchKeySet) -> Iterator[None]:
    """Route calls as they were routed when these were the thread's sets."""
    now = local_state()
    with (
        state.include(included - now.included),
        state.allow(now.excluded - excluded),
        state.exclude(excluded | (now.included - included)),
    ):
        yield


@contextlib.contextmanager
def _drawing_again(states: draws.States) -> Iterator[None]:
    """Backward may be under a `vmap`, whose samples must all get the first run's numbers."""
    sources = {id(source): source for source in states}
    tables = [getattr(level, "generators", None) for level in open_stack()]
    added = [(table, sources.keys() - table) for table in tables if table is not None]
    try:
        for table, _ in added:
            table.update(sources)
        with draws.replayed(states):
            yield
    finally:
        for table, keys in added:
            for key in keys:
                table.pop(key, None)


@contextlib.contextmanager
def _recording_on(tape: Level, outer: Level | None) -> Iterator[None]:
    """Backward mostly comes after its tape has closed, but inside the levels around that."""
    with contextlib.ExitStack() as stack:
        if not tape.is_open:
            stack.push(tape.open_inside(outer if outer and outer.is_open else None))
        yield


class _FirstRun(Reads):
    """Finds all that a second run depends on, apart from the state that it is passed."""

    def __init__(self, roots: list[Any]) -> None:
        super().__init__(call_for_user, roots)
        # By the id of each base that the function reaches: it, and a snapshot.
        self.bases: dict[int, tuple[Tensor, Tensor]] = {}
        self.guards: list[tuple[Guard, list[Any], list[Tensor]]] = []

    def meet(self, item: Any) -> bool:
        if isinstance(item, Tensor):
            if watcher() and is_scalar(item) and not edge_of(item):
                self.refuse("it reads a scalar that is a tensor only while it is traced")
            base = root_of(item)
            if id(base) not in self.bases:
                self.bases[id(base)] = base, snapshot(base)
        elif isinstance(item, numpy.random.Generator | numpy.random.RandomState):
            draws.note_draw(item)
            return True
        return getattr(item, "__qualname__", "").startswith(("Generator.", "RandomState."))

    def skipped(self, guard: Guard, roots: list[Any]) -> None:
        tensors: list[Tensor] = []
        guard.check(roots, tensors)
        self.guards.append((guard, roots, tensors))
        for tensor in tensors:
            self.meet(tensor)

    def can_repeat(self) -> bool:
        """Call this when the function has returned."""
        guard = self.finish()
        # A generator's state does not count its children.
        if guard is None or not self.attributes.isdisjoint({*_ON_GRADIENTS, "spawn"}):
            return False
        makers = [each for each in self.found if getattr(each, "__module__", "") == "ops.random"]
        if any(getattr(each, "__name__", "") in ("default_rng", "RandomState") for each in makers):
            return False
        self.skipped(guard, self.roots)
        return all(_is_unchanged(*pair) for pair in self.bases.values()) and all(
            guard.check(roots, []) is not None for guard, roots, _ in self.guards
        )

    def reaches(self, part: int) -> bool:
        """Whether the function also came to a part of its state by a way that is guarded."""
        return part in self.numbers or any(part in map(id, roots) for _, roots, _ in self.guards)


class _Checkpoint(Node):
    """Stands for all that one call recorded. Its edges are those that left that stretch."""

    def __init__(
        self, run: _FirstRun, call: Any, fixed: set[int], states: draws.States, oldest: int
    ) -> None:
        self.guards, self.bases = run.guards, list(run.bases.values())
        # The function and its arguments as they were. The parts that are `fixed` are no copies.
        self.call, self.fixed, self.name = call, fixed, getattr(call[0], "__name__", "the function")
        self.states, self.oldest, self.keys = states, oldest, local_state()
        self.depth = _depth.get()
        # Inside `vmap` or `jvp`, this is the graph that it is part of. Any beneath stay whole.
        self.tape = innermost()
        self.outer, self.stays_open = self.tape and self.tape.outer, self.tape is None
        # The first run has reported its errors, but may have caught those that raise.
        self.errors: dict[str, Any] = {
            kind: mode if mode == "raise" else "ignore" for kind, mode in numpy.geterr().items()
        }
        # Each base that the call made, or wrote, by the path to its first view afterwards.
        self.results: dict[int, Tensor] = {}
        self.numbering: Paths = {}

    def __repr__(self) -> str:
        return "<backward of checkpoint>"

    def _is_outside(self, node: Node) -> bool:
        return node.sequence < self.oldest or node.is_leaf

    def join(self, after: State, older: set[int], views: list[Edge]) -> None:
        """Have the new bases among the results come from this node. `older` are the others' ids."""
        bases: dict[int, Tensor] = {}
        roots, self.numbering = [], after.numbering
        for place, leaf in after.tensors().items():
            if id(base := root_of(leaf)) in older or id(base) in bases:
                continue
            if level_of(base) is not self.tape and self.tape is not None:
                continue
            if (edge := edge_of(base)) and not self._is_outside(edge.node):
                bases[id(base)], self.results[place] = base, cut(base)
                roots.append(edge)
        oldest = self.oldest
        inner = [node for node in engine.reachable(roots, oldest) if node.sequence >= oldest]
        self.crossing = borders.crossing(inner[::-1], roots)
        # To ask only in backward would take one more run.
        self.live = {x for x in self.crossing if x.when_recorded or borders.may_start(inner, x)}
        leaving = {
            (edge.node, edge.output): edge
            for node in inner
            for edge in node.edges
            if edge.node.sequence < oldest or edge.node.is_leaf
        }
        # The first run read each view of a view from its base. The second reads it from a snapshot.
        leaving |= {(edge.node, edge.output): edge for edge in views}
        join_graph(self, (), [stop_being_leaf(base) for base in bases.values()])
        self.edges.extend(leaving.values())

    def _changed(self) -> RuntimeError:
        return RuntimeError(
            f"checkpoint: {self.name} would give other results when backward ran it again; pass "
            "it as arguments whatever it reads that changes before backward"
        )

    def _reads_the_same(self) -> bool:
        for guard, roots, before in self.guards:
            tensors: list[Tensor] = []
            if guard.check(roots, tensors) is None or [*map(id, tensors)] != [*map(id, before)]:
                return False
        return all(_is_unchanged(*pair) for pair in self.bases)

    def _run_again(self) -> list[Edge]:
        if self.call is None:
            raise RuntimeError(
                "backward: the arguments saved by checkpoint were freed by an earlier backward; "
                "pass retain_graph=True to that one"
            )
        if self.tape is None:
            with _drawing_again(self.states):
                return self._roots_again()
        with _recording_on(self.tape, self.outer), draws.replayed(self.states):
            return self._roots_again()

    def _roots_again(self) -> list[Edge]:
        if not self._reads_the_same():
            raise self._changed()
        entry = State(self.call, self.fixed)
        call = entry.copy(entry.kept_arrays())
        with _keys_as(*self.keys), numpy.errstate(**self.errors), _inside(self.depth):
            leaves = State((call_for_user(*call), call), (), self.numbering).tensors()
        roots = []
        for place, first in self.results.items():
            again = leaves.get(place)
            base = root_of(again) if isinstance(again, Tensor) else None
            if base is None or not _agree(first, base) or not (root := edge_of(base)):
                raise self._changed()
            roots.append(root)
        return roots

    def apply(self, gradients: list[Any], edges: list[Edge]) -> list[Any]:
        return self.apply_within(gradients, edges, None)[1]

    def _rebuilt(self) -> tuple[list[Edge], list[Node], set[Node]]:
        """The roots of a second run, all the nodes that it reaches, and those that are not its."""
        start = Node().sequence
        roots = self._run_again()
        nodes = engine.reachable(roots, self.oldest)
        outside = {x for x in nodes if x.sequence < (start if x.is_leaf else self.oldest)}
        # A tensor that has become a leaf since the first run gets no gradient from it.
        later = {node for node in outside if node.sequence > self.sequence}
        if not outside - later <= {edge.node for edge in self.edges}:
            raise self._changed()
        return roots, nodes, outside

    def may_start(self, trail: Trail) -> bool:
        return trail in self.live

    def opened(self, outputs: list[int], edges: list[Edge]) -> tuple[list[Edge], list[Node]]:
        roots = self._rebuilt()[0]
        return roots, engine.made_since(roots, self.oldest)

    def apply_within(
        self, gradients: list[Any], edges: list[Edge], hooks: Sequence[Any] | None
    ) -> tuple[list[Any], list[Any]]:
        roots, nodes, outside = self._rebuilt()
        wanted = {edge.node for edge in edges}
        # Not through the others: this node's own edges would then count that path twice.
        nodes = [node for node in nodes if node in wanted or node not in outside]
        return engine.run_within(nodes, roots, gradients, edges, is_grad_enabled(), hooks)

    def release(self) -> None:
        self.call, self.guards, self.bases = None, [], []
        self.results, self.numbering = {}, {}


def _is_differentiated_beneath(tape: Level, results: Iterable[Tensor]) -> bool:
    """By another graph, or by two levels of `jvp`. Those would follow both runs, and take their
    lengths and factors for different ones. A graph beneath keeps the values anyway."""
    outer = [each for each in open_stack() if each is not tape]
    return (
        any(isinstance(each, Tape) for each in outer)
        or sum(hasattr(each, "tangent") for each in outer) > 1
        or any(edge_of(plain_tensor(each)) for each in results)
    )


def checkpoint(fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T:
    """`fn(*args, **kwargs)`, keeping for backward only its arguments and results.

    Backward calls `fn` again on the arguments as they were, and with the same random numbers.
    Tensors that `fn` closes over get their gradients too. If `fn` has other effects than changing
    its arguments or its own object, it runs once, and keeps its whole graph.
    """
    if not callable(fn):
        raise TypeError(f"checkpoint: expected a function, got a {type(fn).__name__}")
    level, tracer = innermost(), watcher()
    is_captured = tracer is not None and (tracer.needs_graph or level is not None)
    is_recorded = is_grad_enabled() and isinstance(level, Tape | None)
    if not is_recorded or is_captured or (depth := _depth.get()) >= DEEPEST:
        plain: _T = call_for_user(fn, args, kwargs)
        return plain
    call = fn, args, kwargs
    entry = State(call)
    given, copies = list(entry.arrays.values()), entry.kept_arrays()
    overlapping = _overlapping(given)
    views = [each for each in given if isinstance(each, Tensor) and each.base is not None]
    on_graph = [each for each in views if level is None or level_of(root_of(each)) is level]
    view_edges = [edge for each in on_graph if (edge := edge_of(copies[id(each)]))]
    run, states, oldest = _FirstRun(entry.roots), draws.States(), Node().sequence
    with draws.recorded(states), _inside(depth):
        draws.note_draw(numpy.random)
        result: _T = run.call(call, {})
    if not run.can_repeat() or not all(_is_unchanged(*pair) for pair in overlapping):
        return result
    fixed = {part: entry.parts[part][0] for part in filter(run.reaches, entry.parts)}
    if not all(map(entry.is_intact, fixed)):
        return result
    try:
        as_it_was = entry.copy(copies | fixed)
    except RecursionError:
        # A registered class, whose objects cannot be made before their children, is in a cycle.
        return result
    after = State((result, call))
    if level is not None and _is_differentiated_beneath(level, after.tensors().values()):
        return result
    older = {*run.bases, *[id(root_of(each)) for each in views]}
    node = _Checkpoint(run, as_it_was, {*fixed}, states, oldest)
    node.join(after, older, view_edges)
    return result
