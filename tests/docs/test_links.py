"""The links of the pages outside the manual lead somewhere. `make docs` checks the manual's own."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"])
def test_the_links_lead_somewhere(name):
    assert list(broken_links(ROOT / name)) == []


def test_a_missing_page_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# The `top`\n[1](a.md#the-top) [2](#the-top) [3](b.md) [4](a.md#end)\n")
    assert list(broken_links(page)) == ["b.md", "a.md#end"]
