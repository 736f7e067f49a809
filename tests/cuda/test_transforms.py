import itertools
import os

import pytest

from tests.support.nesting import NAMES, check_nested

pytestmark = pytest.mark.filterwarnings("ignore::fusers.JitWarning")
PAIRS = list(itertools.product(NAMES, repeat=2))
if os.getenv("KEYFUSE_TEST_CUDA") == "emulator" and not os.getenv("EVERY_CASE"):
    # It takes a second for each, so those of the transforms that the others are built on.
    PAIRS = [x for x in PAIRS if x[1] == "vmap" or {*x} <= {"vmap", "jvp", "grad"}]


@pytest.mark.parametrize("names", PAIRS, ids=" in ".join)
def test_transforms_nest(names):
    check_nested(names, "cuda", calls=2)
