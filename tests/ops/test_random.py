"""ops.random gives NumPy's streams."""

import copy
import pickle

import numpy
import pytest
import scipy.stats

import fusers
import ops
from tests.support.calls import assert_same
from tests.support.samples import leaves


def shared_draws(np, source):
    weights, rows, items = np.array([0.2, 0.3, 0.5]), np.arange(12.0).reshape(4, 3), [1, "b", 3.0]
    source.shuffle(rows)
    source.shuffle(rows[:, 1])
    source.shuffle(items)
    return [
        rows,
        items,
        source.random(),
        source.normal(),
        source.normal(weights, rows[0, 0], size=(2, 3)),
        source.uniform(high=weights[1]),
        source.poisson(3),
        source.multinomial(9, weights),
        source.multivariate_normal(weights, np.eye(3), 2),
        source.choice(5),
        source.choice(9, 3, replace=False),
        source.choice(weights),
        source.choice([4, 5, 6], (2, 2), p=weights),
        str(source.choice(["x", "y", "z"])),
        source.permutation(5),
        source.permutation(rows),
        source.permutation([3, 1, 2]),
        source.bytes(3),
        source.standard_normal(np.array(2)),
    ]


def legacy_draws(np, source):
    source.seed(4)
    first = [source.rand(), source.rand(2, 3), source.randn(3), source.randint(9)]
    state = source.get_state()
    second = source.randint(2, 9, 4, dtype="i2")
    source.set_state(state)
    return [*first, second, *shared_draws(np, source)]


def generator_draws(np):
    rng, out = np.random.default_rng(4), np.zeros((3, 2), "f4").T
    rows = np.arange(6).reshape(2, 3)
    assert rng.standard_normal(dtype="f4", out=out) is out
    rng.shuffle(rows, axis=1)
    return [
        out,
        rng.integers(9),
        rng.integers(1, rows + 2, endpoint=True),
        rng.permuted(rows, axis=1),
        rng.choice(rows, 2, axis=1),
        rng.spawn(2)[1].random(2),
        np.random.Generator(np.random.Philox(1)).random(2),
        np.random.default_rng(rows[0]).random(2),
        *shared_draws(np, rng),
    ]


@pytest.mark.parametrize(
    "draws",
    [
        generator_draws,
        lambda np: legacy_draws(np, np.random),
        lambda np: legacy_draws(np, np.random.RandomState()),
    ],
    ids=["Generator", "global", "RandomState"],
)
def test_draws_are_numpys(draws):
    assert_same(leaves(draws(ops)), leaves(draws(numpy)), ulps=0)


def test_the_global_state_is_numpys_own():
    numpy.random.seed(1)
    mixed = [ops.random.rand(), numpy.random.rand()]
    assert mixed == numpy.random.RandomState(1).rand(2).tolist()


@pytest.mark.parametrize("make", [ops.random.default_rng, ops.random.RandomState])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda rng: pickle.loads(pickle.dumps(rng))])
def test_a_copied_generator_goes_on_from_the_same_place(make, clone):
    rng = make(0)
    rng.normal()
    twin = clone(rng)
    assert twin.normal(size=3).tolist() == rng.normal(size=3).tolist()


def test_scipy_takes_a_generator():
    got = scipy.stats.norm.rvs(size=3, random_state=ops.random.default_rng(0))
    assert got.tolist() == numpy.random.default_rng(0).normal(size=3).tolist()


def test_a_permutation_passes_the_gradient_on():
    x = ops.asarray([1.0, 2.0, 3.0], requires_grad=True)
    shuffled = ops.random.default_rng(3).permutation(x)
    (shuffled * shuffled.detach()).sum().backward()
    assert x.grad.tolist() == [1, 2, 3]


def test_a_parameters_gradient_is_not_lost_in_silence():
    centre = ops.asarray([1.0], requires_grad=True)
    with pytest.raises(NotImplementedError, match="draw"):
        ops.random.chisquare(centre).sum().backward()


def test_a_compiled_function_draws_and_seeds_on_every_call():
    rng, twin = ops.random.default_rng(0), numpy.random.default_rng(0)

    @fusers.jit
    def noisy(x):
        ops.random.seed(1)
        again = ops.random.default_rng(2).random(3) + ops.random.RandomState(3).randn(3)
        return (
            x + rng.normal(size=3),
            again + ops.random.rand(3),
            ops.random.default_rng().random(3),
        )

    results = [noisy(ops.zeros(3)) for _ in range(3)]
    assert noisy.hits == 2
    assert [each[0].tolist() for each in results] == twin.normal(size=(3, 3)).tolist()
    assert len({each[1].tobytes() for each in results}) == 1
    assert len({each[2].tobytes() for each in results}) == 3


def test_numpys_own_objects_are_instances_of_our_classes():
    class Mine(ops.random.Generator):
        pass

    theirs = numpy.random.default_rng(0)
    assert isinstance(theirs, ops.random.Generator) and not isinstance(theirs, Mine)
    assert not isinstance(theirs, ops.random.RandomState)
    assert isinstance(numpy.random.RandomState(0), ops.random.RandomState)
    assert isinstance(numpy.sin, ops.ufunc) and isinstance(numpy.vectorize(abs), ops.vectorize)
    assert isinstance(ops.random.default_rng(theirs).random(2), ops.Tensor)


def test_the_global_generator_that_libraries_default_to_is_ours():
    def script(np):
        np.random.seed(3)
        shared, rows = np.random.mtrand._rand, np.arange(12).reshape(4, 3)
        shared.shuffle(rows)
        assert isinstance(shared, np.random.mtrand.RandomState) and shared is np.random.mtrand._rand
        return rows.tolist(), shared.randn(), np.random.randn(), shared.randn(2).tolist()

    assert script(ops) == script(numpy)
