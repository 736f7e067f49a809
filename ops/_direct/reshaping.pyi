from ops._core.direct import Direct

class Reshaping(Direct):
    def __init__(self, is_method: bool) -> None: ...

class Raveling(Direct):
    def __init__(self, copies: bool) -> None: ...
