"""Expressions: operators, comparisons, subscripts and attributes."""

from __future__ import annotations

import ast
import inspect
import operator
import types
from collections.abc import Callable
from functools import partial
from typing import Any

from dispatch import Operator
from fusers.loops import steps
from fusers.loops.back.program import FALSE, TRUE, Operand
from fusers.loops.front import (
    array_calls,
    arrays,
    elementwise,
    indexing,
    modular,
    python_numbers,
    reductions,
    sequences,
)
from fusers.loops.front.objects import comprehensions, lists
from fusers.loops.front.values import (
    NONE,
    Array,
    Kinds,
    Lazy,
    Live,
    Number,
    Pack,
    Thing,
    Value,
    described,
    is_none,
    python_bool,
)
from fusers.loops.front.writer import Writer
from fusers.loops.inputs import Inputs
from fusers.loops.sources import drawn_by, library_of
from fusers.loops.steps import Foreign
from fusers.loops.terms import PYTHON, PYTHON_TYPES, TOO_LARGE, Refusal

NAMES: dict[type, str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide",
    ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.Pow: "power",
    ast.LShift: "left_shift", ast.RShift: "right_shift", ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor", ast.USub: "negative", ast.UAdd: "positive",
    ast.Invert: "invert", ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater",
    ast.GtE: "greater_equal", ast.Eq: "equal", ast.NotEq: "not_equal",
}  # fmt: skip
Options = dict[str, Value]
# What a class may have under a name that an instance's attribute is read by.
_PLAIN_MEMBERS = (types.FunctionType, types.MemberDescriptorType, staticmethod, classmethod)


def home_of(function: Any) -> str:
    if type(function) is types.FunctionType:
        return str(function.__globals__.get("__name__"))
    return str(type(function).__module__)


