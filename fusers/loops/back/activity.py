"""Which of a program's variables and buffers may depend on an input that needs a gradient."""

from __future__ import annotations

from collections import defaultdict

from fusers.loops.back import program as p
from fusers.loops.back.builder import is_inexact
from fusers.loops.back.program import Operand, Program, Var


def active_in(
    program: Program, inputs: set[Operand], aliases: list[tuple[Operand, Operand]]
) -> set[Operand]:
    """`aliases` are pairs of buffers on the same memory. Buffers that one variable may stand for
    are all active, or none is."""
    onward: dict[Operand, list[Operand]] = defaultdict(list)
    pairs = [(var, home) for var, found in p.homes(program).items() for home in found]
    for first, second in (*pairs, *aliases):
        onward[first].append(second)
        onward[second].append(first)
    for each in p.walk(program.body):
        sources: tuple[Operand, ...] = ()
        match each:
            case p.Let(target):
                sources = p.flow_of(each)
            case p.Load(target, source) | p.Move(target, source) | p.Sum(target, source):
                sources = (source,)
            case p.Store(target, _, source):
                sources = (source,)
            case p.Product(target, left, right, _, True):
                sources = left[0], right[0]
        for source in sources:
            onward[source].append(target)
    active, stack = set(inputs), list(inputs)
    while stack:
        for var in onward.pop(stack.pop(), ()):
            if var not in active and isinstance(var, Var) and is_inexact(var.type.lstrip("*")):
                active.add(var)
                stack.append(var)
    return active
