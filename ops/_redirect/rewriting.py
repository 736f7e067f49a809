"""The edits to a redirected module's syntax tree. Every line keeps its number.

With `K` for `runtime`, which the module imports as `__keyfuse__`:

    import numpy as np          import numpy as np; np = K.mirror(np)
    from math import exp        from math import exp; exp = K.mirror_name("math", "exp", exp)
    isinstance(x, float)        K.callee(isinstance)(x, float)
    type(x) is np.ndarray       K.kind_of(x, False) is np.ndarray
    class Image(np.ndarray)     class Image(K.original(np.ndarray))
    def __array__(self)         @K.giving_array def __array__(self)

The real import comes first, so it fails as it would have. Spelling only says where to look: each of
`K`'s functions goes by the object that it gets, and leaves alone one that it does not know.
"""

from __future__ import annotations

import ast
from typing import Any, TypeVar

import numpy

from ops._redirect.mirrors import has_mirror

RUNTIME = "__keyfuse__"

_Node = TypeVar("_Node", bound=ast.AST)

_KEYFUSE = frozenset({"dispatch", "functionalize", "fusers", "ops"})
_SCALAR_TYPES = frozenset(
    name
    for name, each in vars(numpy).items()
    if isinstance(each, type) and issubclass(each, numpy.number)
)
_PYTHON_TYPES = frozenset({"complex", "float"})
_WATCHED = _SCALAR_TYPES | {"hasattr", "isinstance"}
_CONVERSIONS = _PYTHON_TYPES | {"item", "tolist"}
_BY_EQUALITY: dict[type, type] = {ast.Is: ast.Eq, ast.IsNot: ast.NotEq}
_IMPORTERS = ("__import__", "import_module")
_PRIVATE = ("_CopyMode", "_NoValue", "_core", "_globals", "_typing")


def _last_name(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", None)


def _at(new: _Node, old: ast.AST) -> _Node:
    return ast.fix_missing_locations(ast.copy_location(new, old))


def _subject(node: ast.expr) -> ast.expr | None:
    """The `x` of `type(x)` or `x.__class__`."""
    match node:
        case ast.Call(ast.Name("type"), [x], []) if not isinstance(x, ast.Starred):
            return x
        case ast.Attribute(x, "__class__"):
            return x
    return None


def _may_name_a_type(function: ast.expr) -> bool:
    """As `x.dtype.type` does, and a variable such as `dtype` or `self.float_dtype`."""
    name, owner = _last_name(function) or "", getattr(function, "value", None)
    if owner is not None and _last_name(owner) in ("np", "numpy"):
        return False
    return "dtype" in name.lower().split("_") or (name == "type" and owner is not None)


def _knows_keyfuse(node: ast.AST) -> bool:
    """Whether a module imports keyfuse. Expressions, which are most of a tree, are passed over."""
    if isinstance(node, ast.Import):
        return any(each.name.partition(".")[0] in _KEYFUSE for each in node.names)
    if isinstance(node, ast.ImportFrom):
        return not node.level and str(node.module).partition(".")[0] in _KEYFUSE
    inside = (each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr))
    return any(map(_knows_keyfuse, inside))


