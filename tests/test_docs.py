"""A page's ```python blocks run in order, in an empty folder. ```py blocks are fragments."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
PROGRAMS = {
    path.name: "\n".join(blocks)
    for path, text in PAGES.items()
    if (blocks := re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
}


@pytest.mark.parametrize("page", PROGRAMS)
def test_the_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "page.py").write_text(PROGRAMS[page], encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    assert "cm" in runpy.run_path("page.py", run_name="__main__")


def test_links_lead_somewhere():
    links = {
        path: {(path.parent / to).resolve() for to in re.findall(r"\]\(([\w./-]+)[#)]", text)}
        for path, text in PAGES.items()
    }
    assert not [link for found in links.values() for link in found if not link.exists()]
