"""A result may be any graph of containers, and comes back with the plain function's identities."""

import dataclasses

import numpy
import pytest

import fusers
import ops

pytestmark = [
    pytest.mark.filterwarnings("ignore::fusers.JitWarning"),
    pytest.mark.parametrize("np", [numpy, ops]),
]


def results(fn, np):
    """Of a miss and of a later call, with an array in a list as well."""
    compiled = fusers.jit(fn)
    return [compiled(np.ones(2), [np.ones(2)]) for _ in range(2)]


def test_children_point_to_their_parent(np):
    def family(x, given):
        root = {"total": x.sum(), "given": given}
        root["children"] = tuple({"parent": root, "x": x + k} for k in (1, 2, 3))
        return root

    for root in results(family, np):
        assert isinstance(root["total"], float) and type(root["given"][0]) is type(np.ones(2))
        for k, child in enumerate(root["children"], 2):
            assert child["parent"] is root and type(child["x"]) is type(np.ones(2))
            assert child["x"].tolist() == [k, k]


def test_an_object_in_a_cycle_stays_in_it(np):
    @dataclasses.dataclass
    class Box:
        items: list

    def boxed(x, _):
        items = [x + 1]
        items.append(items)
        return Box(items)

    for box in results(boxed, np):
        assert box.items[1] is box.items and box.items[0].tolist() == [2, 2]


def test_a_linked_list_may_be_longer_than_the_recursion_limit(np):
    def linked(x, _):
        total, rest = x.sum(), None
        for _ in range(1200):
            rest = total, x, rest
        return rest

    for rest in results(linked, np):
        for _ in range(1200):
            total, x, rest = rest
            assert isinstance(total, float) and type(x) is type(np.ones(2))
        assert rest is None


def test_shared_tuples_are_not_unfolded(np):
    def doubled(x, _):
        pair = x + 1
        for _ in range(40):
            pair = pair, pair
        return pair

    for pair in results(doubled, np):
        for _ in range(40):
            assert pair[0] is pair[1]
            pair = pair[0]
        assert type(pair) is type(np.ones(2)) and pair.tolist() == [2, 2]


def test_a_list_comes_back_as_itself(np):
    names = ["a"]

    def listed(x, _):
        values = [x + 1]
        return names, values, values

    for first, second, third in results(listed, np):
        assert first is names and second is third and type(second[0]) is type(np.ones(2))


def test_many_stored_scalars_become_numbers(np):
    totals = []

    def logging(x, _):
        totals.extend([(x.sum(), ((x.max(),),)) for _ in [None] * 150])

    results(logging, np)
    assert all(isinstance(a, float) and isinstance(b, float) for a, ((b,),) in totals)
    assert totals == [(2, ((1,),))] * 300
