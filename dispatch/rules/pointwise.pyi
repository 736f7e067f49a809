from typing import Any

from dispatch.layout import Layout
from dispatch.rules.expression import Expression
from dispatch.rules.typed import Body

class Form:
    body: Body
    code: int
    count: int
    deferrable: bool
    serial: int
    def inputs(self, args: tuple[Any, ...]) -> list[Any] | None: ...

class Pointwise:
    expression: Expression
    gives_scalars: bool
    def __init__(self, expression: Expression) -> None: ...
    def form(self, args: tuple[Any, ...]) -> Form: ...

def cast_form(source: int, target: int) -> Form: ...
def result_layout(args: tuple[Any, ...], code: int) -> Layout: ...
