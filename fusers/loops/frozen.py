"""A loop as a plain function that can run again later, on what it read at first.

Globals and attributes may have changed since. But the steps of its inputs name all that it read, so
each object on those paths gets a stand-in, which holds what was found there.
"""

from __future__ import annotations

import ast
import copy
import types
from collections.abc import Mapping, Sequence
from typing import Any

from fusers.loops import steps, walks
from fusers.loops.inputs import Step
from fusers.loops.nests import Nest
from fusers.loops.source import Loop, Source, compiled
from fusers.loops.steps import MISSING, Again
from fusers.loops.terms import FIRST, ITEMS, RESULT
from fusers.loops.walks import Walk

_TEMPLATE = """
def loop():
    try:
        pass
    finally:
        KEEP(LOCALS())
"""


def _function(old: Any, found: Mapping[Any, Mapping[Any, Any]]) -> Any:
    cells, attributes = found.get(steps.cell, {}), found.get(steps.attribute, {})
    closure = [
        types.CellType(cells[place]) if place in cells else each
        for place, each in enumerate(old.__closure__ or ())
    ]
    names = {**old.__globals__, **found.get(steps.global_name, {})}
    new = types.FunctionType(old.__code__, names, None, old.__defaults__, tuple(closure))
    for name, each in attributes.items():
        setattr(new, name, each)
    return new


def _stand_in(old: Any, found: Mapping[Any, Mapping[Any, Any]], new: Any) -> Any:
    """`found` has what was read of the object, by the kind of step and its key. `new` is an
    instance to fill, if the object is no built-in one."""
    attributes, items = found.get(steps.attribute, {}), found.get(steps.item, {})
    if type(old) is types.FunctionType:
        return _function(old, found)
    if type(old) is Walk:
        return Walk(old.form, tuple(found[steps.part].values()))
    if isinstance(old, dict):
        return dict(items)
    if isinstance(old, tuple | list):
        return type(old)(*items.values()) if hasattr(old, "_fields") else type(old)(items.values())
    if type(old) is property:
        return property(attributes["fget"])
    if "__func__" in attributes:
        return types.MethodType(attributes["__func__"], attributes["__self__"])
    if "__wrapped__" in attributes:
        is_users = type(inner := attributes["__wrapped__"]) is types.FunctionType
        return inner if is_users else old
    if type(old) in (range, slice):
        return old
    for name, each in found.get(steps.class_attribute, {}).items():
        setattr(type(new), name, each)
    vars(new).update(attributes)
    return new


def _stand_ins(taken: Sequence[Step], values: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    """For each step, and for the function's variables."""
    made = [*values]
    blanks = {each.parent: type("Frozen", (), {})() for each in taken}
    read: dict[int, dict[Any, dict[Any, Any]]] = {}
    for number in range(len(taken), -1, -1):
        # A step comes after its parent, so all that was read of this one is there, in reverse.
        found = {way: dict(reversed(each.items())) for way, each in read.pop(number, {}).items()}
        value = _stand_in(values[number], found, blanks[number]) if found else values[number]
        if number and type(again := taken[number - 1].kind) is Again:
            value = blanks.get(again.step, value)
        made[number] = value
        if number and value is not MISSING:
            parent, access, key, _ = taken[number - 1]
            read.setdefault(parent, {}).setdefault(access, {})[key] = value
    return made, read[-1][steps.local]


def run_again(source: Source, node: Loop, nest: Nest, values: Sequence[Any]) -> dict[str, Any]:
    """The function's variables after the loop, with what it returned as RESULT."""
    made, names = _stand_ins(nest.steps, values)
    function = made[0]
    given = {name: x for name, x in names.items() if name in source.locals}
    loop = copy.copy(node)
    loop.orelse = []
    if isinstance(loop, ast.For):
        given[ITEMS] = walks.from_place(names[ITEMS], names[FIRST])
        loop.iter = ast.copy_location(ast.Name(ITEMS, ast.Load()), loop.iter)
    after: dict[str, Any] = {}
    given |= {"<keep>": after.update, "<locals>": locals}
    definition: Any = ast.parse(_TEMPLATE).body[0]
    for each in ast.walk(definition):
        ast.copy_location(each, node)
        if isinstance(each, ast.Name):
            each.id = f"<{each.id.lower()}>"
    definition.args.args = [ast.copy_location(ast.arg(name), node) for name in given]
    definition.name, definition.body[0].body = source.name, [loop]
    code = compiled(definition, function.__code__, source.free)
    cells = [function.__closure__[source.free.index(name)] for name in code.co_freevars]
    again = types.FunctionType(code, function.__globals__, None, None, tuple(cells))
    result = again(*given.values())
    after |= {key: getattr(made[step], name) for key, (step, name) in nest.assigned.items()}
    return after | {RESULT: result}
