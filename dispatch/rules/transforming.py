"""The rules that tell `vmap` and `jvp` about an operator whose kind does not."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from dispatch.operators import Operator, call_arranged
from dispatch.registry import get_op
from dispatch.schemas.schema import Schema, SchemaError

Groups = tuple[tuple[int, ...], ...]

_CORES = r"\([\w,]*\)(?:,\([\w,]*\))*"


def with_rank(whole: Any, rank: int) -> Any:
    """A batch whose samples have at least `rank` axes, by 1s in front of their own."""
    missing = rank + 1 - whole.ndim
    return whole[(slice(None), *[None] * missing)] if missing > 0 else whole


class Signature:
    """The batching rule of a kernel that broadcasts over leading axes, as a gufunc does."""

    def __init__(self, op: Operator, text: Any) -> None:
        self.op, self.text = op, text
        self.checked = False
        # That of a built-in is read on first use, which keeps `import ops` quick.
        if not op.trusted:
            self._read()

    def _read(self) -> None:
        arguments, text = self.op.schema.arguments, "".join(str(self.text).split())
        places = [place for place, each in enumerate(arguments) if each.type == "Tensor"]
        cores = re.findall(r"\(([\w,]*)\)", text.partition("->")[0])
        if (
            not re.fullmatch(f"{_CORES}->{_CORES}", text)
            or len(cores) != len(places)
            or any(arguments[place].is_list for place in places)
        ):
            raise SchemaError(
                f'{self.op.name}: signature= is as for a gufunc, such as "(n,n),(n)->(n)", with '
                f"the core axes of each of its {len(places)} tensor arguments; got {self.text!r}"
            )
        ranks = [len([*filter(None, core.split(","))]) for core in cores]
        self.ranks, self.checked = dict(zip(places, ranks, strict=True)), True

    def __call__(self, batched: tuple[Any, ...], *args: Any) -> Any:
        if not self.checked:
            self._read()
        leading = [
            args[place].ndim - batched[place] - rank
            for place, rank in self.ranks.items()
            if args[place] is not None
        ]
        if min(leading) < 0:
            return NotImplemented
        given = [
            with_rank(arg, max(leading) + self.ranks[place]) if batched[place] is True else arg
            for place, arg in enumerate(args)
        ]
        return call_arranged(self.op, tuple(given))


def _groups(schema: Schema, text: Any) -> Groups | None:
    if text is None:
        return None
    places = {each.name: k for k, each in enumerate(schema.arguments) if each.type == "Tensor"}
    groups = [group.split() for group in text.split(",")] if isinstance(text, str) else [[]]
    if not all(group and places.keys() >= {*group} for group in groups):
        raise SchemaError(
            f'{schema.full_name}: linear= names tensor arguments, as "a, b" if it is linear in '
            f'each or "a b" if in both together; got {text!r}'
        )
    if [(each.type, each.is_list) for each in schema.returns] != [("Tensor", False)]:
        raise SchemaError(f"{schema.full_name}: linear= is for an operator with one result")
    return tuple([tuple([places[name] for name in group]) for group in groups])


def linear_groups(schema: Schema, rule: Any) -> Callable[[tuple[Any, ...]], Groups | None]:
    """From a call's arguments, the places of each group of them in which it is linear. `rule` is
    the text, or a function of the arguments that gives the text or None."""
    if callable(rule):
        known: dict[Any, Groups | None] = {}

        def groups_for(args: tuple[Any, ...]) -> Groups | None:
            if (text := rule(*args)) not in known:
                known[text] = _groups(schema, text)
            return known[text]

        return groups_for
    groups = _groups(schema, rule)
    return lambda args: groups


def along_axis(name: str) -> Callable[..., Any]:
    """The batching rule of an operator that works along the `axis` of its one tensor."""

    def rule(batched: tuple[bool, ...], *args: Any) -> Any:
        op = get_op(name)
        place = [each.name for each in op.schema.arguments].index("axis")
        axis, rank = args[place], args[0].ndim - 1
        if not -rank <= axis < rank:
            return NotImplemented
        return call_arranged(op, (*args[:place], axis % rank + 1, *args[place + 1 :]))

    return rule
