"""A function's twin: the same code, but that its loops can hand over to compiled code and back.

    for i in range(n):          for item in (site(range(n)) if at <= 1 else resumed(state, at)):
        s += a[i]                   if type(item) is Turn:
        if s > 9:                       item["s"] = s; item["a"] = a
            break                       at, state = item(lambda: the closure)
                                        if "s" in state: s = state.pop("s")
                                        ... continue, break, return or raise, if `at` says so
                                    else:
                                        at = 0; i = item
                                    if at <= 4: s += a[i]
                                    if s > 9 if at <= 6 else at <= 8: break

Compiled code may stop before any statement. `at` is then that statement's place, and the twin skips
to it. So Python raises its own exceptions, at the user's line and with the user's variables. No
later statement is skipped, since places rise in the order of the text and each trip clears `at`.

A small innermost loop also stands there as it was, for the runs that are left to Python.

A twin calls the twins of the user's other functions. Its helpers are constants of its code.
"""

from __future__ import annotations

import ast
import builtins
import copy
import functools
import os
import site as installation
import sysconfig
import types
from collections.abc import Callable, Container
from typing import Any

from dispatch.reads import kinds
from fusers.loops import walks
from fusers.loops.aside import aside
from fusers.loops.callees import Callees
from fusers.loops.known import Known, known, known_code, note_code
from fusers.loops.sites import JitError, Site, Way
from fusers.loops.source import (
    REDIRECTOR,
    SCOPES,
    Loop,
    Source,
    blocks_of,
    compiled,
    facts,
    leading_call,
)
from fusers.loops.terms import RESULT
from fusers.loops.turns import AT, BREAK, CALL, ERROR, RAISE, RETURN, Turn

# A template's names in small letters get brackets, so that no program can have them.
_STATE = "<state>"
# Each statement has two places.
_MOST_DOUBLED = 20
_INSTALLED = tuple(
    os.path.join(each, "")
    for each in (
        sysconfig.get_path("stdlib"),
        *installation.getsitepackages(),
        installation.getusersitepackages(),
    )
)

_TURN = """
if TYPE(item) is TURN:
    GIVE
    at, state = item(lambda: CLOSURE)
    TAKE
    if at == 0:
        continue
    if at == BREAK:
        at = 0
        break
    if at == RETURN:
        at = 0
        return POP(state, RESULT)
    if at == RAISE:
        at = 0
        raise POP(state, ERROR)
else:
    at = 0
    BEGIN
"""
# The plain loop must not keep its items alive after a `break`.
_FOR = """
item = ITEMS
if TYPE(item) is TURN:
    for item in item:
        BODY
else:
    for TARGET in item:
        item = None
        PLAIN
"""
_WHILE = """
item = TRIPS
for trip in item:
    if not TEST:
        break
    PLAIN
else:
    for item in ITEMS:
        BODY
"""
_GIVE = """
try:
    item[TEXT] = NAME
except UNBOUND:
    pass
"""
_TAKE = "if TEXT in state: NAME = POP(state, TEXT)"


@functools.cache
def _template(text: str) -> list[ast.stmt]:
    return ast.parse(text).body


def _filled(node: Any, parts: dict[str, Any], place: dict[str, int]) -> Any:
    """A copy of a template, with nodes for its names in capitals. What is new lies at `place`."""
    kind = type(node)
    if kind is ast.Name:
        found = parts.get(node.id, f"<{node.id}>")
        return ast.Name(found, node.ctx, **place) if type(found) is str else found
    if kind is list:
        copies: list[Any] = []
        for each in node:
            found = parts.get(getattr(each.value, "id", "")) if type(each) is ast.Expr else None
            copies += found if type(found) is list else [_filled(each, parts, place)]
        return copies
    if not (names := getattr(kind, "_fields", ())):
        return node
    items = [_filled(getattr(node, name), parts, place) for name in names]
    return kind(*items, **place) if kind._attributes else kind(*items)


def _place_of(node: Any) -> dict[str, Any]:
    return {name: getattr(node, name) for name in ast.expr._attributes}


