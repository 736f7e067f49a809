from typing import Any

from dispatch.operators import Operator

def split_results(op: Operator, result: Any) -> list[Any]: ...