class Rewriter(ast.NodeTransformer):
    """Code that `knows_gradients` means it when it says `float(x)` or `x.item()`."""

    def __init__(self, jit: bool, knows_gradients: bool) -> None:
        self.jit, self.is_used = jit, False
        self._watched = set(_WATCHED if knows_gradients else _WATCHED | _CONVERSIONS)
        self._has_loop = False
        # The names that imports from SciPy bind. Its classes are mirrored by proxies.
        self._scipys = set[str]()

    def _runtime(self, name: str, old: ast.AST) -> ast.expr:
        self.is_used = True
        return _at(ast.Attribute(ast.Name(RUNTIME, ast.Load()), name, ast.Load()), old)

    def _call(self, name: str, old: ast.AST, *args: Any) -> ast.expr:
        given = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in args]
        return _at(ast.Call(self._runtime(name, old), given, []), old)

    def _rebound(self, name: str, old: ast.stmt, function: str, *args: str) -> ast.stmt:
        value = self._call(function, old, *args, ast.Name(name, ast.Load()))
        return _at(ast.Assign([ast.Name(name, ast.Store())], value), old)

    def _original(self, node: ast.expr) -> ast.expr:
        is_ours = _last_name(node) == "ndarray" or self._is_scipys(node)
        return self._call("original", node, node) if is_ours else node

    def _is_scipys(self, node: ast.expr) -> bool:
        while isinstance(node, ast.Attribute):
            node = node.value
        return isinstance(node, ast.Name) and node.id in self._scipys

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        bound = [x.asname or x.name.partition(".")[0] for x in node.names if has_mirror(x.name)]
        self._scipys |= {x.asname or "scipy" for x in node.names if x.name.startswith("scipy")}
        return [node, *[self._rebound(name, node, "mirror") for name in bound]]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        module, after = node.module or "", list[ast.stmt]()
        for each in node.names if not node.level and has_mirror(module) else ():
            name = each.asname or each.name
            if name == "*":
                after.append(_at(ast.Expr(self._call("mirror_star", node, module)), node))
            else:
                after.append(self._rebound(name, node, "mirror_name", module, each.name))
            if each.name in _SCALAR_TYPES:
                self._watched.add(name)
            if module.startswith("scipy"):
                self._scipys.add(name)
        return [node, *after]

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        if _last_name(node.value) in _SCALAR_TYPES:
            self._watched.update(filter(None, map(_last_name, node.targets)))
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        name, is_plain = _last_name(node.func), isinstance(node.func, ast.Name)
        if name in self._watched or _may_name_a_type(node.func):
            node.func = self._call("callee", node.func, node.func)
        elif name in _IMPORTERS:
            return self._call("mirror", node, node)
        elif name == "map" and node.args and _last_name(node.args[0]) in self._watched:
            node.args[0] = self._call("callee", node.args[0], node.args[0])
        elif name in ("super", "view"):
            node.args = [self._original(each) for each in node.args]
            for keyword in node.keywords:
                keyword.value = self._original(keyword.value)
        elif name == "__array_ufunc__":
            node.func = self._call("on_arrays", node.func, node.func)
        elif name == "exec" and is_plain and node.args:
            text = node.args[0]
            is_one = not isinstance(text, ast.Starred)
            node.args[0] = self._call("executable", text, text) if is_one else text
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if node.attr in _PRIVATE and _last_name(node.value) in ("np", "numpy"):
            node.value = self._call("original", node.value, node.value)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        sides = [node.left, *node.comparators]
        others = [side for side in sides if _subject(side) is None]
        if len(others) == len(sides):
            return node
        if any(map(self._is_scipys, others)):
            node.ops = [_BY_EQUALITY.get(type(each), type(each))() for each in node.ops]
        names = {_last_name(each) for side in others for each in ast.walk(side)}
        # `type(1.0)` names a type too.
        names |= {type(x.value).__name__ for x in map(_subject, sides) if type(x) is ast.Constant}
        is_pythons = not names.isdisjoint(_PYTHON_TYPES)
        is_numpys = not others or names & {"ndarray", *_SCALAR_TYPES}
        if "Tensor" not in names and (is_pythons or is_numpys):
            node.left, *node.comparators = [
                side
                if (x := _subject(side)) is None
                else self._call("kind_of", side, x, is_pythons)
                for side in sides
            ]
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.bases = [self._original(each) for each in node.bases]
        return self.generic_visit(node)

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        """A pattern can hold no call."""
        return node

    def visit_For(self, node: ast.For | ast.While) -> ast.AST:
        self._has_loop = True
        return self.generic_visit(node)

    visit_While = visit_For

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer, self._has_loop = self._has_loop, False
        self.generic_visit(node)
        if self.jit and self._has_loop:
            node.decorator_list.append(self._runtime("with_loops", node))
        if node.name == "__array__":
            node.decorator_list.insert(0, self._runtime("giving_array", node))
        self._has_loop = outer
        return node


def rewritten(tree: ast.Module, jit: bool = False, is_program: bool = False) -> ast.Module:
    """Edit a whole module, and have it import the runtime if it needs that."""
    rewriter = Rewriter(jit, is_program or _knows_keyfuse(tree))
    rewriter.visit(tree)
    if rewriter.is_used:
        first = int(ast.get_docstring(tree, clean=False) is not None)
        while getattr(tree.body[first], "module", None) == "__future__":
            first += 1
        # Under `exec`, the module's own names need not be its functions' globals.
        declared = ast.Global([RUNTIME])
        imported = ast.Import([ast.alias("ops._redirect.runtime", RUNTIME)])
        tree.body[first:first] = [_at(each, tree.body[first]) for each in (declared, imported)]
    return tree
