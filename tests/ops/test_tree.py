import collections
import dataclasses
import types

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fusers
import ops

X = numpy.array([0.5, -1.0, 2.0])
Pair = collections.namedtuple("Pair", "w rest")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    w: object
    rest: object

    def __post_init__(self):
        assert self.rest is not None


@ops.tree.register
class ByAttributes:
    def __init__(self, w, rest):
        self.w, self.rest = w, rest


class ByFunctions(ByAttributes):
    pass


ops.tree.register(ByFunctions, lambda x: ([x.w], x.rest), lambda rest, w: ByFunctions(*w, rest))

MAKERS = {
    "dataclass": Frozen,
    "named tuple": Pair,
    "namespace": lambda w, rest: types.SimpleNamespace(w=w, rest=rest),
    "attributes": ByAttributes,
    "functions": ByFunctions,
    "dict": lambda w, rest: {"w": w, "rest": rest, "bias": None},
    "defaultdict": lambda w, rest: collections.defaultdict(list, w=w, rest=rest),
    "UserDict": lambda w, rest: collections.UserDict(w=w, rest=rest),
    "proxy": lambda w, rest: types.MappingProxyType({"w": w, "rest": rest}),
}
each_kind = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def w_of(tree):
    return tree.w if hasattr(tree, "w") else tree["w"]


@each_kind
def test_every_transform_takes_and_gives_it(make):
    tree = make(X, "relu")

    def fn(tree):
        return make(w_of(tree) ** 2, "out")

    slope = ops.grad(lambda tree: w_of(fn(tree)).sum())(tree)
    assert type(slope) is type(tree)
    assert_array_equal(w_of(slope), 2 * X)
    assert_array_equal(w_of(ops.vmap(fn)(tree)), X**2)
    assert_array_equal(w_of(ops.jvp(fn, [tree], [slope])[1]), 4 * X**2)
    assert_array_equal(w_of(ops.vjp(fn, tree)[1](slope)[0]), 4 * X**2)
    assert_array_equal(w_of(w_of(ops.jacobian(fn)(tree))), numpy.diag(2 * X))
    assert_array_equal(w_of(ops.tree.map(lambda w, g: w - g, tree, slope)), -X)


@each_kind
@pytest.mark.parametrize("wrap", [ops.array, numpy.array])
@pytest.mark.filterwarnings("ignore::fusers.JitWarning")
def test_jit_takes_and_gives_it(make, wrap):
    @fusers.jit
    def step(tree):
        slope = ops.grad(lambda tree: ops.sin(w_of(tree)).sum())(tree)
        return make(w_of(tree) - w_of(slope), "relu")

    tree, wanted = make(wrap(X), "relu"), X
    for _ in range(6):
        tree, wanted = step(tree), wanted - numpy.cos(wanted)
        assert type(tree) is type(make(X, "relu"))
        assert_allclose(w_of(tree), wanted)
    is_rare_mapping = isinstance(tree, collections.abc.Mapping) and type(tree) is not dict
    assert step.hits >= 3 or is_rare_mapping


def test_leaves_are_in_the_order_of_sorted_keys():
    assert ops.tree.leaves({"b": [1, None, (2,)], "a": Pair(3, "x")}) == [3, "x", 1, 2]
    assert ops.tree.leaves([(1, 2), 3], is_leaf=lambda x: type(x) is tuple) == [(1, 2), 3]


def test_map_matches_dicts_by_key_and_names_a_mismatch():
    got = ops.tree.map(lambda a, b: a - b, {"y": 5, "x": [1]}, {"x": [2], "y": 1})
    assert list(got.items()) == [("y", 4), ("x", [-1])]
    with pytest.raises(ValueError, match=r"\['x'\] must be a list of 1, got a list of 2"):
        ops.tree.map(max, got, {"x": [1, 2], "y": 1})


