"""A new key that counts floating-point operations. On meta tensors, nothing is computed."""

from collections import Counter

import dispatch
import ops
from dispatch import DispatchKey

library = dispatch.Library("example")
# Below Autograd, composites have decomposed and in-place operators have become pure ones.
FLOPS = library.define_key("Flops", below=DispatchKey.Autograd)
counts = Counter()


@library.fallback(FLOPS)
def count_elements(op, keys, *args, **kwargs):
    result = op.redispatch(keys, *args, **kwargs)
    if op.pointwise:
        counts["elementwise"] += result.size
    elif op.reduction:
        counts["reductions"] += args[0].size
    return result


@library.impl("ops::matmul", FLOPS)
def count_product(keys, a, b):
    result = dispatch.get_op("ops::matmul").redispatch(keys, a, b)
    counts["products"] += 2 * result.size * a.shape[-1]
    return result


def report(title):
    print(f"{title}:", ", ".join(f"{kind} {count:,}" for kind, count in sorted(counts.items())))
    counts.clear()


def main():
    # The weights alone would take 80 GB.
    batch, width = 1_000, 100_000
    x = ops.zeros((batch, width), ops.float32, device="meta")
    w1, w2 = (
        ops.zeros((width, width), ops.float32, device="meta", requires_grad=True) for _ in range(2)
    )
    with dispatch.include(FLOPS):
        loss = (ops.tanh(x @ w1) @ w2).sum()
        report("forward")
        loss.backward()
        report("backward")


if __name__ == "__main__":
    main()
