"""A function's syntax tree, checked against its code, and which variables are live where."""

from __future__ import annotations
import __future__

import ast
import bisect
import dis
import functools
import itertools
import linecache
import operator
import types
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from fusers.loops.terms import Refusal

Loop = ast.For | ast.While
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.GeneratorExp)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp)
_DISPLAYS = (ast.List, ast.Dict, ast.Set, *_COMPREHENSIONS)
_REFLECTIVE = frozenset({"locals", "vars", "eval", "exec", "dir", "_getframe", "currentframe"})
# Whether a call's function is an imported name changes these, and only the module could tell.
_NOISE = frozenset({"PUSH_NULL", "EXTENDED_ARG", "NOP"})
# `python -m ops` compiles a module from a tree that this global of it has rewritten.
REDIRECTOR = "__keyfuse__"


def children(node: ast.AST) -> list[Any]:
    """As `ast.iter_child_nodes`, but quicker, and less the operators and contexts."""
    found = []
    for name in node._fields:
        item = getattr(node, name, None)
        if type(item) is list:
            found += [each for each in item if isinstance(each, ast.AST) and each._fields]
        elif isinstance(item, ast.AST) and item._fields:
            found.append(item)
    return found


class Facts(NamedTuple):
    """What lies in a node. The last two leave out what is inside a scope of its own."""

    read: frozenset[str]
    has_calls: bool
    assigned: frozenset[str]
    loops_and_scopes: tuple[Any, ...]


def facts(root: ast.AST) -> Facts:
    """Each statement is gone through once, and keeps what was found."""
    if known := vars(root).get("facts"):
        return known
    read, assigned, has_calls, inner = set[str](), set[str](), False, list[Any]()
    stack = [(root, True)]
    while stack:
        node, is_own = stack.pop()
        if type(node) is ast.Name:
            read.update([node.id] * (type(node.ctx) is not ast.Store))
            assigned.update([node.id] * (is_own and type(node.ctx) is not ast.Load))
        elif node is not root and isinstance(node, ast.stmt):
            found = facts(node)
            read, has_calls = read | found.read, has_calls or found.has_calls
            assigned.update(found.assigned if is_own else ())
            inner += found.loops_and_scopes * is_own
        else:
            has_calls |= type(node) is ast.Call
            if type(node) is ast.AugAssign and type(node.target) is ast.Name:
                read.add(node.target.id)
            inner += [node] * (is_own and isinstance(node, (Loop, *SCOPES)))
            is_own = is_own and not isinstance(node, SCOPES + _COMPREHENSIONS)
            stack += [(each, is_own) for each in children(node)]
    found = vars(root)["facts"] = Facts(frozenset(read), has_calls, frozenset(assigned), (*inner,))
    return found


def names_read(*roots: ast.AST) -> frozenset[str]:
    return frozenset().union(*[facts(each).read for each in roots])


def names_assigned(*roots: ast.AST) -> frozenset[str]:
    return frozenset().union(*[facts(each).assigned for each in roots])


def compiled(
    definition: ast.FunctionDef,
    like: types.CodeType,
    free: Sequence[str],
    imported: Iterable[str] = (),
) -> Any:
    """The code of a definition, as if it stood where `like` does with these free variables, in a
    module that has `imported` these names. Each of its nodes must have a location."""
    parameters = ast.arguments([], [ast.arg(name) for name in free], None, [], [], None, [])
    outer: Any = ast.parse("def outer(): pass").body[0]
    # Unless it is a free variable, the function's own name is a global inside it.
    own: list[ast.stmt] = [] if definition.name in free else [ast.Global([definition.name])]
    outer.args, outer.body = parameters, own
    imports = [ast.Import([ast.alias(name)]) for name in imported]
    module = ast.fix_missing_locations(ast.Module([*imports, outer], []))
    own.append(definition)
    flags = like.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):
        code = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    for name in ("outer", definition.name):
        code = [x for x in code.co_consts if getattr(x, "co_name", None) == name][-1]
    return code.replace(co_qualname=like.co_qualname)


def _is_alike(code: types.CodeType, other: types.CodeType) -> bool:
    """Most often they have the very same bytes, which is far quicker to see."""
    parts = operator.attrgetter(
        "co_code", "co_name", "co_argcount", "co_names", "co_varnames", "co_freevars", "co_cellvars"
    )
    is_same = parts(code) == parts(other) and repr(code.co_consts) == repr(other.co_consts)
    return is_same or meaning(code) == meaning(other)


def meaning(code: types.CodeType) -> list[Any]:
    """What the code does, whatever module or class it was compiled in."""
    steps: list[Any] = [code.co_name, code.co_varnames, code.co_argcount]
    for each in dis.get_instructions(code):
        value = each.argval
        if isinstance(value, types.CodeType):
            value = meaning(value)
        elif each.opcode in dis.hasjrel:
            value = None
        elif not isinstance(value, frozenset):
            value = repr(value)
        if each.opname not in _NOISE:
            steps.append((each.opname.replace("LOAD_METHOD", "LOAD_ATTR"), value))
    return steps


