"""How the readers of tied vectors would respond as the tie comes apart.

    (v * log(w) @ v.T)[0, 1]        at diag(1, 1, 2), `v` and `w` get zeros, and yet it has a slope
    v * diag(v.T @ a @ v) @ v.T     the gradients of this look like those of a projector

The factors' gradients hide both slopes, but second derivatives show them. Take the loss as a
function of the values, the vectors and all else that it reads. It has no turn at the tie (see
ties.py). If that stays so as all else moves, the missing quotient is the limit as the values part.
If it does not, as in the second line, backward raises.

Second derivatives are needed only where a turn of the vectors shows. So a *stretch* follows one
turn forward through the graph until it cancels, as it does in `v @ v.T`, and stops there. Beside
the turn goes its *noise*: the tangent of errors somewhat larger than rounding would make.

All this costs many times the backward of the stretch, and runs only if some values are near.
"""

from __future__ import annotations

import contextlib
import functools
import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy
from numpy.linalg import LinAlgError

from dispatch import Operator
from dispatch.autograd import is_grad_enabled, no_grad, readers
from dispatch.autograd.escapes import LostGradientError
from dispatch.autograd.node import Edge, Node, cut, zeros
from dispatch.autograd.readers import Detour, Opened, Trail, on_the_way, source, way_of
from dispatch.autograd.recording import Recording
from dispatch.kernels.transforming import plain_tensor
from dispatch.tensor import read
from dispatch.tools.watch import watcher
from dispatch.tools.watcher import Misfit
from ops._core.base import Tensor
from ops._core.convert import cast
from ops._core.library import define
from ops._elementwise import copysign, cos, exp, isfinite, select_where
from ops._matrices import spectra, tangents, ties
from ops._matrices.products import on_host
from ops._matrices.spectra import Findings
from ops._matrices.tangents import Parts
from ops._primitives.creation import arange
from ops._primitives.stacks import as_stacks

Place = tuple[Node, int]
Tangents = dict[Place, Tensor]
Outputs = Sequence[int]

_factorings: dict[Operator | None, tuple[Callable[[Node], str], Callable[[Node], Outputs]]] = {}
# What the rule of a factoring is told, while it runs.
findings: ContextVar[Findings] = ContextVar("keyfuse_findings")
# How a rule says that it has no second derivative, or none here.
_REFUSALS = LinAlgError, NotImplementedError, LostGradientError


def _assume(xp: Any, flags: Any, answer: bool) -> Any:
    if bool(flags.any()) != answer:
        raise Misfit(
            "this graph has a backward through the vectors of a matrix, and was recorded where its "
            "values did not tie as they do now; record it at a matrix like this one"
        )
    return xp.asarray(answer)


_assumed = define(
    "assumed(Tensor flags, bool answer) -> Tensor", kernel=_assume, meta=lambda *_: ((), bool)
)
_near_pairs = define(
    "near_pairs(Tensor values, str kind, int count, bool is_complex) -> Tensor[]",
    kernel=on_host(ties.near_pairs),
    batching=as_stacks("ops::near_pairs"),
    meta=lambda values, kind, count, _: [
        ((), bool),
        *[values] * 3,
        *[(shape, bool) for shape in ties.pair_shapes(values, count)],
    ],
)


def _is_any(flags: Any, is_costly: bool = False) -> bool:
    """In any sample of a batch. The work for yes is right for no too, so a trace checks only a no,
    unless that work `is_costly`."""
    flags, tracer = plain_tensor(flags), watcher()
    if flags.device == "meta":
        return False
    with tracer.aside() if tracer else contextlib.nullcontext():
        answer = bool(read(flags).any())
    if tracer and (not answer or (is_costly and not tracer.needs_graph)):
        _assumed(flags, answer)
    return answer


def _exceeds(turn: Any, noise: Any) -> bool:
    return _is_any(abs(turn) > abs(noise).max(initial=0))


def _finite(x: Any) -> Any:
    return select_where(isfinite(x), x, 0)


def _sum(*terms: Any) -> Any:
    found = [each for each in terms if each is not None]
    return sum(found[1:], found[0]) if found else None


def register(op: Operator, kind: Callable[[Node], str], outputs: Callable[[Node], Outputs]) -> None:
    """Of an operator whose rule is `by_factors`: the kind of its first argument, and which of its
    results are the values and then any vectors."""
    _factorings[op], readers.trails[op], readers.rerouters[op] = (kind, outputs), _TRAIL, _reroute


