"""Walking nested containers."""

from collections import deque, namedtuple

import pytest

import ops
from dispatch.tools.trees import mapped, objects_in

Pair = namedtuple("Pair", "first second")


def test_mapping_rebuilds_only_the_branches_that_change():
    tree = {"changed": Pair(deque([b"a"]), [1, b"b"]), "same": [[1.5], object()]}
    result = mapped(lambda leaf: leaf.upper() if type(leaf) is bytes else leaf, tree)
    assert result["changed"] == (deque([b"A"]), [1, b"B"]) and type(result["changed"]) is Pair
    assert result["same"] is tree["same"]
    assert tree["changed"].second == [1, b"b"]


def test_objects_are_found_in_a_deep_and_circular_tree():
    tree = innermost = [b"inner", 1]
    for _ in range(10_000):
        tree = ({"next": tree}, None)
    innermost.append(tree)
    assert sorted(objects_in([tree, b"outer"])) == [b"inner", b"outer"]


class Holder:
    def __init__(self, held):
        self.held = held


class Slotted:
    __slots__ = ("held",)
    __init__ = Holder.__init__


@pytest.mark.parametrize(
    "hide", [Holder, Slotted, lambda x: Holder([{"a": x}]), lambda x: Holder(Slotted((x,)))]
)
def test_no_transform_passes_over_a_tensor_that_an_unregistered_object_hides(hide):
    x = ops.ones(2)
    for call in (
        lambda: ops.grad(lambda pair: pair[0].sum())((x, hide(x))),
        lambda: ops.jacrev(hide)(x),
        lambda: ops.vmap(hide)(x),
        lambda: ops.grad(lambda x: ops.stop_gradient(hide(x)) and x.sum())(x),
    ):
        with pytest.raises((TypeError, ops.BatchError), match=r"ops\.tree\.register"):
            call()


def test_mapping_a_list_that_holds_itself_raises():
    circle = [b"leaf"]
    circle.append(circle)
    with pytest.raises(RecursionError):
        mapped(lambda leaf: leaf, circle)