class _Calls(ast.NodeTransformer):
    """Has a statement's calls go to twins. The function's inner scopes stay as they are."""

    def __init__(self, writer: _Writer, leading: ast.Call | None, first: int) -> None:
        self.writer, self.leading, self.first = writer, leading, first

    def generic_visit(self, node: ast.AST) -> ast.AST:
        """Other twins are made from the same tree, so this edits copies."""
        if isinstance(node, SCOPES) and not isinstance(node, ast.GeneratorExp):
            return node
        if isinstance(node, ast.Name | ast.Constant) or not node._fields:
            return node
        node = copy.copy(node)
        for name, items in ast.iter_fields(node):
            if isinstance(items, list):
                setattr(node, name, [*items])
        return super().generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        writer, new = self.writer, self.generic_visit(node)
        assert isinstance(new, ast.Call)
        if writer.may_have_loops(node.func):
            # A function that calls only itself needs no twin for that.
            writer.is_changed |= not writer.is_itself(node.func)
            new.func = writer.value("CALLEE(F)", node.func, F=new.func)
        if node is not self.leading:
            return new
        text = "POP(state, KEY)() if at == PLACE else F"
        return writer.value(text, node, KEY=CALL, PLACE=self.first + 1, F=new)


class _Writer:
    def __init__(self, function: types.FunctionType, found: Known, way: Way) -> None:
        assert found.source
        self.function, self.source, self.way = function, found.source, way
        self.sites = found.sites[way]
        self.is_changed = bool(self.sites)
        self.objects: dict[bytes, Any] = {}
        self._secret = os.urandom(8)
        package = kinds.package_of(function.__globals__.get("__name__"))
        self._helpers = {"CALLEE": _Callee(found, way, package).of, "POP": dict.pop}

    def constant(self, value: Any, place: ast.AST) -> ast.expr:
        """A stand-in, until the code is compiled."""
        if type(value) not in (int, str):
            self.objects[key := self._secret + b"%d" % id(value)] = value
            value = key
        return ast.Constant(value, **_place_of(place))

    def block(self, text: str, place: ast.AST, **parts: Any) -> list[Any]:
        """A part is a node, a list of statements, or else a constant. `NAME` is a variable."""
        for name, each in self._helpers.items():
            if name in text:
                parts[name] = each
        for name, each in parts.items():
            if not (isinstance(each, ast.AST | list) or name == "NAME"):
                parts[name] = self.constant(each, place)
        return _filled(_template(text), parts, _place_of(place))

    def value(self, text: str, place: ast.AST, **parts: Any) -> Any:
        return self.block(f"({text})", place, **parts)[0].value

    def may_have_loops(self, callee: ast.expr) -> bool:
        """False for what is now a class or a library's. Were that to change, only speed would."""
        if self.way is Way.LAZY:
            return False
        owner = getattr(callee, "value", None) if isinstance(callee, ast.Attribute) else None
        if isinstance(owner, ast.Name) and owner.id in self.source.containers:
            return False
        while isinstance(callee, ast.Attribute):
            callee = callee.value
        if isinstance(callee, ast.Call):
            return getattr(getattr(callee.func, "value", None), "id", "") != REDIRECTOR
        name = getattr(callee, "id", "")
        if not name or name in (*self.source.locals, *self.source.free):
            return True
        if name not in (names := self.function.__globals__):
            return not hasattr(builtins, name)
        if isinstance(found := names[name], types.ModuleType):
            return not (kinds.is_trusted(found.__name__) or kinds.is_standard(found.__name__))
        return owner is not None or type(found) is not type

    def is_itself(self, callee: ast.expr) -> bool:
        name = getattr(callee, "id", "")
        is_global = name not in (*self.source.locals, *self.source.free)
        return is_global and self.function.__globals__.get(name) is self.function

    def taking(self, names: Any, place: ast.AST) -> list[ast.stmt]:
        return [x for name in sorted(names) for x in self.block(_TAKE, place, TEXT=name, NAME=name)]

    def statements(self, body: list[ast.stmt], may_skip: bool) -> list[ast.stmt]:
        """With `may_skip`, Python may have to begin at any of them."""
        written: list[ast.stmt] = []
        for node in body:
            new = self._statement(node, may_skip)
            if may_skip and node is not body[-1]:
                last = self.source.last[node]
                new = self.block("if at <= LAST: BODY", node, LAST=last, BODY=new)
            written += new
        return written

    def _statement(self, node: ast.stmt, may_skip: bool) -> list[ast.stmt]:
        first = self.source.first[node]
        calls = _Calls(self, leading_call(node) if may_skip else None, first)
        if isinstance(node, Loop):
            return self._loop(node, calls, may_skip)
        if isinstance(node, SCOPES) or not (facts(node).has_calls or blocks_of(node)):
            return [node]
        new = copy.copy(node)
        for name, item in ast.iter_fields(node):
            items = item if isinstance(item, list) else [item]
            if items and isinstance(items[0], ast.stmt):
                setattr(new, name, self.statements(items, may_skip and isinstance(node, ast.If)))
            elif name in ("handlers", "cases"):
                setattr(new, name, [*map(copy.copy, items)])
                for clause in getattr(new, name):
                    clause.body = self.statements(clause.body, False)
            elif items and isinstance(items[0], ast.AST) and name != "annotation":
                items = [*map(calls.visit, items)]
                setattr(new, name, items if isinstance(item, list) else items[0])
        if isinstance(node, ast.If) and isinstance(new, ast.If) and may_skip:
            places = {"BEGUN": first + 1, "THEN": self.source.last[node.body[-1]]}
            text = "TEST if at <= BEGUN else at <= THEN"
            new.test = self.value(text, node.test, TEST=new.test, **places)
        return [new]

    def _walked(self, site: Site, old: ast.expr, new: Any) -> Any:
        """`enumerate(zip(x, y))` in the head of a `for` gives something with a length."""
        name = (
            getattr(old.func, "id", getattr(old.func, "attr", "")) if type(old) is ast.Call else ""
        )
        if name in walks.NAMES and isinstance(old, ast.Call):
            if name in ("enumerate", "zip"):
                new.args = [
                    self._walked(site, *pair) for pair in zip(old.args, new.args, strict=True)
                ]
            is_plain = not any(isinstance(each, ast.Starred) for each in old.args)
            if name in ("enumerate", "zip") and old.args and is_plain and not old.keywords:
                new.func, new.args = (
                    self.value("WALK", old.func, WALK=site.walk),
                    [new.func, *new.args],
                )
            else:
                new.func = self.value("WALKED(F)", old.func, WALKED=walks.walked, F=new.func)
        return new

    def _loop(self, node: Loop, calls: _Calls, may_skip: bool) -> list[ast.stmt]:
        first, is_for = self.source.first[node], isinstance(node, ast.For)
        site, head = self.sites[first], node.iter if isinstance(node, ast.For) else node.test
        done, is_doubled = f"<done {first}>", self._is_small(node)
        if isinstance(node, ast.For):
            items = self._walked(site, node.iter, calls.visit(node.iter))
            items = self.value("SITE(ITEMS)", head, SITE=site.over, ITEMS=items)
            begin = self.block("TARGET = item; del item", node.target, TARGET=node.target)
        else:
            items = self.value(f"SITE({'item' * is_doubled})", head, SITE=site.endless)
            text = "if not TEST:\n NAME = True\n break"
            begin = self.block(text, head, TEST=calls.visit(node.test), NAME=done)
        if may_skip:
            text = "ITEMS if at <= FIRST else RESUMED(state, at)"
            items = self.value(text, head, ITEMS=items, FIRST=first, RESUMED=site.resumed)
        closure = ast.Tuple([ast.Name(name, ast.Load()) for name in self.source.free], ast.Load())
        ast.fix_missing_locations(ast.copy_location(closure, head))
        given = [self.block(_GIVE, head, TEXT=x, NAME=x, UNBOUND=NameError) for x in site.reads]
        turn = self.block(
            _TURN, head, TYPE=type, TURN=Turn, BEGIN=begin,
            GIVE=[each for block in given for each in block], TAKE=self.taking(site.writes, head),
            CLOSURE=closure, BREAK=BREAK, RETURN=RETURN, RAISE=RAISE, RESULT=RESULT, ERROR=ERROR,
        )  # fmt: skip
        body, orelse = self.statements(node.body, True), self.statements(node.orelse, may_skip)
        if is_doubled:
            return self._doubled(node, head, items, turn + body, calls, may_skip)
        (loop,) = self.block("for item in ITEMS: BODY", head, ITEMS=items, BODY=turn + body)
        ast.copy_location(loop, node)
        loop.orelse = orelse if is_for else self.block("NAME = True", head, NAME=done)
        if is_for or not orelse:
            return [loop]
        text = "NAME = False\nLOOP\nif NAME: ELSE"
        return self.block(text, head, NAME=done, LOOP=[loop], ELSE=orelse)

    def _is_small(self, node: Loop) -> bool:
        first, last = self.source.first[node], self.source.last[node]
        if node.orelse or last - first > _MOST_DOUBLED or len(facts(node).loops_and_scopes) > 1:
            return False
        # A name cannot be declared after it has been used.
        declared = [x for x in self.source.first if isinstance(x, ast.Global | ast.Nonlocal)]
        return not any(first < self.source.first[each] < last for each in declared)

    def _doubled(
        self, node: Loop, head: ast.expr, items: Any, body: Any, calls: _Calls, may_skip: bool
    ) -> list[ast.stmt]:
        parts = {"ITEMS": items, "BODY": body, "PLAIN": self.statements(node.body, False)}
        if isinstance(node, ast.For):
            return self.block(_FOR, head, TARGET=node.target, TYPE=type, TURN=Turn, **parts)
        first = self.source.first[node]
        text = "SITE()" + " if at <= FIRST else ()" * may_skip
        trips = self.value(text, head, SITE=self.sites[first].first_trips, FIRST=first)
        return self.block(_WHILE, head, TRIPS=trips, TEST=calls.visit(node.test), **parts)

    def code(self, is_resumed: bool) -> types.CodeType | None:
        """One that `is_resumed` takes a state for its arguments, and begins where that says."""
        definition, like = copy.copy(self.source.definition), self.function.__code__
        body = self.statements(definition.body, is_resumed)
        if not (self.is_changed or is_resumed):
            return None
        head = definition.body[0]
        if is_resumed:
            state = ast.copy_location(ast.arg(_STATE), head)
            definition.args = ast.arguments([], [state], None, [], [], None, [])
            start = self.block("at = POP(state, AT)", head, AT=AT)
            start += self.taking(filter(str.isidentifier, self.source.locals), head)
        else:
            start = self.block("at = 0", head)
        definition.body = start + body
        return self._with_objects(compiled(definition, like, like.co_freevars))

    def _with_objects(self, code: types.CodeType) -> types.CodeType:
        def filled(item: Any) -> Any:
            if isinstance(item, types.CodeType):
                return self._with_objects(item)
            return self.objects.get(item, item) if type(item) is bytes else item

        return code.replace(co_consts=tuple(map(filled, code.co_consts)))


