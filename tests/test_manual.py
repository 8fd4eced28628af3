"""The manual says what the code does."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "benchmarks" / "paper.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_reference_of_flags_is_up_to_date():
    """Else run python docs/flags.py."""
    script = runpy.run_path(str(ROOT / "docs" / "flags.py"))
    assert script["PAGE"].read_text("utf-8") == script["reference"]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_no_table_is_empty_or_has_a_gap_for_a_figure(page):
    text = page.read_text("utf-8")
    assert not re.search(r"\| (-|–|not run) \|", text)
    for name, body in re.findall(r"(?s)<!-- (\w+) -->(.*?)<!-- /\1 -->", text):
        assert re.search(r"\d", body), name
