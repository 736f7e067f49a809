"""Rough costs of instructions, in additions. They steer choices, and never change a result."""

from dispatch.rules.typed import Instruction

_SIMPLE = {
    "add", "subtract", "multiply", "negative", "positive", "cast", "where", "maximum", "minimum",
    "absolute", "square", "less", "less_equal", "greater", "greater_equal", "equal", "not_equal",
    "bitwise_and", "bitwise_or", "bitwise_xor", "invert", "logical_and", "logical_or",
    "logical_not", "copy",
}  # fmt: skip
_COSTS = {"divide": 2, "sqrt": 3}
_CALL_COST = 8


def instruction_cost(instruction: Instruction) -> int:
    return 1 if instruction.name in _SIMPLE else _COSTS.get(instruction.name, _CALL_COST)


def is_real_arithmetic(instruction: Instruction) -> bool:
    """Whether it is `+ - * /` in float32 or float64. Those loops are exact, take any strides, and
    may write over an operand."""
    name, dtype, _ = instruction
    return name in ("add", "subtract", "multiply", "divide") and dtype.char in "fd"
