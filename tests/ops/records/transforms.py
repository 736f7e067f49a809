"""The operators that give their first argument: for custom derivatives, and for users' keys."""

import dispatch.transforms.attaching  # noqa: F401
from tests.ops.records import INTEGERS, Record


def _ignoring(grad, inputs, saved, out):
    return [0 * each for each in inputs]


RECORDS = [
    Record(
        "dispatch::custom",
        lambda outputs, inputs, saved, rule: list(outputs),
        # A mixed derivative by outputs and inputs is refused. test_custom.py differentiates rules.
        lambda make: [([make(make.n), make(2, 2)], [make(2, dtype=int)], [], _ignoring)],
    ),
    Record(
        "from_numpy",
        lambda results, inputs, function: list(results),
        lambda make: [([make(make.n), make(2, 3).T], [make(2)], "unique")],
        dtypes=INTEGERS,
    ),
]
