"""What holds for every operator, tried on the samples of its record."""

import pytest

from tests.ops.records import all_records
from tests.support import samples

each_record = pytest.mark.parametrize("record", all_records(), ids=lambda record: record.name)


@each_record
@pytest.mark.parametrize("large", [False, True], ids=["at_once", "deferred"])
def test_values_are_numpys(record, large, compile_mode):
    compile_mode("never")
    samples.check_values(record, large=large)
