import pytest

from tests.support.manual import PAGES, blocks_of, run_page

WITH_PEERS = [page for page in PAGES if any(block.peers for block in blocks_of(page))]


@pytest.mark.parametrize("page", WITH_PEERS, ids=lambda page: page.name)
def test_the_blocks_that_need_other_libraries_run(page, tmp_path):
    finished = run_page(page, tmp_path, peers=True)
    assert finished.returncode == 0, finished.stderr
