"""One factoring's stretch, and the second derivatives that it gives."""

from __future__ import annotations

import contextlib
import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy
from numpy.linalg import LinAlgError

from dispatch.autograd.escapes import LostGradientError
from dispatch.autograd.node import Edge, Node, cut, zeros
from dispatch.autograd.readers import Detour, source
from dispatch.autograd.recording import Recording
from dispatch.transforms.attaching import attach
from ops._core.base import Tensor
from ops._core.convert import cast
from ops._elementwise import copysign, cos, exp
from ops._matrices import spectra
from ops._matrices.lapack import finite_part
from ops._matrices.probing import factorings, tangents
from ops._matrices.probing.factorings import is_any
from ops._matrices.probing.tangents import Parts, Push
from ops._matrices.spectra import Findings
from ops._primitives.creation import arange

Place = tuple[Node, int]
Tangents = dict[Place, Tensor]

# How a rule says that it has no second derivative, or none here.
REFUSALS = LinAlgError, NotImplementedError, LostGradientError


class Course(NamedTuple):
    """Of a backward: the calls that it has opened, the ranks of its nodes from the oldest up, and
    the ranks of those whose hooks may change a gradient."""

    detours: Mapping[Node, Detour]
    ranks: dict[Node, int]
    hooked: list[int]

    def place(self, edge: Edge) -> Place:
        edge = source(edge, self.detours)
        return edge.node, edge.output


def edges_of(node: Node) -> list[Edge]:
    """The rule of `weighted` takes the factors for functions of the matrix. A node that gathers a
    view's gradient computes nothing."""
    if node.op is spectra.weighted:
        return [edge for edge in node.edges if edge.position < 2]
    return node.edges if node.op or hasattr(node, "crossing") else []


def _may_be_users(node: Node) -> bool:
    """Such a rule may cut what it is given from the graph, and so pass for a constant."""
    return node.op is None or node.op is attach or not node.op.trusted


def _sum(*terms: Any) -> Any:
    found = [each for each in terms if each is not None]
    return sum(found[1:], found[0]) if found else None


def _terms(tangents: Parts, gradients: Parts) -> list[Any]:
    """Those of the inner product of the two."""
    pairs = zip(tangents, gradients, strict=True)
    return [finite_part((x.conj() * y).real) for x, y in pairs if x is not None and y is not None]


