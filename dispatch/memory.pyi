from typing import Any

class Buffer:
    nbytes: int
    owner: Any
    address: int

def foreign_buffer(owner: object, address: int, nbytes: int, shared: bool) -> Buffer: ...
def pool_usage() -> tuple[int, int]: ...
def empty_pool() -> None: ...