class Expressions(Writer):
    def __init__(self, given: Inputs, known: Kinds, is_taped: bool) -> None:
        super().__init__(given, known, is_taped)
        # The users' operators that it has inlined, on which no kernel may be registered.
        self.operators: set[Operator] = set()
        self.has_matrix_products = False
        # The call that is being made, once its arguments are evaluated.
        self.call: ast.Call | None = None

    def variable(self, name: str) -> Value:
        raise NotImplementedError

    def attribute(self, step: int, name: str) -> Value:
        raise NotImplementedError

    def comprehended(self, taker: str, node: ast.expr, **given: Value) -> Value:
        raise NotImplementedError

    def settled(self, value: Value) -> Value:
        if isinstance(value, Pack) and value.form == "list" and self.inputs.live and not value.step:
            return lists.new_list(self, value.items)
        if isinstance(value, Pack) and value.form in sequences.ITERATORS:
            raise Refusal(f"it keeps the iterator that {value.form} gives")
        return arrays.in_memory(self, value) if isinstance(value, Lazy) else value

    def taken(self, parent: int, access: Callable[[Any, Any], Any], key: Any) -> Value:
        return self.usable(self.inputs.take(parent, access, key))

    def usable(self, value: Value) -> Value:
        if isinstance(value, Thing) and value.step:
            kind = self.inputs.kind(value.step)
            if isinstance(kind, Foreign):
                raise Refusal(kind.reason)
        return self.bound(value)

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value):
                return (
                    python_numbers.literal(value)
                    if type(value) in PYTHON_TYPES
                    else (NONE if value is None else Thing(value))
                )
            case ast.Name(name):
                return self.variable(name)
            case ast.Tuple(items):
                return Pack("tuple", tuple(map(self.settled, self.spread(items))))
            case ast.List(items):
                given = self.spread(items)
                return Pack("list", tuple(x if _is_display(x) else self.settled(x) for x in given))
            case ast.ListComp():
                return self.comprehended("list", node)
            case comprehensions.Checked():
                node.check(self, checked := self.value(node.value))
                return checked
            case ast.Slice(start, stop, step):
                return Pack(
                    "slice", tuple(self.value(x) if x else NONE for x in (start, stop, step))
                )
            case ast.BinOp() if (number := modular.constant_of(node)) is not None:
                return python_numbers.literal(number)
            case ast.BinOp(ast.BinOp(), ast.BitAnd() | ast.Mod()):
                tree = modular.as_mask(node)
                found = {x: self.value(x) for x in (*modular.leaves(tree.left), tree.right)}
                if tree is not node and not all(map(modular.is_whole, found.values())):
                    raise Refusal(TOO_LARGE)
                return modular.reduced(self, tree, found, self.combined)
            case ast.BinOp(left, sign, right):
                return self.combined(sign, self._operand(left), self._operand(right))
            case ast.UnaryOp(ast.Not()):
                return python_bool(self.condition(node))
            case ast.UnaryOp(unary, operand):
                return elementwise.operate(self, NAMES[type(unary)], self.value(operand))
            case ast.Compare(left, tests, rest):
                return self._chain(self.value(left), tests, rest)
            case ast.BoolOp(logic, values):
                return self._logic(isinstance(logic, ast.And), values)
            case ast.IfExp(test, chosen, other):
                holds = self.condition(test)
                return self.choose(holds, lambda: self.value(chosen), lambda: self.value(other))
            case ast.Subscript(owner, key):
                return self.subscript(self.value(owner), self.value(key))
            case ast.Attribute(owner, name):
                return self.cases(lambda x: self.member(x, name, node), self.value(owner))
            case ast.Call():
                return self.call_of(node)
        raise Refusal(
            f"it has {_CONSTRUCTS.get(type(node), f'a {type(node).__name__} expression')}"
        )

    def _operand(self, node: ast.expr) -> Value:
        """`z.real` is a view, but an operator only reads it."""
        if not (isinstance(node, ast.Attribute) and node.attr in ("real", "imag")):
            return self.value(node)
        owner, name = self.value(node.value), node.attr
        if not (isinstance(owner, Array | Lazy) and owner.type[0] == "c"):
            return self.cases(lambda x: self.member(x, name, node), owner)
        type = "f4" if owner.type == "c8" else "f8"
        return arrays.mapped(
            arrays.lazy(self, owner), type, lambda x: elementwise.part(self, x, name)
        )

    def spread(self, nodes: list[ast.expr]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self.value(node))
            elif isinstance(items := self.value(node.value), Pack) and items.form in (
                "tuple",
                "list",
            ):
                values += items.items
            else:
                raise Refusal(f"it unpacks {described(items)} with *")
        return values

    def condition(self, node: ast.expr) -> Operand:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return self.negation(self.condition(node.operand))
        if not isinstance(node, ast.BoolOp):
            return elementwise.truth(self, self.value(node))
        is_and = isinstance(node.op, ast.And)
        result = self.condition(node.values[0])
        for each in node.values[1:]:
            found = self.choose(
                result if is_and else self.negation(result),
                lambda each=each: python_bool(self.condition(each)),  # type: ignore[misc]
                lambda: python_bool(FALSE if is_and else TRUE),
            )
            assert isinstance(found, Number)
            result = found.operand
        return result

    def _logic(self, is_and: bool, nodes: list[ast.expr]) -> Value:
        first = self.value(nodes[0])
        if len(nodes) == 1:
            return first
        holds = elementwise.truth(self, first)
        goes_on = holds if is_and else self.negation(holds)
        return self.choose(goes_on, lambda: self._logic(is_and, nodes[1:]), lambda: first)

    def _chain(self, left: Value, tests: list[ast.cmpop], rest: list[ast.expr]) -> Value:
        right = self.value(rest[0])
        result = self._compared(tests[0], left, right)
        if len(tests) == 1:
            return result
        holds = elementwise.truth(self, result)
        return self.choose(holds, lambda: self._chain(right, tests[1:], rest[1:]), lambda: result)

    def _compared(self, test: ast.cmpop, left: Value, right: Value) -> Value:
        if isinstance(test, ast.Is | ast.IsNot):
            fixed, other = (left, right) if _is_singleton(left) else (right, left)
            if not _is_singleton(fixed):
                raise Refusal("it uses `is` on something other than None, True or False")

            def is_it(x: Value) -> Value:
                same: Operand = TRUE if is_none(x) and is_none(fixed) else FALSE
                if isinstance(fixed, Number) and isinstance(x, Number) and _is_bool(x):
                    same = x.operand if fixed.known else self.negation(x.operand)
                return python_bool(same if isinstance(test, ast.Is) else self.negation(same))

            return self.cases(is_it, other, may_be_none=True)
        if isinstance(test, ast.In | ast.NotIn):
            if lists.code_point(left) and isinstance(right, Thing) and type(right.value) is str:
                right = Pack("tuple", tuple(map(Thing, right.value)))
            if not (isinstance(right, Pack) and right.form in ("tuple", "list")):
                raise Refusal(f"it looks for something in {described(right)}")
            equal = [self._compared(ast.Eq(), left, each) for each in right.items]
            if not isinstance(left, Thing):
                # A NaN is in a tuple if it is the same object.
                self.check(elementwise.truth(self, self._compared(ast.NotEq(), left, left)))
            found = self.any(elementwise.truth(self, each) for each in equal)
            return python_bool(found if isinstance(test, ast.In) else self.negation(found))
        name = NAMES[type(test)]
        if all(isinstance(x, Thing) and type(x.value) is str for x in (left, right)):
            texts = left.value, right.value  # type: ignore[union-attr]
            return python_numbers.literal(python_numbers.OPERATORS[name](*texts))
        if (first := lists.code_point(left)) and (second := lists.code_point(right)):
            left, right = first, second
        return elementwise.operate(self, name, left, right)

    def combined(self, sign: ast.operator, left: Value, right: Value) -> Value:
        if (is_list(left) or is_list(right)) and isinstance(sign, ast.Add | ast.Mult):
            self.inputs.want()
            sides = self.settled(left), self.settled(right)
            if any(isinstance(each, Live) for each in sides):
                return self.cases(partial(lists.combined, self, NAMES[type(sign)]), *sides)
        if not isinstance(sign, ast.MatMult):
            return elementwise.operate(self, NAMES[type(sign)], left, right)
        self._note_product([left, right])
        return self.cases(lambda x, y: reductions.product(self, operator.matmul, x, y), left, right)

    def _note_product(self, sides: list[Value]) -> None:
        self.has_matrix_products |= all(len(getattr(x, "shape", ())) == 2 for x in sides)

    def subscript(self, owner: Value, key: Value) -> Value:
        def one(owner: Value) -> Value:
            if isinstance(owner, Array | Lazy):
                return indexing.read(self, arrays.in_memory(self, owner), key)
            if isinstance(owner, Pack):
                return sequences.subscript(self, owner, key)
            if isinstance(owner, Live) and isinstance(key, Pack) and key.form == "slice":
                return lists.sliced(self, owner, key)
            if isinstance(owner, Live):
                return lists.item(self, owner, arrays.as_index(self, key, True))
            if isinstance(owner, Thing) and owner.step and type(owner.value) is dict:
                name = key.value if isinstance(key, Thing) else getattr(key, "known", None)
                if type(name) in (str, int):
                    return self.taken(owner.step, steps.item, name)
            self.inputs.want(owner)
            raise Refusal(f"it indexes {described(owner)}")

        return self.cases(one, owner)

    def member(self, owner: Value, name: str, node: ast.AST) -> Value:
        if isinstance(owner, Number | Array | Lazy):
            return array_calls.member(self, owner, name)
        if isinstance(owner, Pack):
            fields = getattr(self.inputs.values[owner.step], "_fields", ()) if owner.step else ()
            if name in fields:
                return owner.items[fields.index(name)]
        if not (isinstance(owner, Thing) and owner.step):
            raise Refusal(f"it uses .{name} of {described(owner)}")
        kind = type(owner.value)
        if not (isinstance(owner.value, types.ModuleType) or _is_draw(owner.value, name)):
            found = inspect.getattr_static(owner.value, name, steps.MISSING)
            if type(found) is property and not isinstance(owner.value, type):
                holder = self.inputs.take(owner.step, steps.class_attribute, name)
                assert isinstance(holder, Thing) and holder.step
                return self.called(
                    self.taken(holder.step, steps.attribute, "fget"), [owner], {}, node
                )
            is_computed = hasattr(type(found), "__get__") and not isinstance(found, _PLAIN_MEMBERS)
            is_hooked = type(kind.__getattribute__) is not types.WrapperDescriptorType
            if (is_computed and home_of(found) != JIT) or is_hooked or found is steps.MISSING:
                raise Refusal(f"it uses .{name} of {described(owner)}")
        return self.attribute(owner.step, name)

    def call_of(self, node: ast.Call) -> Value:
        raise NotImplementedError

    def called(self, callee: Value, args: list[Value], options: Options, node: ast.AST) -> Value:
        raise NotImplementedError


def _is_display(value: Value) -> bool:
    """Whether it is a list that is written out, and has no identity yet."""
    return isinstance(value, Pack) and value.form == "list" and not value.step


def is_list(value: Value) -> bool:
    is_long = isinstance(value, Thing) and type(value.value) is list
    return is_long or getattr(value, "form", "") in ("list", "numbers")


def _is_bool(value: Number) -> bool:
    return value.flavour == PYTHON and value.type == "b1"


def _is_singleton(value: Value) -> bool:
    return is_none(value) or (isinstance(value, Number) and type(value.known) is bool)


def _is_draw(owner: Any, name: str) -> bool:
    return bool(library_of(owner) and drawn_by(getattr(owner, name, None)))


JIT = "fusers.compiled.function"
_CONSTRUCTS: dict[type, str] = {
    ast.JoinedStr: "a formatted string",
    ast.Dict: "a dict",
    ast.Set: "a set",
    ast.Lambda: "a lambda",
    **dict.fromkeys((ast.SetComp, ast.DictComp, ast.GeneratorExp), "a comprehension"),
}
