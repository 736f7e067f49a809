from dispatch.schemas.schema import Schema

class Binder:
    def __init__(self, schema: Schema, takes_numbers: bool) -> None: ...
