"""Expressions, and calls."""

from __future__ import annotations

import ast
import inspect
import math
import operator
import sys
import types
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy

from dispatch import Operator
from dispatch.reads import kinds
from dispatch.rules.expression import PRIMITIVES
from fusers.loops import routines, steps
from fusers.loops.back.program import FALSE, TRUE, Operand
from fusers.loops.front import (
    array_calls,
    arrays,
    callouts,
    comprehensions,
    elementwise,
    indexing,
    lists,
    modular,
    python_numbers,
    reductions,
    routine_calls,
    scalar_calls,
    sequences,
)
from fusers.loops.front.array_calls import Call
from fusers.loops.front.values import (
    NONE,
    Array,
    Either,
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
    python_int,
)
from fusers.loops.front.writer import Unreachable, Writer
from fusers.loops.inputs import Inputs
from fusers.loops.source import REDIRECTOR
from fusers.loops.sources import drawn_by, library_of
from fusers.loops.steps import Foreign
from fusers.loops.terms import NUMPY, OURS, PYTHON, PYTHON_TYPES, TOO_LARGE, Refusal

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


def _library_name(function: Any) -> tuple[str, str] | None:
    """The name of one of NumPy's functions or ops', and the flavour of the arrays that it makes."""
    name = str(getattr(function, "__name__", ""))
    for package, flavour in (("numpy", NUMPY), ("ops", OURS)):
        for part in ("", ".linalg", ".fft") if name in routines.NAMES else ("",):
            module = sys.modules.get(package + part)
            if module and getattr(module, name, None) is function:
                return name, flavour
    return None


def _home_of(function: Any) -> str:
    if type(function) is types.FunctionType:
        return str(function.__globals__.get("__name__"))
    return str(type(function).__module__)


