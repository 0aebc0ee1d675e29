"""A sweep's figures. A solver keeps its colour, dashes and marker in all of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from cvxmetric.validation import curves
from cvxmetric.validation.labels import for_matplotlib
from cvxmetric.validation.plots import legend_below, legend_within, new_figure, tidy, wrapped
from cvxmetric.validation.sweeps.rows import Row
from cvxmetric.validation.sweeps.summary import (
    Series,
    Summary,
    grouped,
    ratios_to_fastest,
    size_series,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Styles = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Plot:
    """A figure that is drawn only when asked for."""

    kind: str  # "profile", "growth" or "gaps"
    title: str
    draw: Callable[[], Figure]  # with its title, and the legend below
    draw_panel: Callable[[Any, str], None]  # on given axes; a gap plot against the given measure


def plots_of(rows: Sequence[Row], raw: bool = True, rates: Sequence[float] = ()) -> Iterator[Plot]:
    styles = {name: curves.style(k) for k, name in enumerate(grouped(rows, lambda r: r.solver))}
    for problem, group in grouped(rows, lambda row: row.problem).items():
        shown = {row.solver: styles[row.solver] for row in group}
        yield _single("profile", problem, problem, shown, partial(_profile, group, styles))
    for series in size_series(rows):
        title = f"{series.title} by {series.axis}"
        shown = {row.solver: styles[row.solver] for own in series.sizes.values() for row in own}
        yield _single("growth", title, series.title, shown, partial(_growth, series, styles))
    for instance, group in grouped(rows, lambda row: row.instance).items():
        drawn = [row for row in group if row.history and math.isfinite(row.gap)]
        if drawn:
            yield _gaps(instance, drawn, styles, raw, rates)


def _profile(rows: Sequence[Row], styles: Styles, axes: Any) -> None:
    ratios = ratios_to_fastest(rows)
    end = 2 * max([2.5, *(ratio for own in ratios.values() for ratio in own if ratio < math.inf)])
    for solver, own in ratios.items():
        steps = sorted(ratio for ratio in own if ratio < math.inf)
        shares = [k / len(own) for k in (*range(len(steps) + 1), len(steps))]
        last = {"markevery": [len(steps)] if steps else [], "clip_on": False}
        line = styles[solver] | last | {"label": for_matplotlib(solver)}
        axes.step([1, *steps, end], shares, where="post", **line)
    axes.set(xscale="log", xlim=(1, end), ylim=(-0.03, 1.03))
    axes.set(xlabel="time, as a multiple of the fastest solver's", ylabel="share of runs solved")
    _plain_ticks(axes.xaxis)


def _growth(series: Series, styles: Styles, axes: Any) -> None:
    sizes = sorted(series.sizes)
    rows = [row for size in sizes for row in series.sizes[size]]
    for solver in grouped(rows, lambda row: row.solver):
        runs = ([row for row in series.sizes[size] if row.solver == solver] for size in sizes)
        times = [Summary(own).seconds if own else math.inf for own in runs]
        heights = [time if time < math.inf else math.nan for time in times]
        axes.plot(sizes, heights, label=for_matplotlib(solver), **styles[solver])
    axes.set(
        xlim=(sizes[0] / 1.3, sizes[-1] * 1.3), xscale="log", xlabel=for_matplotlib(series.axis)
    )
    axes.set(ylabel="seconds to a proved answer")
    if solved := [row.seconds for row in rows if row.solved]:
        axes.set(yscale="log", ylim=(min(solved) / 2, max(solved) * 2))
        _plain_ticks(axes.yaxis)
    if len(sizes) <= 6:
        axes.set_xticks(sizes, [f"{size:g}" for size in sizes])
        axes.set_xticks([], minor=True)


def _gaps(
    title: str, rows: Sequence[Row], styles: Styles, raw: bool, rates: Sequence[float]
) -> Plot:
    drawn = [
        curves.Curve(
            row.solver,
            styles[row.solver],
            row.history,
            row.trace,
            row.lower_bound,
            row.floor,
            row.tol,
            row.solved,
            "CPU seconds" if row.clock == "cpu" else "seconds",
        )
        for row in rows
    ]

    def draw() -> Figure:
        figure = _titled(title, {row.solver for row in rows}, curves.width(drawn))
        curves.draw(figure, drawn, raw, rates)
        return figure

    def draw_panel(axes: Any, against: str) -> None:
        curves.draw_panel(axes, drawn, against, raw, rates)

    return Plot("gaps", title, draw, draw_panel)


def _single(
    kind: str, title: str, heading: str, styles: Styles, lines: Callable[[Any], None]
) -> Plot:
    """A figure of one panel, on which `lines` draws."""

    def draw() -> Figure:
        figure = _titled(heading, styles.keys(), curves.PANEL_INCHES)
        legend_below(figure, styles, int(curves.CHARACTERS_AN_INCH * curves.PANEL_INCHES))
        axes = figure.subplots()
        lines(axes)
        tidy(axes)
        return figure

    def draw_panel(axes: Any, against: str) -> None:
        if against != "seconds":
            raise ValueError(f"only a gap plot can be drawn against {against}")
        lines(axes)
        tidy(axes)
        legend_within(axes)

    return Plot(kind, title, draw, draw_panel)


def _titled(title: str, solvers: Collection[str], inches: float) -> Figure:
    """Tall enough for the legend of these solvers."""
    characters = int(curves.CHARACTERS_AN_INCH * inches)
    lines = math.ceil(len(solvers) * (max(map(len, solvers)) + 7) / characters)
    figure = new_figure(inches, 3.3 + 0.25 * min(lines, 3 * len(solvers)))
    figure.suptitle(wrapped(title, characters - 5), fontsize="medium")
    return figure


def _plain_ticks(axis: Any) -> None:
    """0.02, 0.05, 0.1 on a short logarithmic axis; powers of ten on a long one."""
    from matplotlib.ticker import LogLocator

    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")
