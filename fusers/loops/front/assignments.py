"""Assignments to variables, items and attributes. All is checked before anything is written."""

from __future__ import annotations

import ast
import inspect
import types
from collections.abc import Callable
from dataclasses import replace

from fusers.loops import inputs, steps
from fusers.loops.back.program import (
    Block,
    Load,
    walk,
)
from fusers.loops.front import arrays, elementwise, indexing, sequences
from fusers.loops.front.expressions import NAMES
from fusers.loops.front.frames import Frames
from fusers.loops.front.objects import lists
from fusers.loops.front.values import (
    UNSEEN,
    Array,
    Either,
    Lazy,
    Live,
    Pack,
    Thing,
    Value,
    described,
    has_no_items,
)
from fusers.loops.terms import Refusal


class Assignments(Frames):
    def kept(self, value: Value) -> Value:
        """A list that is made here has no identity unless it is live."""
        value = self.settled(value)
        if isinstance(value, Pack) and not value.step:
            if value.form == "list":
                self.inputs.want(value)
                raise Refusal("it keeps a list")
            for each in value.items:
                self.kept(each)
        return value

    def assign(self, targets: list[ast.expr], value: Value) -> None:
        writes: list[tuple[str, Callable[[], None]]] = []
        if len(targets) > 1 or not isinstance(targets[0], ast.Subscript):
            value = self.settled(value)

        def bind(target: ast.expr, value: Value) -> None:
            if isinstance(target, ast.Name):
                if target.id not in self.frame.source.locals:
                    raise Refusal(f"it assigns to {target.id}, which is not a local variable")
                self.frame.names = self.names | {target.id: self.kept(value)}
            elif isinstance(target, ast.Tuple | ast.List):
                count = len(target.elts)
                if any(isinstance(each, ast.Starred) for each in target.elts):
                    raise Refusal("it unpacks with *")
                items = self.cases(
                    lambda x: Pack("tuple", (*sequences.unpacked(self, x, count),)), value
                )
                for each, item in zip(target.elts, items.items, strict=True):  # type: ignore[union-attr]
                    bind(each, item)
            elif isinstance(target, ast.Subscript):
                owner, key = self._written(self.value(target.value)), self.value(target.slice)
                if isinstance(owner, Live):
                    writes.append(("", lists.write(self, owner, key, value)))
                    self.unwritten = [*self.unwritten, owner.operand]
                else:
                    writes.append((owner.type, indexing.write(self, owner, key, value)))
            elif isinstance(target, ast.Attribute):
                self._assign_attribute(target, value)

        def bind_after_writes(target: ast.expr, value: Value) -> None:
            """The writes wait until all is checked, so nothing that follows one may read it."""
            earlier, since = {type for type, _ in writes}, Block()
            start = len(self.block.body)
            plain_bind(target, value)
            since.body = self.block.body[start:]
            if any(isinstance(x, Load) and x.out.type in earlier for x in walk(since)):
                raise Refusal("one target of an assignment may depend on another")

        plain_bind, bind = bind, bind_after_writes
        unwritten = self.unwritten
        try:
            for target in targets:
                bind(target, value)
        finally:
            self.unwritten = unwritten
        for _, write in writes:
            write()

    def _written(self, owner: Value) -> Array | Live:
        """The array or list that an item is assigned of. Whose it is matters only to gradients."""
        if isinstance(owner, Either):
            owner = self.without(owner, has_no_items)
        if isinstance(owner, Either) and all(type(x) is Array for x in owner.options.values()):
            first, *rest = (each for each in owner.options.values() if isinstance(each, Array))
            if not self.is_taped and all(replace(x, flavour=first.flavour) == first for x in rest):
                return first
        if isinstance(owner, Array | Lazy):
            return arrays.in_memory(self, owner)
        if isinstance(owner, Live):
            return owner
        self.inputs.want(owner)
        raise Refusal(f"it assigns to an item of {described(owner)}")

    def update(self, node: ast.AugAssign) -> None:
        target, key = node.target, None
        if isinstance(node.op, ast.MatMult):
            raise Refusal("it uses @=")
        if isinstance(target, ast.Subscript):
            owner, key = self._written(self.value(target.value)), self.value(target.slice)
            key = self.settled(key)
            old = self.subscript(owner, key)
        else:
            old = self.value(target)
        name, value = NAMES[type(node.op)], self.value(node.value)
        options = old.options.values() if isinstance(old, Either) else ()
        if any(isinstance(x, Array | Live | Pack) for x in options):
            raise Refusal("it updates a variable that is not always the same kind of array")
        if isinstance(old, Live | Pack):
            is_local = isinstance(target, ast.Name) and target.id in self.frame.source.locals
            if not (isinstance(old, Live) and is_local and name == "add"):
                self.inputs.want(old)
                raise Refusal(f"it updates {described(old)}")
            lists.extend(self, old, value)
        elif isinstance(old, Array):
            if isinstance(target, ast.Name) and target.id not in self.frame.source.locals:
                raise Refusal(f"it assigns to {target.id}, which is not a local variable")
            if isinstance(target, ast.Attribute):
                # It is also assigned to itself.
                self._plain_owner(target)
            arrays.assign(self, old, elementwise.update(self, name, old, value))()
        elif key is None:
            self.assign([target], self.combined(node.op, old, value))
        elif isinstance(owner, Live):
            lists.write(self, owner, key, self.combined(node.op, old, value))()
        elif isinstance(old, Lazy):
            indexing.write(self, owner, key, elementwise.update(self, name, old, value))()
        else:
            indexing.write(self, owner, key, elementwise.operate(self, name, old, value))()

    def _plain_owner(self, target: ast.Attribute) -> int:
        """The step of an object to whose attribute an assignment does nothing but store."""
        owner = self.value(target.value)
        held = owner.value if isinstance(owner, Thing) else None
        found = inspect.getattr_static(type(held), target.attr, None)
        is_plain = type(type(held).__setattr__) is types.WrapperDescriptorType
        is_plain &= type(found) is types.MemberDescriptorType or not hasattr(found, "__set__")
        is_instance = held is not None and not isinstance(held, type | types.ModuleType)
        if not (isinstance(owner, Thing) and owner.step and is_plain and is_instance):
            raise Refusal(f"it assigns to the attribute {target.attr}")
        return owner.step

    def _assign_attribute(self, target: ast.Attribute, value: Value) -> None:
        step = self._plain_owner(target)
        if not self.frame.is_resumable:
            raise Refusal("a function that assigns to an attribute is called inside an expression")
        if self.inputs.take(step, steps.attribute, target.attr) is UNSEEN:
            raise Refusal(f"it makes the attribute {target.attr}")
        key = inputs.attribute_key(step, target.attr)
        self.inputs.assigned[key] = step, target.attr
        self.is_settled &= key in self.carried
        self.frame.names = self.names | {key: self.kept(value)}
