"""Draws that are made from a generator's bits give NumPy's streams."""

import numpy
import pytest

import ops

DRAWS = [
    "randint(7)",
    "randint(-3, 4, 5)",
    "randint(2, high=3, size=(2, 3))",
    "randint(1 << 29, size=0)",
    "randint(5, size=3, dtype='i2')",
    "randint(1 << 40, size=2)",
    "choice(9)",
    "choice(4, p=p)",
    "choice(4, 6, True, p[::-1])",
    "choice(x, (2, 3), p=[0.5, 0, 0.5, 0])",
    "choice(x[::-1])",
    "choice(x, 3, False, p)",
    "choice(x, p=p * (1 + 1e-8))",
    "choice(x, p=p.astype('f4'))",
    "choice([3, 1, 4, 1], size=1, p=p)",
    "choice(range(50), 3)",
    "choice(range(2, 50))",
    "choice([True, False])",
    "choice(['a', 'b'])",
    "choice(x, ())",
    "permutation(5)",
    "permutation(x)",
    "permutation([[1, 2], [3, 4], [5, 6]])",
    "choice(x, p=p * 2)",
    "choice(x, p=p[1:])",
    "choice(x, p=[1.5, -0.5, 0, 0])",
    "choice(x[:0])",
    "choice(0)",
    "choice(x, side=2)",
    "randint(3, 3)",
    "randint(3, size=-1)",
]


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize("source", ["RandomState", "default_rng"])
def test_a_draw_gives_numpys_values_and_leaves_its_state(draw, source):
    def outcomes(np):
        rng = getattr(np.random, source)(5)
        names = {"rng": rng, "x": np.array([1.5, 2, 3, 4]), "p": np.array([0.1, 0.2, 0.3, 0.4])}
        call = draw if source == "RandomState" else draw.replace("randint", "integers")
        for _ in range(20):
            try:
                result = eval(f"rng.{call}", names)
            except (TypeError, ValueError) as error:
                yield type(error), rng.random()
            else:
                array = numpy.asarray(result)
                kind = isinstance(result, np.ndarray), isinstance(result, numpy.generic)
                yield kind, array.dtype, array.tolist(), rng.random()

    assert list(outcomes(ops)) == list(outcomes(numpy))


def test_a_choice_among_values_keeps_their_gradient():
    x = ops.asarray([1.0, 2.0, 3.0], requires_grad=True)
    ops.random.choice(x, 5, p=[0, 1, 0]).sum().backward()
    assert x.grad.tolist() == [0, 5, 0]


@pytest.mark.parametrize("draw", ["rand()", "randint(1 << 20)", "choice(1 << 20)", "normal(0, 1)"])
def test_each_sample_of_a_batch_has_its_own_draw(draw):
    drawn = ops.vmap(lambda x: x + eval(f"ops.random.{draw}"))(ops.zeros(5))
    assert len(set(drawn.tolist())) > 1