def test_ravel_goes_both_ways_and_differentiates():
    tree = Frozen({"m": numpy.eye(2, dtype="f4"), "s": 3.0}, (X, "tag", 7))
    flat, unravel = ops.tree.ravel(tree)
    assert_array_equal(flat, [1, 0, 0, 1, 3, *X])
    back = unravel(flat * 2)
    assert (back.w["m"].dtype, back.w["s"], back.rest[1:]) == ("f4", 6.0, ("tag", 7))
    assert_array_equal(ops.grad(lambda v: unravel(v).rest[0] @ X)(flat), [0] * 5 + [*X])
    with pytest.raises(ValueError, match="a vector of 8"):
        unravel(X)


def test_an_error_names_the_entry():
    class Unknown:
        def __init__(self):
            self.w = X

    with pytest.raises(TypeError, match=r"grad: .* int64 for args\[0\]\.rest\['n'\]"):
        ops.grad(lambda p: p.w.sum())(Pair(X, {"n": numpy.arange(2)}))
    with pytest.raises(TypeError, match=r"args\[0\]\[1\], a Unknown.*ops\.tree\.register"):
        ops.grad(lambda p: p[0].sum())([X, Unknown()])


class Scaled(dict):
    scale = 1.0


class Named(dict):
    def __init__(self, scale, **entries):
        super().__init__(**entries)
        self.scale = scale


class Wrapped(collections.UserDict):
    def __init__(self, entries, scale=1.0):
        super().__init__(entries)
        self.scale = scale


@pytest.mark.parametrize("tree", [Scaled(w=X), Named(1.0, w=X), Wrapped({"w": X})])
def test_a_mapping_keeps_its_attributes(tree):
    tree.scale = 3.0
    slope = ops.grad(lambda tree: (tree.scale * tree["w"] ** 2).sum())(tree)
    assert type(slope) is type(tree)
    assert_array_equal(slope["w"], 6 * X)


def test_an_object_is_rebuilt_with_its_attributes_in_order_and_by_none_of_its_code():
    @ops.tree.register
    class Layers:
        def __new__(cls, w):
            return super().__new__(cls)

        def __init__(self, w):
            self.inner, self.final = w, w + 1

    def loss(layers):
        first, second = vars(layers).values()
        return (first * second**2).sum()

    slope = ops.grad(loss)(Layers(X))
    assert_array_equal([slope.inner, slope.final], [(X + 1) ** 2, 2 * X * (X + 1)])
    nested = ops.grad(lambda w: ops.checkpoint(loss, Layers(w)))(X)
    assert_allclose(nested, slope.inner + slope.final)


@pytest.mark.filterwarnings("ignore::fusers.JitWarning")
@pytest.mark.parametrize("reads", [False, True])
def test_jit_of_arrays_gives_arrays_in_new_objects_and_leaves_others_alone(reads):
    old = ByAttributes(ops.ones(3), "old")

    @fusers.jit
    def fn(x):
        scale = int(x[2]) if reads else 2
        return ByAttributes(x * scale, {"new": ByAttributes(x, x[1:]), "old": old})

    for _ in range(3):
        got = fn(x := X.copy())
        assert type(got.w) is numpy.ndarray and got.w.tolist() == (2 * X).tolist()
        assert got.rest["new"].w is x and numpy.shares_memory(got.rest["new"].rest, x)
        assert got.rest["old"] is old and type(old.w) is ops.Tensor
    assert fn.hits == (0 if reads else 2)


@pytest.mark.parametrize(
    "transform",
    [lambda f: ops.jvp(f, [X], [X]), lambda f: ops.vjp(f, X), lambda f: ops.jacrev(f)(X)],
)
def test_a_result_cannot_hide_its_derivative_in_an_unknown_class(transform):
    class Unknown:
        def __init__(self, w):
            self.parts = [w]

    with pytest.raises(TypeError, match=r"the result\[1\], a Unknown"):
        transform(lambda x: (x, Unknown(x * 2)))
