"""numpydoc docstrings that inherit: a class describes only the parameters that it adds."""

from __future__ import annotations

import inspect
import re
from dataclasses import fields

SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
ENTRY = re.compile(r"^(\w+) : (.*)\n((?:    .*\n|\n(?=    ))*)", re.MULTILINE)
INHERITED = ("Parameters", "Attributes")


def inherit_docstring(kind: type) -> None:
    """Add the entries of the base classes, and give each parameter this class's default."""
    written = vars(kind).get("__doc__") or ""
    kind._written_doc = written  # type: ignore[attr-defined]
    summary, sections = _sections(written)
    defaults = {field.name: f", default={field.default!r}" for field in fields(kind)}
    merged = {}
    for title in INHERITED:
        entries: dict[str, str] = {}
        for base in kind.__mro__:
            own = _sections(vars(base).get("_written_doc", ""))[1].get(title, "")
            for name, sort, text in ENTRY.findall(own):
                entries.setdefault(name, f"{name} : {sort}{defaults.get(name, '')}\n{text}")
        merged[title] = "".join(entries.values())
    merged |= {title: text for title, text in sections.items() if title not in INHERITED}
    parts = (
        f"{title}\n{'-' * len(title)}\n{text.rstrip()}" for title, text in merged.items() if text
    )
    kind.__doc__ = "\n\n".join([summary.rstrip(), *parts]) + "\n"


def _sections(docstring: str) -> tuple[str, dict[str, str]]:
    summary, *rest = SECTION.split(inspect.cleandoc(docstring) + "\n")
    return summary, dict(zip(rest[::2], rest[1::2], strict=True))
