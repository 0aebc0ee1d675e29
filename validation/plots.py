"""Shared plotting. matplotlib is imported on first use and keeps no global state."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cvxmetric.validation.files import PathLike, atomic, require_writable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = (".png", ".pdf", ".svg")


def new_figure(width: float, height: float) -> Figure:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def literal(text: object) -> str:
    """A user's text, safe from mathtext and from legends, which hide a leading underscore."""
    escaped = str(text).replace("$", r"\$")
    return " " + escaped if escaped.startswith("_") else escaped


def require_plot_path(path: PathLike) -> Path:
    target = require_writable(path)
    if target.suffix.lower() not in FORMATS:
        raise ValueError(f"cannot write a plot to {target}: end its name in {', '.join(FORMATS)}")
    return target


def save_figure(figure: Figure, path: PathLike) -> None:
    with atomic(require_plot_path(path)) as scratch:
        figure.savefig(scratch, dpi=130)


def wrapped(text: str, width: int) -> str:
    """A user's text on at most three lines."""
    return literal("\n".join(textwrap.wrap(text, width, max_lines=3, placeholder="...")))


def legend_below(figure: Any, styles: Mapping[str, Mapping[str, Any]], width: int) -> None:
    """A line for each label, in as many columns as fit in `width` characters."""
    from matplotlib.lines import Line2D

    if styles:
        handles = [Line2D([], [], **style) for style in styles.values()]
        labels = [wrapped(label, width - 10) for label in styles]
        columns = max(width // (max(map(len, styles)) + 7), 1)  # a handle is 7 characters wide
        figure.legend(
            handles,
            labels,
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            fontsize="small",
        )


def tidy(axes: Any) -> None:
    axes.grid(alpha=0.2)
    axes.spines[["top", "right"]].set_visible(False)