def _operator_of(function: Any) -> Operator | str | None:
    """The elementwise operator that a function is, or the name of its ufunc."""
    name, op = getattr(function, "__name__", ""), function
    if type(function) is numpy.ufunc:
        return name if PRIMITIVES.get(name) is function else None
    if _home_of(function) == "ops" and isinstance(op := getattr(function, "op", None), Operator):
        is_numpys = _library_name(function) and hasattr(numpy, name)
        if is_numpys:
            return name
    return op if isinstance(op, Operator) and op.pointwise and not op.is_mutable else None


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

    def inlined(self, function: Thing, args: list[Value], options: Options, node: ast.AST) -> Value:
        raise NotImplementedError

    def comprehended(self, taker: str, node: ast.expr, **given: Value) -> Value:
        raise NotImplementedError

    def is_leading(self, node: ast.AST | None) -> bool:
        raise NotImplementedError

    def returned(self, result: Value) -> Value:
        """Python would now take over after the statement's first call, which gave this."""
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
                return Pack("tuple", tuple(map(self.settled, self._spread(items))))
            case ast.List(items):
                given = self._spread(items)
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
                return self.combined(sign, self.value(left), self.value(right))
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
                return self.cases(lambda x: self._attribute(x, name, node), self.value(owner))
            case ast.Call():
                return self._call(node)
        raise Refusal(
            f"it has {_CONSTRUCTS.get(type(node), f'a {type(node).__name__} expression')}"
        )

    def _spread(self, nodes: list[ast.expr]) -> list[Value]:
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
        if (_is_list(left) or _is_list(right)) and isinstance(sign, ast.Add | ast.Mult):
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

    def _attribute(self, owner: Value, name: str, node: ast.AST) -> Value:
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
            if (is_computed and _home_of(found) != _JIT) or is_hooked or found is steps.MISSING:
                raise Refusal(f"it uses .{name} of {described(owner)}")
        return self.attribute(owner.step, name)

    # Calls.

    def _call(self, node: ast.Call) -> Value:
        callee, keeps_gradient = node.func, False
        match callee:
            case ast.Call(ast.Attribute(ast.Name(name), "callee"), [inner]) if name == REDIRECTOR:
                callee, keeps_gradient = inner, True
        owner = self.value(callee.value) if isinstance(callee, ast.Attribute) else None
        method = getattr(callee, "attr", "")
        function = None
        if owner is None:
            function = self.value(callee)
        elif method in _OF_LISTS and (
            _is_list(owner) or (method != "copy" and not _is_object(owner))
        ):
            return self._on_list(owner, method, node)
        elif isinstance(owner, Thing) and not (method == "outer" and _operator_of(owner.value)):
            function = self._attribute(owner, method, callee)
        elif isinstance(owner, Pack):
            raise Refusal(f"it calls .{method} of {described(owner)}")
        taker = ""
        if isinstance(function, Thing):
            self._refuse_early(function.value)
            taker = _TAKERS.get(id(function.value), "") if not node.keywords else ""
        if taker and len(node.args) == 1 and isinstance(node.args[0], comprehensions.Comprehension):
            return self.comprehended(taker, node.args[0], **_FROM_ZERO)
        args = self._spread(node.args)
        if taker and len(args) == 1 and _is_gone_over(taker, args[0]):
            return self.comprehended(taker, node, **_FROM_ZERO, **{comprehensions.ITEMS: args[0]})
        if any(each.arg is None for each in node.keywords):
            raise Refusal("it has a call with **")
        options = {str(each.arg): self.value(each.value) for each in node.keywords}
        self.call = None if isinstance(function, Either) else node
        if method == "outer" and isinstance(owner, Thing) and (op := _operator_of(owner.value)):
            _require_binding(lambda w, x, y, /: x, method, args, options)
            return reductions.outer(self, owner.value, *args, op)  # type: ignore[call-arg]
        if function is not None:
            # Python can take over inside a call only if one function is sure to make it.
            at = callee if isinstance(function, Either) else node
            return self.cases(lambda x: self.called(x, args, options, at, keeps_gradient), function)
        assert owner is not None
        if method == "item" and not (args or options):
            return scalar_calls.item(self, owner, keeps_gradient)
        if method not in array_calls.METHODS:
            raise Refusal(f"it calls .{method} of {described(owner)}")

        def real(self: Any, /, *args: Any, **options: Any) -> Any:
            return getattr(self, method)(*args, **options)

        call = Call(self, real, f".{method}", NUMPY)
        return self._from_table(array_calls.METHODS[method], call, [owner, *args], options)

    def _on_list(self, owner: Value, method: str, node: ast.Call) -> Value:
        if isinstance(owner, Either):
            owner = self.without(owner, lambda x: isinstance(x, Number) or is_none(x))
        if not isinstance(owner, Live) or owner.form != "list" or node.keywords:
            self.inputs.want(owner)
            raise Refusal(f"it calls .{method} of {described(owner)}")
        args, self.call = self._spread(node.args), node
        _require_binding(entry := _OF_LISTS[method], method, [owner, *args], {})
        if method in ("append", "extend"):
            self.require_last_step()
        elif method == "pop" and not self.is_leading(node):
            raise Refusal("it calls .pop inside an expression")
        result = entry(self, owner, *args) or NONE
        return self.returned(result) if method == "pop" else result

    def _refuse_early(self, function: Any) -> None:
        """So that the reason is `print`, and not the string that it is given."""
        is_in_c = type(function) is types.BuiltinFunctionType
        is_pythons = (
            is_in_c and function.__module__ in ("builtins", None) and not drawn_by(function)
        )
        if is_pythons and function not in scalar_calls.BUILT_IN and id(function) not in _TAKERS:
            raise Refusal(f"it calls {function.__name__}")

    def _from_table(
        self, entry: Callable[..., Value], call: Call, args: list[Value], options: Options
    ) -> Value:
        _require_binding(entry, call.name, args, options)
        args = [python_numbers.narrowed(self, each) for each in args]
        options = {name: python_numbers.narrowed(self, each) for name, each in options.items()}
        if call.name in _TAKING_LISTS and len(args) == 1 and not options:
            self.inputs.want(args[0] if isinstance(args[0], Thing) else NONE)
            args = [lists.as_array(self, x, call.flavour) if type(x) is Live else x for x in args]
        if call.name in ("dot", ".dot", "matmul"):
            self._note_product(args)
        if call.name in ("where", "clip", ".clip"):
            return entry(call, *args, **options)
        return self.cases(lambda *each: entry(call, *each, **options), *args)

    def called(
        self,
        callee: Value,
        args: list[Value],
        options: Options,
        node: ast.AST,
        keeps_gradient: bool = False,
    ) -> Value:
        if not (isinstance(callee, Thing) and callee.step):
            raise Refusal(f"it calls {described(callee)}")
        function, step, home = callee.value, callee.step, _home_of(callee.value)

        def inner(name: str) -> Value:
            return self.taken(step, steps.attribute, name)

        if draw := drawn_by(function):
            return callouts.draw(self, step, draw, args, options)
        if type(function) is types.BuiltinFunctionType and not options:
            if function is round and len(args) == 2:
                return callouts.rounded(self, step, *args)
            if signature := callouts.FUNCTIONS.get(function):
                return callouts.call(self, step, *signature, *args)
        if type(function) is types.MethodType or (home == _JIT and hasattr(function, "__self__")):
            return self.called(inner("__func__"), [inner("__self__"), *args], options, node)
        is_redirected = home.startswith("ops._redirect")
        if (home == _JIT or is_redirected) and hasattr(function, "__wrapped__"):
            return self.called(inner("__wrapped__"), args, options, node, is_redirected)
        is_routine = (found := _library_name(function)) and found[0] in routines.NAMES
        block, names = self.block, tuple(options)
        try:
            if result := self._known_call(function, args, options, keeps_gradient):
                return result
        except Refusal:
            if not is_routine or self.is_taped:
                raise
        if is_routine:
            self.block, call = block, partial(routine_calls.call, self, step, names)
            return self.branched(call, *args, *options.values())
        is_foreign = kinds.is_trusted(home) or kinds.is_standard(home) or home == "builtins"
        if type(function) is types.FunctionType and not is_foreign:
            return self.inlined(callee, args, options, node)
        own = inspect.getattr_static(type(function), "__call__", None)
        if type(own) is types.FunctionType and not is_foreign:
            method = self.taken(step, steps.class_attribute, "__call__")
            return self.called(method, [callee, *args], options, node)
        raise Refusal(f"it calls {described(callee)}")

    def _known_call(
        self, function: Any, args: list[Value], options: Options, keeps_gradient: bool
    ) -> Value | None:
        name = getattr(function, "__name__", None)
        if isinstance(function, type | types.BuiltinFunctionType):
            if entry := scalar_calls.BUILT_IN.get(function):
                _require_binding(entry, function.__name__, args, options)
                return entry(self, *args, **options)
            if (
                name in python_numbers.MATH
                and getattr(math, name, None) is function
                and not options
            ):
                return scalar_calls.from_math(self, name, args, keeps_gradient)
            if (function is float or function in _SCALARS) and len(args) == 1 and not options:
                return scalar_calls.to_scalar(self, cast(type, function), args[0], keeps_gradient)
        if op := _operator_of(function):
            return self._elementwise(op, function, args, options)
        if (found := _library_name(function)) and found[0] in array_calls.FUNCTIONS:
            call = Call(self, function, *found)
            return self._from_table(array_calls.FUNCTIONS[call.name], call, args, options)
        return None

    def _elementwise(
        self, op: Operator | str, function: Any, args: list[Value], options: Options
    ) -> Value:
        if isinstance(op, Operator):
            self.operators.add(op)
            rest = op.schema.arguments[len(args) :]
            defaults = [each for each in rest if each.name not in options]
            if options.keys() <= {x.name for x in rest} and all(
                type(each.default) in PYTHON_TYPES for each in defaults
            ):
                args = args + [
                    options.get(x.name) or python_numbers.literal(x.default) for x in rest
                ]
                options = {}
            count = len(op.schema.arguments)
            if any(x.keyword_only for x in rest):
                raise Refusal(f"{op.name} has keyword-only arguments")
        else:
            count = function.nin
            if len(args) == count + 1 and not options:
                args, options = args[:-1], {"out": args[-1]}
        target = options.get("out")
        if len(args) != count or options.keys() - {"out"}:
            raise Refusal(f"it calls {getattr(op, 'name', op)} with options")
        result = elementwise.apply(self, op, function, *args)
        if target is None:
            return result
        if not (
            isinstance(target, Array) and isinstance(result, Lazy) and result.type == target.type
        ):
            raise Refusal("it gives out= an array of another dtype")
        if len(result.shape) > len(target.shape):
            raise Unreachable
        write = arrays.assign(self, target, result)
        self.require_last_step()
        write()
        return target