def _made(function: types.FunctionType, way: Way, is_resumed: bool) -> types.CodeType | None:
    found = known(function)
    source: Source | None = found.source
    if source is None:
        return found.twins.setdefault((way, is_resumed), None)
    if way not in found.sites:
        resume = functools.partial(_resumed, way)
        sites = {source.first[x]: Site(source, x, way, resume) for x in source.loops}
        found.sites.setdefault(way, sites)
    try:
        code = _Writer(function, found, way).code(is_resumed)
    except (RecursionError, SyntaxError):
        # Python limits how deep blocks and expressions nest.
        found.reason, code = "it is nested too deep", None
    if code:
        note_code(code, found)
    return found.twins.setdefault((way, is_resumed), code)


def _twin_code(function: types.FunctionType, way: Way, is_resumed: bool = False) -> Any:
    found = known_code(function.__code__)
    if found is not None and (way, is_resumed) in found.twins:
        return found.twins[way, is_resumed]
    return aside(_made, function, way, is_resumed)


def _resumed(way: Way, function: types.FunctionType, state: dict[Any, Any]) -> Callable[[], Any]:
    """The rest of a call that compiled code began."""
    code = _twin_code(function, way, True)
    twin = types.FunctionType(code, function.__globals__, None, None, function.__closure__)
    return functools.partial(twin, state)


