"""Hashes and generators on Python's integers, whose products pass 64 bits only on the way.

h = (h * 0x9E3779B97F4A7C1 + byte) & 0xFFFFFFFFFFFF       only the low bits matter
x = (x * a + c) % m                                        the product has at most 128
"""

from __future__ import annotations

import ast
from collections.abc import Callable

from fusers.loops.back.program import ZERO, Operand
from fusers.loops.front.values import PYTHON, Number, Value, python_int
from fusers.loops.front.writer import Writer

# The low bits of each result depend only on the low bits of the operands.
_WRAPPING: dict[type, str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.BitXor: "bitwise_xor",
    ast.BitOr: "bitwise_or", ast.LShift: "left_shift",
}  # fmt: skip


def leaves(node: ast.expr) -> list[ast.expr]:
    """The operands of a tree of such operators, in the order in which Python evaluates them."""
    if not (isinstance(node, ast.BinOp) and type(node.op) in _WRAPPING):
        return [node]
    is_shift = isinstance(node.op, ast.LShift)
    return [*leaves(node.left), *([node.right] if is_shift else leaves(node.right))]


def folded(node: ast.expr, values: dict[ast.expr, Value], combine: Callable[..., Value]) -> Value:
    if node in values:
        return values[node]
    assert isinstance(node, ast.BinOp)
    return combine(node.op, folded(node.left, values, combine), folded(node.right, values, combine))


def reduced(w: Writer, node: ast.BinOp, values: dict[ast.expr, Value]) -> Value | None:
    """`tree & mask` or `tree % modulus`, from its leaves and its right side. None if it is of
    neither kind."""
    numbers = {key: x for key, x in values.items() if isinstance(x, Number)}
    if len(numbers) < len(values) or {(x.flavour, x.type) for x in numbers.values()} != {
        (PYTHON, "i8")
    }:
        return None

    def wrapped(sign: ast.operator, x: Number, y: Number) -> Value:
        if isinstance(sign, ast.LShift):
            w.check(w.test("outside", y.operand, python_int(4096).operand))
        return python_int(w.let(_WRAPPING[type(sign)], "i8", x.operand, y.operand))

    last = numbers[node.right]
    mask = last.known if isinstance(node.op, ast.BitAnd) else None
    if isinstance(node.op, ast.Mod) and last.known and last.known.bit_count() == 1:
        mask = last.known - 1
    if mask is not None and mask >= 0:
        low = folded(node.left, values, wrapped)
        assert isinstance(low, Number)
        return python_int(w.let("bitwise_and", "i8", low.operand, python_int(mask).operand))
    product, extra = node.left, list[Operand]([ZERO])
    match product:
        case ast.BinOp(first, ast.Add(), second) if second in values:
            product, extra = first, [numbers[second].operand]
    match node.op, product:
        case ast.Mod(), ast.BinOp(x, ast.Mult(), y) if x in values and y in values:
            w.check(w.test("less_equal", last.operand, ZERO))
            factors = numbers[x].operand, numbers[y].operand
            return python_int(w.let("product_remainder", "i8", *factors, *extra, last.operand))
    return None
