"""Every sample of every operator's record on "cuda", wherever there is a GPU."""

import pytest

from dispatch.storage import get_device
from tests.ops.records import all_records
from tests.support.gpu import check_records, check_refusals


@pytest.fixture(scope="module", autouse=True)
def gpu():
    try:
        get_device("cuda")
    except RuntimeError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("record", all_records(), ids=lambda record: record.name)
def test_values_are_numpys(record):
    for large in (False, True):
        check_records([record], record.dtypes, large)
    check_refusals(record)