class _Callee(Callees):
    """Of installed packages, only the caller's own is gone into."""

    def __init__(self, caller: Known | None, way: Way, package: str | None) -> None:
        self.callees = set() if caller is None else caller.callees
        self.way, self.package = way, package

    def code_for(self, function: types.FunctionType) -> types.CodeType | None:
        package = kinds.package_of(function.__globals__.get("__name__"))
        is_installed = function.__code__.co_filename.startswith((*_INSTALLED, "<frozen"))
        if kinds.is_trusted(package) or (is_installed and self.package not in (None, package)):
            return None
        code = _twin_code(function, self.way)
        if found := known_code(function.__code__):
            self.callees.add(found)
            if self.way is Way.STRICT and found.reason and found.has_loops and self.package is None:
                name = function.__name__
                raise JitError(f"jit: {name} cannot be compiled, because {found.reason}")
        return code

    def __reduce__(self) -> tuple[Any, ...]:
        return _Callee, (None, self.way, self.package)


def entry(way: Way) -> _Callee:
    """Gives the twin of whatever `jit` is put on. Its `callees` are the functions it has met."""
    return _Callee(None, way, None)


def is_twin_of(code: types.CodeType, codes: Container[int]) -> bool:
    """Whether it does what a code with one of these identities does."""
    found = known_code(code)
    return found is not None and any(each in codes for each in found.codes)


def with_loops(function: Any) -> Any:
    """Have a function's hot loops compile from now on. It stays the same object."""
    if type(function) is types.FunctionType and (code := _twin_code(function, Way.LAZY)):
        found = known(function)
        found.kept, function.__code__ = found.kept or function.__code__, code
    return function
