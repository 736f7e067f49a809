"""A call of a plain Python function is compiled in line, in a frame of its own."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterable

from fusers.loops import steps
from fusers.loops.back.program import (
    ZERO,
    Move,
)
from fusers.loops.front.exits import Jump
from fusers.loops.front.expressions import Options
from fusers.loops.front.frames import Frame, Frames, Names, Target
from fusers.loops.front.objects import comprehensions
from fusers.loops.front.values import NONE, Thing, Value, is_none, python_int
from fusers.loops.front.writer import Unreachable
from fusers.loops.known import known
from fusers.loops.source import Source
from fusers.loops.terms import RESULT, Refusal


class AlwaysLeaves(Exception):
    """Every path through a function that is called ends at an exit."""


class Inlining(Frames):
    def run(self, body: Iterable[ast.stmt]) -> None:
        raise NotImplementedError

    def _arguments(self, function: Thing, args: list[Value], options: Options) -> Names:
        code, step = function.value.__code__, function.step or 0
        if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
            raise Refusal(f"{code.co_name} takes *args or **kwargs")
        count = code.co_argcount
        parameters = code.co_varnames[: count + code.co_kwonlyargcount]
        by_name = parameters[max(len(args), code.co_posonlyargcount) :]
        if len(args) > count or not options.keys() <= {*by_name}:
            raise Unreachable
        given = dict(zip(parameters, args, strict=False)) | options
        for place, name in enumerate(parameters):
            if name not in given:
                holder = "__defaults__" if place < count else "__kwdefaults__"
                defaults = self.taken(step, steps.attribute, holder)
                key = python_int(place - count) if place < count else Thing(name)
                given[name] = self.subscript(defaults, key)
        return {name: self.settled(each) for name, each in given.items()}

    def inlined(self, function: Thing, args: list[Value], options: Options, node: ast.AST) -> Value:
        found = known(function.value)
        if found.source is None:
            raise Refusal(f"it calls {function.value.__name__}, and {found.reason}")
        source = found.source
        if any(each.source is source for each in self.frames):
            raise Refusal(f"{source.name} calls itself")
        if "__class__" in source.free:
            raise Refusal(f"{source.name} uses super")
        assert function.step
        return self._in_frame(source, function.step, self._arguments(function, args, options), node)

    def comprehended(self, taker: str, node: ast.expr, **given: Value) -> Value:
        source = comprehensions.as_function(self.frame.source, node, taker)
        result = self._in_frame(source, self.frame.step, self.names | given, node, False)
        return self.without(result, is_none)

    def _in_frame(
        self, source: Source, step: int, names: Names, node: ast.AST, is_call: bool = True
    ) -> Value:
        caller, target = self.frame, Target(source.definition)
        frame = Frame(
            source, step, (*caller.path, node, source.definition),
            names | self.attributes(self.names), is_call and self.is_leading(node),
            target.flag.serial, [target],
        )  # fmt: skip
        line = self.line
        self.frames.append(frame)
        try:
            self.emit(Move(target.flag, ZERO))
            with self.inside(self.block):
                self.run(source.definition.body)
                if frame.names is not None:
                    target.paths[Jump.RETURN].append((self.block, frame.names | {RESULT: NONE}))
        except Refusal as refusal:
            if not is_call:
                raise
            if not refusal.is_placed:
                refusal.args = (f"in {source.name}, at line {refusal.line}, {refusal}",)
            refusal.line, refusal.is_placed = 0, True
            raise
        finally:
            self.frames.pop()
            self.line = line
        if not (paths := target.paths[Jump.RETURN]):
            raise AlwaysLeaves
        blocks = [block for block, _ in paths]
        result = self.joined(blocks, [names[RESULT] for _, names in paths])
        if frame.is_resumable:
            caller.names = self.names | {
                key: self.joined(blocks, [names[key] for _, names in paths])
                for key in sorted(self.carried)
            }
            self.returned(result)
        return result