def _outputs(node: Node) -> Outputs:
    return _factorings[node.op][1](node) if node.op in _factorings else ()


def _has_vectors(node: Node) -> bool:
    return len(_outputs(node)) > 1


def _factors(node: Node) -> tuple[str, list[Tensor]]:
    assert node.op
    results = node.saved_at(len(node.op.schema.arguments))
    return _factorings[node.op][0](node), [cut(results[k]) for k in _outputs(node)]


def _near(node: Node) -> list[Tensor] | None:
    """What `ties.near_pairs` gives after its flag, if that is set."""
    kind, (values, *vectors) = _factors(node)
    is_oblong = len(vectors) == 2 and vectors[0].shape[-2] != vectors[1].shape[-1]
    is_complex = any(each.dtype.kind == "c" for each in vectors)
    is_any, *found = _near_pairs(values, kind, 1 + (kind == "singular") + is_oblong, is_complex)
    return found if _is_any(is_any, True) else None


class _Stretch:
    """The nodes that one factoring's turn reaches, and those that lead to them from its factors."""

    def __init__(self, start: Node, near: list[Tensor], graph: _Follower) -> None:
        self.start, self.graph, self.salts = start, graph, itertools.count(1)
        self.kind, (values, *self.vectors) = _factors(start)
        spread, *self.ramps = near[:3]
        self.eps, self.pairs = numpy.finfo(values.dtype).eps, near[3:]
        self.places = [(start, k) for k in _outputs(start)]
        blanks = [zeros(start.layouts[k], start.device) for _, k in self.places]
        self.products = Recording("backward", lambda *x: self._products(self.vectors, x), blanks)
        self.turns = self._turned(self.pairs)
        self.noise = {at: self._blurred(x, self._rounded(x)) for at, x in self.turns.items()}
        # The turn of a function of the values cancels only as well as they tie.
        self.noise[self.places[0]] = 4 * spread
        # Oldest first: the edges that lead back to the factors, and the map from their tangents.
        self.pushes: dict[Node, tuple[list[Edge], Callable[[Parts], list[Any]]]] = {}
        self.seen, self.refused = {start}, set[Node]()
        self.reached: dict[Node, None] = {}
        # Of the nodes whose rules read saved values, once backward has passed them.
        self.gradients: dict[Node, Parts] = {}

    def _products(self, vectors: Parts, grads: Parts) -> list[Tensor]:
        return spectra.products_of(self.kind, vectors, grads)

    def _uneven(self, like: Any) -> Any:
        """Numbers of about 1, with no pattern that a program could have by chance."""
        angles = arange(float(like.size), device=self.start.device) + math.sqrt(next(self.salts))
        angles = (angles * angles).reshape(like.shape)
        if like.dtype.kind == "c":
            return cast(exp(1j * angles), like.dtype)
        return cast(copysign(1, cos(angles)) + cos(angles), like.dtype)

    def _eps(self, x: Tensor) -> float:
        return float(max(self.eps, numpy.finfo(x.dtype).eps))

    def _rounded(self, x: Any) -> Any:
        """Noise for the elements that should be zeros, and are errors of the largest."""
        if x is None:
            return None
        return self._uneven(x) * (abs(_finite(x)).max(initial=0) * self._eps(x) ** (2 / 3))

    def _blurred(self, turn: Any, noise: Any = None) -> Any:
        error = turn * self._uneven(turn) * math.sqrt(self._eps(turn))
        return _finite(_sum(error, noise))

    def _turned(self, pairs: Parts) -> Tangents:
        """A tangent of the vectors that turns these pairs, each at some rate."""
        rates = [self._uneven(each) for each in self.products.outputs]
        if self.kind != "general":
            rates[:2] = map(spectra.skew, rates[:2])
        found: Parts = self.products.pull([x * y for x, y in zip(rates, pairs, strict=True)])
        return dict(zip(self.places[1:], found[1:], strict=True))

    # Forward, before backward starts.

    def _push(self, node: Node, known: Tangents) -> Tangents:
        edges, push = self.pushes[node]
        given = [known.get(self.graph.place(edge)) for edge in edges]
        found = push(given) if any(each is not None for each in given) else []
        return {(node, k): each for k, each in enumerate(found) if each is not None}

    def _add(self, node: Node) -> None:
        edges = [edge for edge in _edges(node) if self.graph.place(edge) in self.noise]
        if not edges:
            return
        outputs = _outputs(node) or range(len(node.layouts))
        layouts = [each if k in outputs else None for k, each in enumerate(node.layouts)]
        if node.op in _factorings and _near(node):
            self.refused.add(node)
            return
        try:
            self.pushes[node] = edges, tangents.transposed(node, edges, layouts)
            self.noise |= {at: _finite(x) for at, x in self._push(node, self.noise).items()}
        except _REFUSALS:
            self.pushes.pop(node, None)
            self.refused.add(node)

    def take(self, node: Node) -> list[Place]:
        """Add a node that reads a turning value. Returns its results that turn too."""
        new, ranks = [node], self.graph.ranks
        self.seen.add(node)
        for each in new:
            inputs = {self.graph.place(edge)[0] for edge in _edges(each)} - self.seen
            inputs = {x for x in inputs if ranks.get(x, -1) > ranks[self.start]}
            self.seen |= inputs
            new += inputs
        for each in sorted(new, key=ranks.__getitem__):
            self._add(each)
        self.reached[node] = None
        found = {} if node in self.refused else self._push(node, self.turns)
        found = {at: turn for at, turn in found.items() if _exceeds(turn, self.noise[at])}
        self.turns |= found
        self.noise |= {at: self._blurred(turn, self.noise[at]) for at, turn in found.items()}
        return [*found]

    # Backward, once it has passed the whole stretch.

    def _back(self, node: Node, given: Parts, edges: list[Edge], known: Tangents) -> list[Any]:
        """The tangents of the gradients that a node sends, from those of the ones that it got."""
        parts = [tangents.back(node, given, edges)] if any(x is not None for x in given) else []
        if gradients := self.gradients.get(node):
            moving = {
                (slot, item): known[at]
                for what, slot, item in tangents.held(node)
                if (at := self.graph.place(what) if type(what) is Edge else (node, what)) in known
            }
            parts += [tangents.back_as_saved_move(node, gradients, edges, moving)] if moving else []
        return [_sum(*[each[k] for each in parts]) for k in range(len(edges))]

    def _is_closed(self) -> bool:
        """Whether the turn changes no gradient but those of its own factors."""
        graph = self.graph
        turns: dict[Place, Any] = defaultdict(lambda: None)
        noise: dict[Place, Any] = defaultdict(lambda: None)
        queued = {self.start, *self.reached}
        waiting = [(-graph.ranks[node], node) for node in self.reached]
        heapq.heapify(waiting)
        while waiting:
            node = heapq.heappop(waiting)[1]
            places = [(node, k) for k in range(len(node.layouts))]
            given, errors = ([known.pop(at, None) for at in places] for known in (turns, noise))
            pairs = [pair for pair in zip(given, errors, strict=True) if pair[0] is not None]
            if node not in self.pushes and not any(itertools.starmap(_exceeds, pairs)):
                continue
            edges = [edge for edge in _edges(node) if graph.place(edge)[0] in graph.ranks]
            if not edges or node in self.refused:
                return False
            for k, gradient in enumerate(self.gradients.get(node, ())):
                errors[k] = _sum(errors[k], self._rounded(gradient))
            sent = (
                self._back(node, given, edges, self.turns),
                self._back(node, errors, edges, self.noise),
            )
            for at, turn, error in zip(map(graph.place, edges), *sent, strict=True):
                turns[at] = _sum(turns[at], turn)
                noise[at] = _sum(noise[at], error if turn is None else self._blurred(turn, error))
                if at[0] not in queued:
                    queued.add(at[0])
                    heapq.heappush(waiting, (-graph.ranks[at[0]], at[0]))
        return True

    def _probe(self, known: Tangents, grads: Parts) -> list[Tensor]:
        """The tangents of the products, given those of the factors, to which it adds the rest."""
        for node in self.pushes:
            known |= self._push(node, known)
        sent: Tangents = {}
        for node in reversed(self.reached):
            # What goes along another edge cannot turn the vectors.
            edges = [edge for edge in _edges(node) if self.graph.place(edge) in self.turns]
            given = [sent.pop((node, k), None) for k in range(len(node.layouts))]
            for edge, term in zip(edges, self._back(node, given, edges, known), strict=True):
                at = self.graph.place(edge)
                sent[at] = _sum(sent.get(at), term)
        places, count = self.places[1:], len(self.vectors)
        primals = [*self.vectors, *grads[1:]]
        given = [*map(known.get, places), *map(sent.get, places)]
        given = [0 * x if y is None else y for x, y in zip(primals, given, strict=True)]
        return tangents.moved(
            lambda *x: self._products(x[:count], [grads[0], *x[count:]]), primals, given
        )

    def examine(self, gradients: Parts, is_recorded: bool) -> Findings:
        """Along the second ramp all the vectors turn too, which must change no limit."""
        if any(node.op is None or node in self.refused for node in self.reached):
            return Findings()
        if not self._is_closed():
            return Findings()
        if self.gradients.keys().isdisjoint(self.reached) and len(self.turns) == len(self.vectors):
            return Findings(is_probed=True)
        grads = [
            zeros(self.start.layouts[k], self.start.device)
            if gradients[k] is None
            else cut(gradients[k])
            for _, k in self.places
        ]
        first, second = ({self.places[0]: ramp} for ramp in self.ramps)
        second |= self._turned([True] * len(self.pairs))
        probes = self._probe(first, grads) + self._probe(second, grads)
        ends = [x for at, x in first.items() if at[0] in self.reached and at not in self.turns]
        return Findings(probes, True, is_recorded and any(_is_any(x != 0) for x in ends))


