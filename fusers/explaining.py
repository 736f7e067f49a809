"""`explain`: the loops that some pending work would run as, and why."""

from __future__ import annotations

from typing import Any

from fusers.common import summary
from fusers.common.deferring import scheduler
from fusers.common.planning.descriptors import Descriptor, Kind
from fusers.common.planning.grouping import Grouping
from fusers.common.planning.plan import Launch, describe
from fusers.common.planning.planner import make_plan
from fusers.interface import get_fuser

_OVERLAPPED = "the write overlaps what it reads"


class Explanation(str):
    """The text of `explain`. `dot` is its graph for Graphviz, which a notebook draws."""

    dot: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_svg_(self) -> str | None:
        try:
            import graphviz

            return str(graphviz.Source(self.dot).pipe(format="svg", encoding="utf-8"))
        except (ImportError, RuntimeError):  # the latter if the `dot` program is missing
            return None


def _name(node: Descriptor) -> str:
    if node.kind == Kind.MAP:
        return ", ".join(each.name for each in node.detail.instructions) or "copy"
    return f"{node.detail.name}.reduce" if node.kind == Kind.REDUCE else node.kind.name.lower()


def _members(nodes: list[Descriptor], launch: Launch) -> list[int]:
    """The pending values that a launch computes, stored or not."""
    written = {slot for loop in launch.loops for slot in loop.writes}
    found, stack = set(written), list(written)
    while stack:
        for operand in nodes[stack.pop()].operands:
            if operand not in found and operand not in launch.slots:
                found.add(operand)
                stack.append(operand)
    return sorted(found)


def _text(device: str, nodes: list[Descriptor], launches: list[Launch], first: int) -> list[str]:
    reasons, lines = Grouping(nodes).reasons, []
    for number, launch in enumerate(launches, first):
        members = _members(nodes, launch)
        lines.append(
            f"launch {number} on {device}: {len(members)} operator{'s' * (len(members) > 1)}, "
            f"{summary.bytes_moved(launch):,} bytes moved"
        )
        sites = dict.fromkeys(nodes[slot].site for slot in members if nodes[slot].site)
        lines += [f"  from {site}" for site in sites]
        lines += [
            f"  stores %{slot}, {nodes[slot].layout}, as {reasons.get(slot, _OVERLAPPED)}"
            + f"; it reuses the buffer of %{donor}" * (donor >= 0)
            for slot, donor in launch.results
        ]
        lines += describe([launch]).splitlines()[1:]
        lines += get_fuser(device).describe(launch)
    return lines


def _graph(prefix: str, nodes: list[Descriptor], launches: list[Launch], first: int) -> list[str]:
    """Each value is drawn in the first launch that computes it. Stored values are filled."""
    stored = {slot for launch in launches for slot, _ in launch.results}
    shown = {k for k, node in enumerate(nodes) if node.operands or node.layout.ndim}
    lines = []
    for slot in sorted(shown):
        node = nodes[slot]
        style = "filled" if slot in stored or not node.operands else "rounded"
        lines.append(
            f'{prefix}{slot} [label="%{slot} {_name(node)}\\n{node.layout}" style={style}]'
        )
        lines += [f"{prefix}{each} -> {prefix}{slot}" for each in node.operands if each in shown]
    for number, launch in enumerate(launches, first):
        inside = [slot for slot in _members(nodes, launch) if slot in shown]
        shown.difference_update(inside)
        names = " ".join(f"{prefix}{slot}" for slot in inside)
        lines.append(f'subgraph cluster_{number} {{ label="launch {number}" {names} }}')
    return lines


def explain(*tensors: Any) -> Explanation:
    """The launches that `evaluate` would run for these tensors: what each stores and why, the bytes
    it moves, its loops, its tier and its generated source. Nothing is computed."""
    text: list[str] = []
    graph: list[str] = []
    count = 0
    for device, nodes in scheduler.describe_work(scheduler.values_in("explain", tensors)):
        launches = make_plan(nodes, get_fuser(device).joins_columns)
        text += _text(device, nodes, launches, count + 1)
        graph += _graph(f"n{count}_", nodes, launches, count + 1)
        count += len(launches)
    explanation = Explanation("\n".join(text) or "nothing is pending")
    explanation.dot = "\n  ".join(["digraph {", "node [shape=box fontsize=10]", *graph]) + "\n}\n"
    return explanation
