"""Calls: of built-ins, of the functions and methods of NumPy and `ops`, and of a user's."""

from __future__ import annotations

import ast
import inspect
import math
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
from fusers.loops.front import (
    array_calls,
    arrays,
    elementwise,
    indexing,
    python_numbers,
    reductions,
    scalar_calls,
)
from fusers.loops.front.array_calls import Call
from fusers.loops.front.expressions import JIT, Expressions, Options, home_of, is_list
from fusers.loops.front.objects import callouts, comprehensions, lists, routine_calls
from fusers.loops.front.values import (
    NONE,
    Array,
    Either,
    Lazy,
    Live,
    Number,
    Pack,
    Thing,
    Value,
    described,
    has_no_items,
    python_int,
)
from fusers.loops.front.writer import Unreachable
from fusers.loops.source import REDIRECTOR
from fusers.loops.sources import drawn_by
from fusers.loops.terms import NUMPY, OURS, PYTHON_TYPES, Refusal

_TAKERS = {id(function): name for function, name in comprehensions.TAKERS.items()}
_FROM_ZERO = {comprehensions.START: python_int(0)}
_OF_LISTS: dict[str, Callable[..., Value | None]] = {
    "append": lists.append, "extend": lists.extend, "pop": lists.pop,
    "copy": lambda w, items, /: lists.sliced(w, items, None),
}  # fmt: skip
_TAKING_LISTS = ("array", "asarray", "sum", "mean", "max", "min", "argmax", "argmin", "std", "var")
_ALSO_FUNCTIONS = frozenset(
    {"argsort", "cumprod", "cumsum", "max", "mean", "min", "prod", "repeat", "round",
     "searchsorted", "std", "sum", "take", "trace", "var"}
)  # fmt: skip
_SCALARS = frozenset(numpy.dtype(code).type for code in "?bhilBHILefdFD")


def _library_name(function: Any) -> tuple[str, str] | None:
    """The name of one of NumPy's functions or ops', and the flavour of the arrays that it makes."""
    name = str(getattr(function, "__name__", ""))
    for package, flavour in (("numpy", NUMPY), ("ops", OURS)):
        for part in ("", ".linalg", ".fft") if name in routines.NAMES else ("",):
            module = sys.modules.get(package + part)
            # To ask `ops` for a name that it has not given out would load all of its functions.
            is_likely = module and (name in vars(module) or home_of(function) == package)
            if is_likely and getattr(module, name, None) is function:
                return name, flavour
    return None


def _operator_of(function: Any) -> Operator | str | None:
    """The elementwise operator that a function is, or the name of its ufunc."""
    name, op = getattr(function, "__name__", ""), function
    if type(function) is numpy.ufunc:
        # Another library's ufunc is a primitive too, once it has met a tensor.
        return name if PRIMITIVES.get(name) is function is getattr(numpy, name, None) else None
    if home_of(function) == "ops" and isinstance(op := getattr(function, "op", None), Operator):
        is_numpys = _library_name(function) and hasattr(numpy, name)
        if is_numpys:
            return name
    return op if isinstance(op, Operator) and op.pointwise and not op.is_mutable else None


def _is_object(value: Value) -> bool:
    return isinstance(value, Thing | Number | Array | Lazy)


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


class Calls(Expressions):
    def inlined(self, function: Thing, args: list[Value], options: Options, node: ast.AST) -> Value:
        raise NotImplementedError

    def is_leading(self, node: ast.AST | None) -> bool:
        raise NotImplementedError

    def returned(self, result: Value) -> Value:
        """Python would now take over after the statement's first call, which gave this."""
        raise NotImplementedError

    def call_of(self, node: ast.Call) -> Value:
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
            is_list(owner) or (method != "copy" and not _is_object(owner))
        ):
            return self._on_list(owner, method, node)
        elif method == "at" and isinstance(owner, Thing) and _operator_of(owner.value) == "add":
            return self._add_at(node)
        elif isinstance(owner, Thing) and not (method == "outer" and _operator_of(owner.value)):
            function = self.member(owner, method, callee)
        elif isinstance(owner, Pack):
            raise Refusal(f"it calls .{method} of {described(owner)}")
        taker = ""
        if isinstance(function, Thing):
            self._refuse_early(function.value)
            taker = _TAKERS.get(id(function.value), "") if not node.keywords else ""
        if taker and len(node.args) == 1 and isinstance(node.args[0], comprehensions.Comprehension):
            return self.comprehended(taker, node.args[0], **_FROM_ZERO)
        args = self.spread(node.args)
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
        block, is_array = self.block, isinstance(owner, Array | Lazy)
        try:
            return self._method(owner, method, args, options)
        except Refusal:
            if not (is_array and method in _ALSO_FUNCTIONS):
                raise
        self.block = block
        function = self.taken(0, steps.from_numpy, method)
        assert isinstance(function, Thing) and function.step
        call = partial(routine_calls.call, self, function.step, tuple(options))
        return self.branched(call, owner, *args, *options.values())

    def _method(self, owner: Value, method: str, args: list[Value], options: Options) -> Value:
        if method not in array_calls.METHODS:
            raise Refusal(f"it calls .{method} of {described(owner)}")

        def real(self: Any, /, *args: Any, **options: Any) -> Any:
            return getattr(self, method)(*args, **options)

        call = Call(self, real, f".{method}", NUMPY)
        return self._from_table(array_calls.METHODS[method], call, [owner, *args], options)

    def _add_at(self, node: ast.Call) -> Value:
        args, self.call = self.spread(node.args), node
        if node.keywords or len(args) != 3 or not isinstance(args[0], Array):
            raise Refusal("it calls add.at in an unusual way")
        write = indexing.add_at(self, args[0], args[1], args[2])
        self.require_last_step()
        write()
        return NONE

    def _on_list(self, owner: Value, method: str, node: ast.Call) -> Value:
        if isinstance(owner, Either):
            owner = self.without(owner, has_no_items)
        if not isinstance(owner, Live) or owner.form != "list" or node.keywords:
            self.inputs.want(owner)
            raise Refusal(f"it calls .{method} of {described(owner)}")
        args, self.call = self.spread(node.args), node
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
        function, step, home = callee.value, callee.step, home_of(callee.value)

        def inner(name: str) -> Value:
            return self.taken(step, steps.attribute, name)

        if draw := drawn_by(function):
            return callouts.draw(self, step, draw, args, options)
        if type(function) is types.BuiltinFunctionType and not options:
            if function is round and len(args) == 2:
                return callouts.rounded(self, step, *args)
            if signature := callouts.FUNCTIONS.get(function):
                return callouts.call(self, step, *signature, *args)
        if type(function) is types.MethodType or (home == JIT and hasattr(function, "__self__")):
            return self.called(inner("__func__"), [inner("__self__"), *args], options, node)
        is_redirected = home.startswith("ops._redirect")
        if (home == JIT or is_redirected) and hasattr(function, "__wrapped__"):
            return self.called(inner("__wrapped__"), args, options, node, is_redirected)
        is_routine = (found := _library_name(function)) and found[0] in routines.NAMES
        block, names = self.block, tuple(options)
        try:
            if result := self._known_call(function, args, options, keeps_gradient):
                return result
        except Refusal:
            if not is_routine:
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