_Definitions = dict[tuple[str, int], list[ast.FunctionDef | ast.Lambda]]


@functools.lru_cache(maxsize=4)
def _definitions(text: str, is_redirected: bool) -> _Definitions:
    """Where the definitions of a file are kept, by name and first line, once it is parsed."""
    return {}


def _walked(tree: ast.AST, text: str) -> Iterator[ast.AST]:
    """Expressions are most of a tree, so only those on a line with a lambda are gone into."""
    lines = [k for k, line in enumerate(text.split("\n"), 1) if "lambda" in line]
    stack = [tree]
    while stack:
        yield (node := stack.pop())
        for each in children(node):
            if not isinstance(each, ast.expr):
                stack.append(each)
            elif (place := bisect.bisect_left(lines, each.lineno)) < len(lines):
                stack += [each] * (lines[place] <= (each.end_lineno or 0))


def _parsed(text: str, function: types.FunctionType) -> _Definitions:
    redirector = function.__globals__.get(REDIRECTOR)
    if kept := _definitions(text, redirector is not None):
        return kept
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
    found: _Definitions = {}
    if redirector:
        tree = ast.fix_missing_locations(redirector.rewritten(tree, function))
    for node in _walked(tree, text):
        if isinstance(node, ast.FunctionDef):
            first = min([node.lineno, *[each.lineno for each in node.decorator_list]])
            found.setdefault((node.name, first), []).append(node)
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
    kept.update(found)
    return found


