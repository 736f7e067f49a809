"""The recorded graph: pure operator calls in order, on values that are each assigned once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from dispatch.autograd.functional import no_grad
from dispatch.layout import Layout, Region
from dispatch.operators import Operator, call_arranged
from dispatch.storage import Device, Value, copied
from dispatch.tensor import Tensor, read, value_of, wrap
from dispatch.tools import trees
from dispatch.tools.view_steps import described


@dataclass(eq=False, slots=True)
class Var:
    """One value of a graph: an input, a node's result, or a `constant`."""

    layout: Layout
    device: Device
    constant: Value | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        held = None if self.constant is None else wrap(self.constant, self.layout)
        return restore_var, (self.layout, self.device, held)


def restore_var(layout: Layout, device: Device, held: Tensor | None) -> Var:
    """Pickles name this function."""
    return Var(layout, device, None if held is None else copied(value_of(held), layout))


def vars_in(arg: Any) -> Iterator[Var]:
    if type(arg) is Var:
        yield arg
    elif type(arg) is tuple:
        for item in arg:
            yield from vars_in(item)


def substituted(arg: Any, lookup: Callable[[Var], Any]) -> Any:
    if type(arg) is tuple:
        return tuple([substituted(item, lookup) for item in arg])
    return lookup(arg) if type(arg) is Var else arg


@dataclass(eq=False)
class Node:
    """One call. `args` has every argument in order, with a Var for each tensor."""

    op: Operator
    args: tuple[Any, ...]
    results: tuple[Var, ...]
    # Whether gradients, and the Fusion key, were on.
    differentiable: bool = True
    fused: bool = True
    # Whether it must run each time, in order, whatever becomes of its results.
    has_effects: bool = False
    # Whether that is because a user's kernel runs.
    is_users: bool = False
    # A reduction's axes, slowest first, as its operand had them. This fixes the order of a sum.
    order: tuple[int, ...] = ()
    # In a captured graph, the user's line that made the call: "file:number: source".
    line: str = ""

    @cached_property
    def operands(self) -> tuple[Var, ...]:
        return tuple(vars_in(self.args))

    def renamed(self, names: dict[Var, Var]) -> Node:
        if names.keys().isdisjoint(self.operands):
            return self
        return replace(self, args=substituted(self.args, lambda var: names.get(var, var)))


@dataclass(eq=False, repr=False)
class Graph:
    """`nodes` compute `outputs` from `inputs`. Nothing in it aliases or mutates."""

    inputs: list[Var] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Var] = field(default_factory=list)

    def use_counts(self) -> Counter[Var]:
        """How often each value is an operand or an output."""
        return Counter([*[var for node in self.nodes for var in node.operands], *self.outputs])

    def with_nodes(self, nodes: Iterable[Node], names: dict[Var, Var] | None = None) -> Graph:
        """The same function by other nodes. `names` gives the successors of dropped values."""
        outputs = [names.get(var, var) for var in self.outputs] if names else self.outputs
        return Graph(self.inputs, list(nodes), outputs)

    def evaluate(
        self,
        inputs: Sequence[Tensor],
        after: Callable[[Var, dict[Var, Tensor]], None] | None = None,
        kept: Iterable[Var] = (),
    ) -> list[Tensor]:
        """The outputs, by calling each operator. A value is dropped after its last use unless it is
        `kept`. `after` is given each new value's name, and all the live values."""
        live = dict(zip(self.inputs, inputs, strict=True))
        uses = self.use_counts() + Counter(kept)

        def fetch(var: Var) -> Tensor:
            return live[var] if var.constant is None else wrap(var.constant, var.layout)

        for node in self.nodes:
            call = call_arranged if node.differentiable else _call_without_gradient
            leaves = trees.flatten(call(node.op, substituted(node.args, fetch)))[0]
            results = [leaf for leaf in leaves if leaf is not None]
            if [each.shape for each in results] != [var.layout.shape for var in node.results]:
                raise ValueError(
                    f"{node.op.name}: the shape of its result depends on values, and differs from "
                    "when the graph was recorded"
                )
            live.update(zip(node.results, results, strict=True))
            del leaves, results
            for var in node.results if after else ():
                after(var, live)  # type: ignore[misc]
            uses.subtract(node.operands)
            for var in (*node.operands, *node.results):
                if not uses[var]:
                    live.pop(var, None)
        return [fetch(var) for var in self.outputs]

    def __call__(self, *inputs: Any) -> Any:
        return self.evaluate(inputs)

    def __str__(self) -> str:
        names: dict[Var, str] = {}

        def declared(var: Var) -> str:
            names[var] = f"%{len(names)}"
            return f"{names[var]}: {var.layout}" + f" on {var.device}" * (var.device.name != "cpu")

        def shown(arg: Any) -> str:
            if type(arg) is tuple:
                return f"[{', '.join(map(shown, arg))}]"
            if type(arg) is Region:
                return described(arg)
            if type(arg) is not Var:
                return repr(arg) if isinstance(arg, str) else str(arg)
            if arg.constant is None:
                return names[arg]
            if arg.layout.ndim or arg.device.name == "meta":
                return f"constant {arg.layout}"
            return f"{arg.layout.dtype}({read(wrap(arg.constant))})"

        lines = [f"graph({', '.join(map(declared, self.inputs))}):"]
        for node in self.nodes:
            call = f"{node.op.name}({', '.join(map(shown, node.args))})"
            lines.append(f"  {', '.join(map(declared, node.results)) or '_'} = {call}")
        lines.append(f"  return {', '.join(map(shown, self.outputs))}".rstrip())
        return "\n".join(lines)

    __repr__ = __str__


_call_without_gradient = no_grad(call_arranged)
