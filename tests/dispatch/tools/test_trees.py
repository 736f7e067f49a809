"""Walking nested containers."""

from collections import deque, namedtuple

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
