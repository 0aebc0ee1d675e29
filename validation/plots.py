"""Shared plotting. matplotlib is imported on first use and keeps no global state."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cvxmetric.validation.files import PathLike, atomic, require_writable
from cvxmetric.validation.labels import for_matplotlib, has_mathematics

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMATS = (".png", ".pdf", ".svg")
COLUMN_INCHES = 3.25  # one column of a two-column paper
COLUMN_POINTS = 8  # about the size of its captions


def new_figure(width: float, height: float) -> Figure:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


@contextmanager
def panel(ax: Axes | None, path: PathLike | None, height: float = 2.5) -> Iterator[Any]:
    """The user's axes, or new ones that fill a column. Their figure is then saved at `path`."""
    from matplotlib import rc_context
    from matplotlib.axes import Axes

    if path is not None:
        require_plot_path(path)
    if ax is None:
        with rc_context({"font.size": COLUMN_POINTS, "lines.linewidth": 1.2}):
            ax = new_figure(COLUMN_INCHES, height).subplots()
            ax.tick_params(which="both", labelsize=COLUMN_POINTS - 1)  # also of later ticks
            yield ax
    elif isinstance(ax, Axes):
        yield ax
    else:
        raise ValueError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}")
    save_figure(figure_of(ax), path)


def figure_of(axes: Any) -> Figure:
    return axes.figure.figure  # the axes may lie in a subfigure


def require_plot_path(path: PathLike) -> Path:
    target = require_writable(path)
    if target.suffix.lower() not in FORMATS:
        raise ValueError(f"cannot write a plot to {target}: end its name in {', '.join(FORMATS)}")
    return target


def require_figure_format(figures: str | None) -> None:
    if figures is not None and f".{figures}" not in FORMATS:
        raise ValueError(f"figures must be pdf, svg or png, not {figures!r}")


def save_figure(figure: Figure, path: PathLike | None) -> None:
    from matplotlib import rc_context

    if path is None:
        return
    dots_an_inch = 300 if figure.get_figwidth() <= COLUMN_INCHES else 130  # for print, or a screen
    # Publishers refuse the Type 3 fonts that matplotlib embeds by default.
    with atomic(require_plot_path(path)) as scratch, rc_context({"pdf.fonttype": 42}):
        figure.savefig(scratch, dpi=dots_an_inch)


def wrapped(text: str, width: int) -> str:
    """A user's text on at most three lines. A formula cannot be broken."""
    if not has_mathematics(text):
        text = "\n".join(textwrap.wrap(text, width, max_lines=3, placeholder="..."))
    return for_matplotlib(text)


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


def legend_within(axes: Any) -> None:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize="small", edgecolor="none", labelspacing=0.3)


def tidy(axes: Any) -> None:
    axes.grid(alpha=0.2)
    axes.spines[["top", "right"]].set_visible(False)