def _as_definition(node: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef:
    definition: Any = ast.copy_location(ast.parse("def f(): pass").body[0], node)
    definition.name, definition.args = getattr(node, "name", "<lambda>"), node.args
    if isinstance(node, ast.Lambda):
        definition.body = [ast.copy_location(ast.Return(node.body), node.body)]
    else:
        definition.body = node.body
    return definition


def _mangled(definition: ast.FunctionDef, code: types.CodeType) -> ast.FunctionDef:
    """With `self.__u` as the class around the function has it."""
    scopes = code.co_qualname.split(".")
    classes = [x for x, inner in itertools.pairwise(scopes) if "<locals>" not in (x, inner)]
    prefix = f"_{classes[-1].lstrip('_')}" if classes else ""
    for node in ast.walk(definition) if prefix else ():
        if isinstance(node, ast.Attribute) and node.attr[:2] == "__" != node.attr[-2:]:
            node.attr = prefix + node.attr
    return definition


def _own_text(lines: list[str], code: types.CodeType) -> str:
    """A definition alone, on its own lines, which is far quicker to parse than its file."""
    first = code.co_firstlineno
    ends = [end or line or first for line, end, _, _ in code.co_positions()]
    own, last = lines[first - 1 :], max(ends, default=first) - first + 1
    depth = len(own[0]) - len(own[0].lstrip()) if own else 0
    while last < len(own) and (
        own[last][: depth + 1].isspace() or own[last].lstrip()[:1] in "#)]}"
    ):
        last += 1
    return "".join(["if 1:"] * bool(depth) + ["\n" * (first - 1), *own[:last]])


def definition_of(function: types.FunctionType) -> ast.FunctionDef:
    """Raises a Refusal unless the source that is found gives the code that runs."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    is_alone = code.co_name != "<lambda>" and REDIRECTOR not in function.__globals__
    text = _own_text(lines, code) if lines and is_alone else "".join(lines)
    try:
        candidates = _parsed(text, function).get((code.co_name, code.co_firstlineno), [])
        names = function.__globals__
        modules = [x for x in code.co_names if type(names.get(x)) is types.ModuleType]
        for each in (_mangled(_as_definition(node), code) for node in candidates):
            if _is_alike(compiled(each, code, code.co_freevars, modules), code):
                return each
    except (SyntaxError, ValueError, RecursionError):
        pass
    raise Refusal("its source differs from its code" if text else "its source cannot be found")


class Source:
    """`live[statement]` are the variables whose values before it may be used later, and
    `at_head[loop]` those before each trip.

    Places in the function are numbered in the order of its text. A statement starts at `first`, and
    is under way at the next number. `last` is the highest number inside it.
    """

    def __init__(
        self,
        definition: ast.FunctionDef,
        name: str,
        file: str,
        free: Sequence[str],
        locals: Iterable[str],
        cells: Iterable[str] = (),
    ) -> None:
        self.definition, self.name, self.file = definition, name, file
        self.free, self.locals = free, frozenset((*locals, *cells))
        # The functions that its comprehensions stand for.
        self.inner: dict[Any, Source] = {}
        nodes = [x for each in self.definition.body for x in facts(each).loops_and_scopes]
        self.loops = sorted((x for x in nodes if isinstance(x, Loop)), key=lambda x: x.lineno)
        scopes = [each for each in nodes if isinstance(each, SCOPES)]
        self.captured = names_read(*scopes).intersection(cells)
        inner = [each for scope in scopes for each in ast.walk(scope)]
        self.rebound = {name for x in inner if isinstance(x, ast.Nonlocal) for name in x.names}
        self.live: dict[ast.stmt, frozenset[str]] = {}
        self.at_head: dict[ast.stmt, frozenset[str]] = {}
        self.after: dict[ast.stmt, frozenset[str]] = {}
        kept = frozenset(self.captured | self.rebound)
        self._flow(self.definition.body, kept, kept, kept, kept)
        # For a loop, the newest nest that has it inside.
        self.outer: dict[ast.stmt, Any] = {}
        self.first: dict[ast.stmt, int] = {}
        self.last: dict[ast.stmt, int] = {}
        self._number(self.definition.body, 0)

    @functools.cached_property
    def containers(self) -> frozenset[str]:
        """The variables that only ever hold one of Python's own lists, dicts or sets."""
        made, others = set[str](), {*self.rebound}
        others.update(x.arg for x in ast.walk(self.definition.args) if isinstance(x, ast.arg))
        for node in self.first:
            is_display = isinstance(node, ast.Assign) and isinstance(node.value, _DISPLAYS)
            if isinstance(node, ast.Assign) and is_display and len(node.targets) == 1:
                (made if isinstance(node.targets[0], ast.Name) else others).update(
                    facts(node).assigned
                )
            else:
                own = [x for x in children(node) if not isinstance(x, ast.stmt)]
                others |= names_assigned(*own) if _has_blocks(node) else facts(node).assigned
        return self.locals & made - others

    def _number(self, body: list[ast.stmt], count: int) -> int:
        for node in body:
            self.first[node], count = count + 1, count + 2
            for inner in blocks_of(node):
                count = self._number(inner, count)
            self.last[node] = count
        return count

    def _flow(
        self,
        body: list[ast.stmt],
        live: frozenset[str],
        always: frozenset[str],
        on_break: frozenset[str],
        on_continue: frozenset[str],
    ) -> frozenset[str]:
        """What is live before `body`, given what is after it, and wherever an exception goes."""
        jumps = on_break, on_continue
        for node in reversed(body):
            self.after[node] = live
            if isinstance(node, ast.If):
                branches = [self._flow(x, live, always, *jumps) for x in (node.body, node.orelse)]
                live = names_read(node.test).union(*branches)
            elif isinstance(node, Loop):
                live = self._around(node, live, always, jumps)
            elif isinstance(node, ast.Break | ast.Continue):
                live = on_break if isinstance(node, ast.Break) else on_continue
            elif isinstance(node, ast.Return | ast.Raise):
                live = names_read(node)
            elif isinstance(node, ast.Assign):
                plain = [x for each in node.targets for x in _bound_names(each)]
                live = live.difference(plain) | names_read(node)
            else:
                live = names_read(node).union(live, *jumps * _has_blocks(node))
                for inner in blocks_of(node):
                    self._flow(inner, live, live | always, live, live)
            live = self.live[node] = live | always
        return live

    def _around(
        self, node: Loop, after: frozenset[str], always: frozenset[str], jumps: Any
    ) -> frozenset[str]:
        header = node.target if isinstance(node, ast.For) else node.test
        bound = _bound_names(node.target) if isinstance(node, ast.For) else []
        head = self._flow(node.orelse, after, always, *jumps) | names_read(header) | always
        head |= self.at_head.get(node, frozenset())
        while True:
            first = self._flow(node.body, head, always, after, head).difference(bound)
            if first <= head:
                break
            head |= first
        self.at_head[node] = head
        return head | names_read(node.iter) if isinstance(node, ast.For) else head


def source_of(function: types.FunctionType) -> Source:
    code, definition = function.__code__, definition_of(function)
    if found := _REFLECTIVE.intersection(code.co_names):
        raise Refusal(f"it uses {min(found)}")
    variables = code.co_freevars, code.co_varnames, code.co_cellvars
    return Source(definition, code.co_name, code.co_filename, *variables)


def _bound_names(target: ast.expr) -> list[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return [name for each in target.elts for name in _bound_names(each)]
    return [target.id] if isinstance(target, ast.Name) else []


def blocks_of(node: ast.stmt) -> list[list[ast.stmt]]:
    if isinstance(node, SCOPES):
        return []
    clauses = [each.body for name in ("handlers", "cases") for each in getattr(node, name, ())]
    body, *rest = (getattr(node, name, []) for name in ("body", "orelse", "finalbody"))
    return [block for block in (body, *clauses, *rest) if block]


def _has_blocks(node: ast.stmt) -> bool:
    return bool(blocks_of(node))


def leading_call(node: ast.stmt) -> ast.Call | None:
    """The call with which a statement begins. It may write to arrays, since Python can take over
    inside it, and go on with the rest of the statement."""
    value: ast.expr | None = None
    if isinstance(node, ast.Expr | ast.Assign | ast.AnnAssign | ast.Return):
        value = node.value
    elif isinstance(node, ast.AugAssign):
        value = node.value if isinstance(node.target, ast.Name) else None
    elif isinstance(node, ast.If):
        value = node.test
    if isinstance(value, ast.UnaryOp):
        value = value.operand
    return value if isinstance(value, ast.Call) else None
