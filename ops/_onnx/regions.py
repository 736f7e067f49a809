"""Reads and writes of views. A write goes down the view's steps, and back up with new values."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy

from dispatch import Region
from dispatch.tools.view_steps import Step, steps_of
from ops._onnx.builder import Builder, Unsupported, Value


def _ranges(step: Step) -> dict[int, range]:
    return {k: x if isinstance(x, range) else range(x, x + 1) for k, x in enumerate(step.detail)}


def _applied(g: Builder, x: Value, step: Step) -> Value:
    if step.kind == "slice":
        return g.reshape(g.slice(x, _ranges(step)), step.shape)
    if step.kind == "transpose":
        return g.transpose(x, step.detail)
    if step.kind == "pad":
        filling = (*x.shape[:-1], step.shape[-1] - x.shape[-1])
        return g.concatenate([x, g.broadcast(g.constant(0, x.dtype), filling)], x.ndim - 1)
    return (g.reshape if step.kind == "reshape" else g.broadcast)(x, step.shape)


def _spliced(g: Builder, old: Value, axis: int, span: range, new: Value) -> Value:
    """`old`, with `new` at the indices `span` of one axis."""
    if span.step < 0:
        span, new = span[::-1], g.slice(new, {axis: range(len(span))[::-1]})
    pieces, gaps = [new], len(span) - 1
    if span.step > 1 and gaps:
        # Each index but the last starts a row, whose other elements stay.
        before, after = old.shape[:axis], old.shape[axis + 1 :]
        rows = g.slice(old, {axis: range(span[0], span[-1])})
        rows = g.reshape(rows, (*before, gaps, span.step, *after))
        firsts = g.reshape(g.slice(new, {axis: range(gaps)}), (*before, gaps, 1, *after))
        rows = g.concatenate([firsts, g.slice(rows, {axis + 1: range(1, span.step)})], axis + 1)
        last = g.slice(new, {axis: range(gaps, gaps + 1)})
        pieces = [g.reshape(rows, (*before, gaps * span.step, *after)), last]
    ends = range(span[0]), range(span[-1] + 1, old.shape[axis])
    head, tail = ([g.slice(old, {axis: end})] if end else [] for end in ends)
    return g.concatenate([*head, *pieces, *tail], axis)


def with_slice(g: Builder, old: Value, ranges: dict[int, range], new: Value) -> Value:
    """`old` after a write of `new` to a slice of it, which keeps all its axes."""
    if not ranges:
        return new
    (axis, span), *rest = ranges.items()
    if any(each != range(old.shape[k]) for k, each in rest):
        new = with_slice(g, g.slice(old, {axis: span}), dict(rest), new)
    return _spliced(g, old, axis, span, new)


def _undone(g: Builder, old: Value, step: Step, new: Value) -> Value:
    if step.kind == "slice":
        ranges = _ranges(step)
        return with_slice(g, old, ranges, g.reshape(new, list(map(len, ranges.values()))))
    if step.kind == "transpose":
        return g.transpose(new, numpy.argsort(step.detail).tolist())
    if step.kind == "pad":
        return g.slice(new, {old.ndim - 1: range(old.shape[-1])})
    return g.reshape(new, old.shape)


def _in_memory(g: Builder, base: Value, region: Region) -> tuple[Value, Value]:
    """The base as a vector, and the view's places in it. The graph computes those."""
    view = region.view
    if not region.is_in_whole_elements():
        raise Unsupported(f"the view {region} reinterprets the bits of {region.base}")
    places = g.constant(region.offset // view.itemsize, numpy.int64)
    for axis, (size, stride) in enumerate(zip(view.shape, view.strides, strict=True)):
        line = g.op("Mul", g.arange(size), stride // view.itemsize)
        places = g.op("Add", places, g.reshape(line, (size,) + (1,) * (view.ndim - 1 - axis)))
    return g.reshape(g.transpose(base, region.base.order), [region.base.size]), places


def view(g: Builder, base: Value, region: Region) -> Value:
    if (steps := steps_of(region)) is None:
        return g.op("Gather", *_in_memory(g, base, region))
    for step in steps:
        base = _applied(g, base, step)
    return base


def updated(g: Builder, base: Value, region: Region, change: Callable[[Value], Value]) -> Value:
    """The base after its view has been replaced by what `change` makes of it."""
    if not region.view.size:
        return base
    if region.view.overlaps_itself():
        raise Unsupported("it writes to a view that overlaps itself")
    if (steps := steps_of(region)) is None:
        memory, places = _in_memory(g, base, region)
        new = change(g.op("Gather", memory, places))
        flat = [g.reshape(each, [math.prod(new.shape)]) for each in (places, new)]
        order = region.base.order
        memory = g.reshape(g.op("ScatterElements", memory, *flat), [base.shape[k] for k in order])
        return g.transpose(memory, numpy.argsort(order).tolist())
    stages = [base]
    for step in steps:
        stages.append(_applied(g, stages[-1], step))
    new = change(stages.pop())
    for step in reversed(steps):
        new = _undone(g, stages.pop(), step, new)
    return new


def scatter(g: Builder, base: Value, region: Region, source: Value) -> Value:
    return updated(g, base, region, lambda old: g.broadcast(g.cast(source, old.dtype), old.shape))
