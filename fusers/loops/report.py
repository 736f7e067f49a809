"""What became of each loop, as text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fusers.loops.known import Known
from fusers.loops.sites import Site, Way
from fusers.loops.source import Loop, Source

if TYPE_CHECKING:
    from fusers.loops.nests import Nest


def _is_compiled(nest: Nest | None) -> bool:
    return nest is not None and not nest.refusal and bool(nest.code.addresses)


def _state(source: Source, node: Loop, site: Site | None) -> str:
    nest = site.nests[0] if site and site.nests else None
    note, outer = site.note if site else "", source.outer.get(node)
    if nest and _is_compiled(nest) and not note:
        gaps = [f"; Python runs line {line}, because {why}" for (_, line), why in nest.gaps.items()]
        return "compiled" + ", with its gradient" * nest.is_active + "".join(gaps)
    if _is_compiled(outer):
        return "compiled, as part of a loop around it"
    if nest and nest.refusal:
        line = nest.refusal.line
        return f"Python, because {nest.refusal}" + f" (line {line})" * (
            line not in (0, node.lineno)
        )
    if note:
        return f"Python, because {note}"
    if (nest := nest or outer) is None:
        return "not run yet"
    if nest.code.has_failed:
        return "Python, because the build failed"
    return "Python, until its code is built" if nest.code.is_awaited else "Python, until it is hot"


def lines(first: Iterable[Known], way: Way) -> list[str]:
    """For these functions, and all that they have called."""
    functions = list(first)
    sources: dict[Source, dict[int, Site]] = {}
    for each in functions:
        functions += sorted({*each.callees} - {*functions}, key=lambda x: x.place)
        if each.source:
            sources[each.source] = sites = each.sites.get(way, {})
            for nest in [nest for site in sites.values() for nest in site.nests]:
                sources |= {x: {} for x in nest.loops.values() if x not in sources}
    found = [
        f"{source.name}, line {node.lineno}: {_state(source, node, sites.get(source.first[node]))}"
        for source, sites in sources.items()
        for node in source.loops
    ]
    for each in functions:
        if each.reason and each.has_loops:
            _, line, name = each.place
            found.append(f"{name}, from line {line}: Python, because {each.reason}")
    return found
