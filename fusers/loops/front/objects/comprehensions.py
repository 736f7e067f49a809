"""A comprehension, and what takes its items, as the loop that it stands for.

    sum(x * x for x in v if x)          total = start
                                        for x in v:
                                            if x: total = total + x * x
                                        return total

That is compiled in line, as a function would be.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from typing import Any

from fusers.loops.front.values import Either, Number, Value
from fusers.loops.front.writer import Writer
from fusers.loops.source import Source, names_assigned
from fusers.loops.terms import PYTHON, Refusal

Comprehension = ast.ListComp | ast.GeneratorExp
# The variables that the caller sets: a sequence in place of a comprehension, and a first value.
ITEMS, START = "<sequence>", "<start>"
_FORMS = {
    "list": ("total = []", "total.append(ITEM)"),
    "sum": ("total = start", "total = total + TERM"),
    "min": ("total = None", "new = ITEM\nif total is None or new < total: total = new"),
    "max": ("total = None", "new = ITEM\nif total is None or new > total: total = new"),
    "any": ("total = False", "if ITEM:\n total = True\n STOP"),
    "all": ("total = True", "if not ITEM:\n total = False\n STOP"),
}
TAKERS: dict[Any, str] = {list: "list", sum: "sum", min: "min", max: "max", any: "any", all: "all"}


class Checked(ast.expr):
    """An expression whose value the compiler first passes to `check`."""

    _fields = ("value",)
    value: ast.expr
    check: Callable[[Writer, Value], None]


def _check_term(w: Writer, term: Value) -> None:
    options = term.options.values() if isinstance(term, Either) else [term]
    is_float = any(
        isinstance(x, Number) and x.flavour == PYTHON and x.type[0] in "fc" for x in options
    )
    if is_float and sys.version_info >= (3, 12):
        raise Refusal("it calls sum on Python's floats, whose rounding errors that makes up for")


class _Filling(ast.NodeTransformer):
    def __init__(self, place: ast.expr, parts: dict[str, Any]) -> None:
        self.place, self.parts = place, parts

    def generic_visit(self, node: ast.AST) -> ast.AST:
        return ast.copy_location(super().generic_visit(node), self.place)

    def visit_Expr(self, node: ast.Expr) -> Any:
        is_stop = getattr(node.value, "id", "") == "STOP"
        return self.parts["STOP"] if is_stop else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> Any:
        return self.parts.get(node.id) or ast.Name(f"<{node.id}>", node.ctx)


def as_function(outer: Source, node: ast.expr, taker: str) -> Source:
    """For a node that is no comprehension, the loop goes over the variable `ITEMS`."""
    if (found := outer.inner.get((node, taker))) is not None:
        return found
    if isinstance(node, Comprehension):
        item, clauses = node.elt, node.generators
    else:
        item, target = ast.Name("<item>", ast.Load()), ast.Name("<item>", ast.Store())
        clauses = [ast.comprehension(target, ast.Name(ITEMS, ast.Load()), [], 0)]
    term = Checked()
    term.value, term.check = item, _check_term
    parts: dict[str, Any] = {"ITEM": item, "TERM": term}

    def statements(text: str) -> list[ast.stmt]:
        return list(_Filling(node, parts).visit(ast.parse(text)).body)

    # A list has all its items computed, whatever `any` would find.
    parts["STOP"] = [] if isinstance(node, ast.ListComp) else statements("return total")
    first, body = map(statements, _FORMS[taker])
    for clause in reversed(clauses):
        for test in reversed(clause.ifs):
            body = [ast.copy_location(ast.If(test, body, []), node)]
        body = [ast.copy_location(ast.For(clause.target, clause.iter, body, [], None), node)]
    definition: Any = ast.parse("def f(): pass").body[0]
    definition.body = [*first, *body, *statements("return total")]
    own = outer.locals | names_assigned(*definition.body) | {ITEMS, START}
    source = Source(definition, outer.name, outer.file, outer.free, own)
    return outer.inner.setdefault((node, taker), source)
