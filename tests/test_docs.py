"""Runs the Python blocks of each page in order. An `output` block is what the one before prints."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```output\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
SEPARATOR = "--- end of block ---\n"


def text_of(page):
    return page.read_text(encoding="utf-8")


def without_places(text):
    return re.sub(r"\S+\.py:\d+|line \d+", "PLACE", text).strip()


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(text_of(p))], ids=lambda p: p.name
)
def test_blocks_print_what_the_page_says(page, tmp_path):
    blocks = BLOCK.findall(text_of(page))
    script = "".join(f"{code}print(end={SEPARATOR!r})\n" for code, _ in blocks)
    (tmp_path / "example.py").write_text(script, encoding="utf-8")
    shown = subprocess.check_output([sys.executable, "example.py"], cwd=tmp_path, text=True)
    printed = shown.split(SEPARATOR)[:-1]
    assert [*map(without_places, printed)] == [without_places(output) for _, output in blocks]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", re.sub(r"(?s)```.*?```", "", text_of(page)))
    assert [target for target in targets if not (page.parent / target).exists()] == []
