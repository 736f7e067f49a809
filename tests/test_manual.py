"""The manual's code runs, and its links lead somewhere."""

import re

import pytest

from tests.support.manual import PAGES, blocks_of, run_page


@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)), ids=lambda page: page.name)
def test_every_block_of_a_page_runs(page, tmp_path):
    finished = run_page(page, tmp_path)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize(
    ("ending", "complaint"),
    [
        ("```python\n1 / (x - 2)\n```\n", 'page.md#10", line 11'),
        ("- item\n\n  ```python\n  y\n  ```\n", "NameError"),
        ("```python\nprint(x)\n```\n\n<!-- output -->\n```text\n3\n```\n", "printed\n2"),
    ],
    ids=["raises", "in a list", "prints something else"],
)
def test_a_wrong_block_is_reported(ending, complaint, tmp_path):
    page = tmp_path / "page.md"
    start = "```python\nx = 2\n```\n\n<!-- needs: absent -->\n```python\nimport absent\n```\n\n"
    page.write_text(start + ending)
    finished = run_page(page, tmp_path)
    assert finished.returncode == 1
    assert complaint in finished.stderr


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_repository_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)
