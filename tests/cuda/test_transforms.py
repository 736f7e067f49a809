import itertools

import pytest

from tests.support.nesting import NAMES, check_nested

pytestmark = pytest.mark.filterwarnings("ignore::fusers.JitWarning")
# The emulator compiles each kernel, so pairs of the transforms that the others are built on.
PARTS = ["vmap", "jvp", "grad"]


@pytest.mark.parametrize(
    "names",
    [*itertools.product(PARTS, repeat=2), *[(name, "vmap") for name in NAMES if name not in PARTS]],
    ids=" in ".join,
)
def test_transforms_nest(names):
    check_nested(names, "cuda", calls=2)
