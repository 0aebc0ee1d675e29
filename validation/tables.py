"""The table writers, which lie in `solvers` so that paths can print too, and their files."""

from __future__ import annotations

from cvxmetric.solvers.tables import (  # noqa: F401
    Cell,
    csv_text,
    html_text,
    json_ready,
    json_text,
    latex_text,
    number,
    plain_text,
    printable,
)
from cvxmetric.validation.files import PathLike, atomic


def write_text(path: PathLike | None, text: str) -> str:
    """Write UTF-8 atomically, with the line ends as they are, if there is a path. Return it."""
    if path is not None:
        with atomic(path) as scratch:
            scratch.write_text(text, encoding="utf-8", newline="")
    return text