class Stretch:
    """The nodes that one factoring's turn reaches, and those that lead to them from its factors."""

    def __init__(self, start: Node, near: list[Tensor], course: Course, is_small: bool) -> None:
        self.start, self.course, self.is_small = start, course, is_small
        self.salts = itertools.count(1)
        self.kind, (values, *self.vectors) = factorings.factors(start)
        spread, *self.ramps = near[:3]
        self.eps, self.pairs = numpy.finfo(values.dtype).eps, near[3:]
        self.places = [(start, k) for k in factorings.outputs(start)]
        blanks = [zeros(start.layouts[k], start.device) for _, k in self.places]
        self.products = Recording("backward", lambda *x: self._products(self.vectors, x), blanks)
        self.turns = self._turned(self.pairs)
        self.noise = {at: self._blurred(x, self._rounded(x)) for at, x in self.turns.items()}
        # The turn of a function of the values cancels only as well as they tie.
        self.noise[self.places[0]] = 4 * spread
        # Oldest first: the edges that lead back to the factors, and the map from their tangents.
        self.pushes: dict[Node, tuple[list[Edge], Push]] = {}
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

    def _largest(self, x: Any) -> Any:
        """For each matrix of a stack, as long as its axes are still the first."""
        sizes, batch = abs(finite_part(x)), self.vectors[0].shape[:-2]
        whole = sizes.max(initial=0)
        if not batch or x.shape[: len(batch)] != batch:
            return whole
        own = sizes.max(tuple(range(len(batch), x.ndim)), keepdims=True, initial=0)
        # A few numbers may all be small by chance.
        return own + whole * self._eps(x) ** (2 / 3)

    def _exceeds(self, turn: Any, noise: Any) -> bool:
        return is_any(abs(turn) > self._largest(noise))

    def _rounded(self, x: Any) -> Any:
        """Noise for the elements that should be zeros, and are errors of the largest."""
        if x is None:
            return None
        return self._uneven(x) * (self._largest(x) * self._eps(x) ** (2 / 3))

    def _blurred(self, turn: Any, noise: Any = None) -> Any:
        error = turn * self._uneven(turn) * math.sqrt(self._eps(turn))
        return finite_part(_sum(error, noise))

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
        given = [known.get(self.course.place(edge)) for edge in edges]
        found = push(given) if any(each is not None for each in given) else []
        return {(node, k): each for k, each in enumerate(found) if each is not None}

    def _add(self, node: Node) -> None:
        edges = [edge for edge in edges_of(node) if self.course.place(edge) in self.noise]
        if not edges:
            return
        outputs = factorings.outputs(node) or range(len(node.layouts))
        layouts = [each if k in outputs else None for k, each in enumerate(node.layouts)]
        self.refused.add(node)
        if node.op in factorings.known and factorings.near(node):
            return
        with contextlib.suppress(*REFUSALS):
            push = tangents.transposed(node, edges, layouts)
            if not _may_be_users(node) or self._transposes(node, edges, push):
                found = push([self.noise[self.course.place(edge)] for edge in edges])
                self.noise |= {
                    (node, k): finite_part(x) for k, x in enumerate(found) if x is not None
                }
                self.pushes[node] = edges, push
                self.refused.remove(node)

    def _transposes(self, node: Node, edges: list[Edge], push: Push) -> bool:
        """The gradients are small, so that a rule which clips them is still linear."""
        ways = [self._uneven(edge.layout) for edge in edges]
        seeds = [each and self._uneven(each) * 2**-12 for each in node.layouts]
        pushed = _terms(push(ways), seeds)
        pulled = _terms(ways, tangents.back(node, seeds, edges))
        misfit = sum(each.sum() for each in pushed) - sum(each.sum() for each in pulled)
        bounds = [abs(each).sum() * math.sqrt(self._eps(each)) for each in pulled]
        return not bounds or not is_any(abs(misfit) > sum(bounds))

    def take(self, node: Node) -> list[Place]:
        """Add a node that reads a turning value. Returns its results that turn too."""
        new, ranks = [node], self.course.ranks
        self.seen.add(node)
        for each in new:
            inputs = {self.course.place(edge)[0] for edge in edges_of(each)} - self.seen
            inputs = {x for x in inputs if ranks.get(x, -1) > ranks[self.start]}
            self.seen |= inputs
            new += inputs
        for each in sorted(new, key=ranks.__getitem__):
            self._add(each)
        self.reached[node] = None
        found = {} if node in self.refused else self._push(node, self.turns)
        found = {at: turn for at, turn in found.items() if self._exceeds(turn, self.noise[at])}
        self.turns |= found
        self.noise |= {at: self._blurred(turn, self.noise[at]) for at, turn in found.items()}
        return [*found]

    # Backward, once it has passed the whole stretch.

    def _place(self, node: Node, what: Edge | int) -> Place:
        return (node, what) if isinstance(what, int) else self.course.place(what)

    def _back(self, node: Node, given: Parts, edges: list[Edge], known: Tangents) -> list[Any]:
        """The tangents of the gradients that a node sends, from those of the ones that it got."""
        if node not in self.gradients:
            is_sent = any(each is not None for each in given)
            return tangents.back(node, given, edges) if is_sent else [None] * len(edges)
        moving = {
            (slot, item): known[at]
            for what, slot, item, _ in tangents.held(node)
            if (at := self._place(node, what)) in known
        }
        return tangents.back_moved(node, self.gradients[node], given, moving, edges)

    def _is_closed(self) -> bool:
        """Whether the turn changes no gradient but those of its own factors."""
        course = self.course
        read = {course.place(edge)[0] for node in self.pushes for edge in edges_of(node)}
        if all(x is self.start or x in self.pushes or x not in course.ranks for x in read):
            return True
        turns: dict[Place, Any] = defaultdict(lambda: None)
        noise: dict[Place, Any] = defaultdict(lambda: None)
        queued = {self.start, *self.reached}
        waiting = [(-course.ranks[node], node) for node in self.reached]
        heapq.heapify(waiting)
        while waiting:
            node = heapq.heappop(waiting)[1]
            places = [(node, k) for k in range(len(node.layouts))]
            given, errors = ([known.pop(at, None) for at in places] for known in (turns, noise))
            pairs = [pair for pair in zip(given, errors, strict=True) if pair[0] is not None]
            if node not in self.pushes and not any(itertools.starmap(self._exceeds, pairs)):
                continue
            edges = [edge for edge in edges_of(node) if course.place(edge)[0] in course.ranks]
            if not edges or node in self.refused:
                return False
            for k, gradient in enumerate(self.gradients.get(node, ())):
                errors[k] = _sum(errors[k], self._rounded(gradient))
            sent = (
                self._back(node, given, edges, self.turns),
                self._back(node, errors, edges, self.noise),
            )
            for at, turn, error in zip(map(course.place, edges), *sent, strict=True):
                turns[at] = _sum(turns[at], turn)
                noise[at] = _sum(noise[at], error if turn is None else self._blurred(turn, error))
                if at[0] not in queued:
                    queued.add(at[0])
                    heapq.heappush(waiting, (-course.ranks[at[0]], at[0]))
        return True

    def _probe(self, known: Tangents, is_whole: bool) -> list[Any]:
        """The tangents of the factors' gradients, given those of the factors, to which it adds the
        rest. Unless it `is_whole`, only the parts that turn near vectors are right."""
        for node in self.pushes:
            known |= self._push(node, known)
        return self._pulled(known, is_whole)

    def _pulled(self, known: Tangents, is_whole: bool) -> list[Any]:
        sent: Tangents = {}
        for node in reversed(self.pushes if is_whole else self.reached):
            edges = self.pushes[node][0]
            edges = [x for x in edges if is_whole or self.course.place(x) in self.turns]
            given = [sent.pop((node, k), None) for k in range(len(node.layouts))]
            for edge, term in zip(edges, self._back(node, given, edges, known), strict=True):
                at = self.course.place(edge)
                sent[at] = _sum(sent.get(at), term)
        return [*map(sent.get, self.places)]

    def _errors(self) -> Tangents:
        """Rounding errors, in units of `eps`. Each saved value adds its own, so that `log(1 + w)`
        has that of 1, and `sqrt(w)` has not."""
        known: Tangents = {}
        for node in self.pushes:
            held = [(self._place(node, what), x) for what, _, _, x in tangents.held(node)]
            own = {at: finite_part(x * self._uneven(x)) for at, x in held if at in self.noise}
            known |= {at: _sum(known.get(at), x) for at, x in own.items() if at[0] is not node}
            pushed = {at: finite_part(x) for at, x in self._push(node, known).items()}
            known |= {x: _sum(pushed.get(x), own.get(x)) for x in pushed | own if x[0] is node}
        return known

    def _of_products(self, known: Tangents, grads: Parts, by_grads: Parts) -> list[Tensor]:
        by_vectors = [*map(known.get, self.places[1:])]
        return tangents.moved(self._products, (self.vectors, grads), (by_vectors, by_grads))

    def examine(self, gradients: Parts, is_recorded: bool) -> Findings:
        """Along the second ramp all the vectors turn too, which must change no limit."""
        # Of a rule that cuts its saved values, only a change in the turn itself would show.
        is_blind = any(x.op is None or (_may_be_users(x) and x.edges[1:]) for x in self.reached)
        if is_blind or not self.refused.isdisjoint(self.reached) or not self._is_closed():
            return Findings()
        grads = [
            zeros(self.start.layouts[k], self.start.device)
            if gradients[k] is None
            else cut(gradients[k])
            for _, k in self.places
        ]
        # Most often the readers leave out the tied vectors at once. A seed has no reader.
        is_idle = self.gradients.keys().isdisjoint(self.reached) and len(self.turns) < len(grads)
        pairs = zip(grads[1:], self.turns.values(), strict=False)
        if is_idle and not any(self._exceeds(x * turn, self._rounded(x)) for x, turn in pairs):
            return Findings(is_probed=True)
        first, second = ({self.places[0]: ramp} for ramp in self.ramps)
        second |= self._turned([True] * len(self.pairs))
        moves = self._probe(first, is_recorded)
        probes = self._of_products(first, grads, moves)
        probes += self._of_products(second, grads, self._probe(second, False))
        if self.is_small:
            probes += self._of_products({}, grads, self._pulled(self._errors(), False))
        ranks, last = self.course.ranks, next(reversed(self.reached), self.start)
        is_hooked = any(ranks[self.start] <= each <= ranks[last] for each in self.course.hooked)
        # Near values weight their vectors if they change what those cancel in, or else, where the
        # weights are flat, their own gradient.
        signs = [x for at, x in first.items() if at[0] in self.reached and at not in self.turns]
        signs += [moves[0] * self.ramps[0]] if is_recorded and moves[0] is not None else []
        is_weighted = (is_recorded or is_hooked) and any(is_any(x != 0) for x in signs)
        # A limit knows nothing of what a hook does to the gradients.
        return Findings() if is_weighted and is_hooked else Findings(probes, True, is_weighted)
