"""A user's functions and classes, which the stored pickles name. Its name is stored format too."""

import fusers
import ops

weights = ops.asarray([2.0, 3.0])


def energy(x, y):
    return (x * x * y).sum()


@fusers.jit
def decorated(x):
    return ops.exp(x) - 1


def weighted(x):
    return x * weights


class Model:
    def __init__(self, scale):
        self.scale = scale

    @fusers.jit
    def predict(self, x):
        return x * self.scale
