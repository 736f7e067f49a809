import pytest

import dispatch
import ops  # noqa: F401


@pytest.fixture
def lib():
    with dispatch.Library("demo") as library:
        yield library
