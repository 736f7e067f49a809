from ops._core.direct import Direct

JOBS: dict[str, int]

class Lone(Direct):
    def __init__(self, job: int, otherwise: Direct | None) -> None: ...
