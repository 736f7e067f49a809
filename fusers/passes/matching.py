"""A pass knows an operator by its whole schema, so it lets go of one whose arguments change."""

import functools

from dispatch import Operator


@functools.lru_cache(maxsize=1024)
def _text(name: str, schema: object) -> str:
    return f"{name.rpartition('::')[0]}::{schema}"


def schema_of(op: Operator) -> str:
    return _text(op.name, op.schema)
