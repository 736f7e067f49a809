"""A mutating operator needs only a schema and a NumPy kernel, and then works on any view."""

import dispatch
import ops
from dispatch import DispatchKey

library = dispatch.Library("example")
sort_ = library.define("sort_(Tensor(a!) x, int axis=-1) -> Tensor(a!)")


@library.impl(sort_, DispatchKey.CPU)
def sort_kernel(x, axis):
    x.sort(axis)


def main():
    table = ops.asarray([[3, 9, 0], [1, 8, 0], [2, 7, 0]])
    first_row, doubled = table[0], table * 2

    with dispatch.record(below=DispatchKey.Functionalize) as calls:
        sort_(table[:, 1])

    print("the base:", table.tolist())
    print("another view of it:", first_row.tolist())
    print("a result from before the write:", doubled.tolist())
    print("below Functionalize:", ", ".join(call.op.name for call in calls))


if __name__ == "__main__":
    main()