def _is_display(value: Value) -> bool:
    """Whether it is a list that is written out, and has no identity yet."""
    return isinstance(value, Pack) and value.form == "list" and not value.step


def _is_list(value: Value) -> bool:
    is_long = isinstance(value, Thing) and type(value.value) is list
    return is_long or getattr(value, "form", "") in ("list", "numbers")


def _is_object(value: Value) -> bool:
    return isinstance(value, Thing | Number | Array | Lazy)


def _is_bool(value: Number) -> bool:
    return value.flavour == PYTHON and value.type == "b1"


def _is_singleton(value: Value) -> bool:
    return is_none(value) or (isinstance(value, Number) and type(value.known) is bool)


def _is_draw(owner: Any, name: str) -> bool:
    return bool(library_of(owner) and drawn_by(getattr(owner, name, None)))


def _is_gone_over(taker: str, value: Value) -> bool:
    """Whether a built-in takes its items by a loop. Some have a quicker way for some values."""
    if isinstance(value, Array | Lazy):
        return taker in ("any", "all", "list") and isinstance(value, Array)
    return not (
        taker in ("min", "max") and isinstance(value, Pack) and value.form in ("tuple", "list")
    )


def _require_binding(
    entry: Callable[..., Any], name: str, args: list[Value], options: Options
) -> None:
    try:
        inspect.signature(entry).bind(None, *args, **options)
    except TypeError:
        raise Refusal(f"it calls {name} with arguments that are not compiled") from None


_TAKERS = {id(function): name for function, name in comprehensions.TAKERS.items()}
_FROM_ZERO = {comprehensions.START: python_int(0)}
_OF_LISTS: dict[str, Callable[..., Value | None]] = {
    "append": lists.append, "extend": lists.extend, "pop": lists.pop,
    "copy": lambda w, items, /: lists.sliced(w, items, None),
}  # fmt: skip
_TAKING_LISTS = ("array", "asarray", "sum", "mean", "max", "min", "argmax", "argmin", "std", "var")
_JIT = "fusers.compiled.function"
_SCALARS = frozenset(numpy.dtype(code).type for code in "?bhilBHILefdFD")
_CONSTRUCTS: dict[type, str] = {
    ast.JoinedStr: "a formatted string",
    ast.Dict: "a dict",
    ast.Set: "a set",
    ast.Lambda: "a lambda",
    **dict.fromkeys((ast.SetComp, ast.DictComp, ast.GeneratorExp), "a comprehension"),
}
