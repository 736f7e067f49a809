"""One declaration gives an elementwise operator fusion, a derivative and an in-place form."""

import numpy

import dispatch
import fusers
import ops

library = dispatch.Library("example")
swish = library.define(
    "swish(Tensor x, float beta=1.0) -> Tensor",
    expression="x * sigmoid(beta * x)",
    derivative=lambda x, beta, out: beta * out + ops.sigmoid(beta * x) * (1 - beta * out),
)


def main():
    x = ops.asarray(numpy.linspace(-4, 4, 100_001), requires_grad=True)
    dispatch.opcheck(swish, (x[::10_000], 1.5))

    fusers.reset_stats()
    loss = (swish(2 * x + 1, beta=1.5) ** 2).sum()
    print(f"loss {loss.item():.6g}, from {fusers.stats().launches} fused loop")
    loss.backward()
    print(f"gradient at x = 0: {x.grad[50_000].item():.6f}")

    grid = ops.ones((2, 3))
    dispatch.get_op("example::swish_")(grid[:, 1])
    print("after swish_ on the middle column:", numpy.round(grid, 3).tolist())


if __name__ == "__main__":
    main()
