from ops._core.direct import Direct

class Reducing(Direct):
    def __init__(self, name: str) -> None: ...

class Locating(Direct):
    def __init__(self, is_largest: bool) -> None: ...

class Finding(Direct):
    def __init__(self, name: str) -> None: ...
