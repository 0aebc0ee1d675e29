"""A page's ```python blocks run in order, in an empty folder. ```py blocks are fragments."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer

from cvxmetric.cli import app
from cvxmetric.estimators.methods import METHODS

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
}
PROGRAMS = {
    path.relative_to(ROOT).as_posix().removeprefix("docs/"): "\n".join(blocks)
    for path, text in PAGES.items()
    if (blocks := re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
}


def links(page):
    return {(page.parent / to).resolve() for to in re.findall(r"\]\(([\w./-]+)[#)]", PAGES[page])}


@pytest.mark.slow
@pytest.mark.parametrize("page", PROGRAMS)
def test_the_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "page.py").write_text(PROGRAMS[page], encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    assert "cm" in runpy.run_path("page.py", run_name="__main__")


def test_the_commands_and_their_flags_exist():
    commands = typer.main.get_command(app).commands
    text = "".join(PAGES.values()).replace("\\\n", " ")
    lines = re.findall(rf"^cvxmetric (?:{'|'.join(commands)})\b.*", text, re.MULTILINE)
    assert len(lines) > 10
    for line in lines:
        _, name, *words = shlex.split(line, comments=True)
        known = {flag for p in commands[name].params for flag in (*p.opts, *p.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known, line


def test_links_lead_somewhere():
    assert not [(page.name, to.name) for page in PAGES for to in links(page) if not to.exists()]


def test_each_method_has_a_section_with_its_formula_and_its_declaration():
    text = PAGES[DOCS / "methods.md"] + PAGES[DOCS / "comparison-methods.md"]
    sections = {part.split("\n")[0].replace("-", ""): part for part in text.split("\n## ")}
    assert all("```math" in sections[name] for name in METHODS)
    shown = [
        {ROOT / to for to in re.findall(r"\]\(\.\./(\S+\.py)\)", sections[name])}
        for name in METHODS
    ]
    assert all(shown)
    declarations = set(ROOT.glob("formulations/*/*declaration.py"))
    of_no_method = {
        path for path in declarations if path.match("conic/*") or "variant" in path.name
    }
    assert set().union(*shown) == declarations - of_no_method