def _edges(node: Node) -> list[Edge]:
    """The rule of `weighted` takes the factors for functions of the matrix."""
    return [x for x in node.edges if x.position < 2] if node.op is spectra.weighted else node.edges


class _Follower:
    """Is shown the nodes of a backward, oldest first, and finds each factoring's stretch."""

    def __init__(self, detours: Mapping[Node, Detour]) -> None:
        self.detours = detours
        self.ranks: dict[Node, int] = {}
        self.stretches: list[_Stretch] = []
        self.turning: dict[Place, list[_Stretch]] = defaultdict(list)

    def place(self, edge: Edge) -> Place:
        edge = source(edge, self.detours)
        return edge.node, edge.output

    def __call__(self, node: Node) -> list[int]:
        """Which of its results turn."""
        self.ranks[node] = len(self.ranks)
        inputs = map(self.place, _edges(node)) if self.stretches else ()
        fed = {each: None for at in inputs for each in self.turning.get(at, ())}
        is_start = _has_vectors(node)
        if not (fed or is_start):
            return []
        with no_grad():
            found = [(each, at) for each in fed for at in each.take(node)]
            if is_start and (near := _near(node)):
                self.stretches.append(own := _Stretch(node, near, self))
                found += [(own, at) for at in own.turns]
        for each, at in found:
            self.turning[at].append(each)
        return [output for _, (_, output) in found]


