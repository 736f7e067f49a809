from typing import Any

class Callees:
    def of(self, function: Any) -> Any: ...
