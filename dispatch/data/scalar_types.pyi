from typing import Any

SCALAR_TYPES: tuple[type, ...]

def part_of(is_imaginary: bool, scalar: Any) -> Any: ...