_TRAIL = Trail(lambda start: bool(_near(start)), _has_vectors, narrowed=_Follower)


def _noting(stretch: _Stretch, node: Node, way: Detour, gradients: Any, edges: list[Edge]) -> Any:
    stretch.gradients[node] = [each if each is None else cut(each) for each in gradients]
    return way.apply(gradients, edges)


def _examining(stretch: _Stretch, way: Detour, gradients: Any, edges: list[Edge]) -> Any:
    found, is_recorded = Findings(), is_grad_enabled()
    with no_grad(), contextlib.suppress(*_REFUSALS):
        found = stretch.examine(gradients, is_recorded)
    token = findings.set(found)
    try:
        return way.apply(gradients, edges)
    finally:
        findings.reset(token)


def _reroute(nodes: list[Node], targets: set[Node] | None, detours: dict[Node, Detour]) -> bool:
    follower = _Follower(detours)
    follower.ranks |= zip(targets or (), itertools.count(-1, -1))
    for node in on_the_way(nodes, targets):
        if type(detours.get(node)) is not Opened:
            follower(node)
    for stretch in follower.stretches:
        steps = {stretch.start: functools.partial(_examining, stretch)}
        for node in stretch.pushes:
            if node.op is not None and any(tangents.held(node)):
                steps[node] = functools.partial(_noting, stretch, node)
        for node, step in steps.items():
            way = way_of(node, detours)
            detours[node] = Detour(way.edges, functools.partial(step, way))
    return bool(follower.stretches)
