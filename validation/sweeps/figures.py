"""A sweep's figures. A solver keeps its colour, dashes and marker in all of them."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from cvxmetric.validation.plots import GAP_FLOOR, literal, new_figure
from cvxmetric.validation.sweeps.growth import Series, size_series
from cvxmetric.validation.sweeps.rows import Row
from cvxmetric.validation.sweeps.summary import Summary, grouped, ratios_to_fastest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
DASHES = ("-", "--", "-.", (0, (1, 1)))
MARKERS = "os^DvPX<>"

Styles = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Plot:
    """A figure that is drawn only when asked for."""

    kind: str  # "profile", "growth" or "gaps"
    title: str
    draw: Callable[[], Figure]


def plots_of(rows: Sequence[Row]) -> Iterator[Plot]:
    styles = {
        solver: {
            "color": COLOURS[k % len(COLOURS)],
            "linestyle": DASHES[k % len(DASHES)],
            "marker": MARKERS[k % len(MARKERS)],
            "markersize": 5,
        }
        for k, solver in enumerate(grouped(rows, lambda row: row.solver))
    }
    for problem, group in grouped(rows, lambda row: row.problem).items():
        yield Plot("profile", problem, partial(_profile, problem, group, styles))
    for series in size_series(rows):
        yield Plot("growth", f"{series.title} by {series.axis}", partial(_growth, series, styles))
    for instance, group in grouped(rows, lambda row: row.instance).items():
        if drawn := [row for row in group if row.history and math.isfinite(row.gap)]:
            yield Plot("gaps", instance, partial(_gaps, instance, drawn, styles))


def _profile(title: str, rows: Sequence[Row], styles: Styles) -> Figure:
    figure, (axes,) = _frame(title, rows, styles, panels=1)
    ratios = ratios_to_fastest(rows)
    end = 2 * max([2.5, *(ratio for own in ratios.values() for ratio in own if ratio < math.inf)])
    for solver, own in ratios.items():
        steps = sorted(ratio for ratio in own if ratio < math.inf)
        shares = [k / len(own) for k in (*range(len(steps) + 1), len(steps))]
        last = {"markevery": [len(steps)] if steps else [], "clip_on": False}
        axes.step([1, *steps, end], shares, where="post", **last, **styles[solver])
    axes.set(xscale="log", xlim=(1, end), ylim=(-0.03, 1.03))
    axes.set(xlabel="time, as a multiple of the fastest solver's", ylabel="share of runs solved")
    _plain_ticks(axes.xaxis)
    return figure


def _growth(series: Series, styles: Styles) -> Figure:
    sizes = sorted(series.sizes)
    rows = [row for size in sizes for row in series.sizes[size]]
    figure, (axes,) = _frame(series.title, rows, styles, panels=1)
    for solver in grouped(rows, lambda row: row.solver):
        runs = ([row for row in series.sizes[size] if row.solver == solver] for size in sizes)
        times = [Summary(own).seconds if own else math.inf for own in runs]
        axes.plot(sizes, [t if t < math.inf else math.nan for t in times], **styles[solver])
    axes.set(xlim=(sizes[0] / 1.3, sizes[-1] * 1.3), xscale="log", xlabel=literal(series.axis))
    axes.set(ylabel="seconds to a proved answer")
    if solved := [row.seconds for row in rows if row.solved]:
        axes.set(yscale="log", ylim=(min(solved) / 2, max(solved) * 2))
        _plain_ticks(axes.yaxis)
    if len(sizes) <= 6:
        axes.set_xticks(sizes, [f"{size:g}" for size in sizes])
        axes.set_xticks([], minor=True)
    return figure


def _gaps(title: str, rows: Sequence[Row], styles: Styles) -> Figure:
    figure, (by_time, by_iteration) = _frame(title, rows, styles, panels=2)
    for solver, runs in grouped(rows, lambda row: row.solver).items():
        for row in runs:
            records = [record for record in row.history if math.isfinite(record.gap)]
            gaps = [min(max(abs(record.gap), GAP_FLOOR), 10.0) for record in records]
            faint = {} if row is runs[0] else {"alpha": 0.3, "linewidth": 1, "markersize": 3}
            style = styles[solver] | {"where": "post", "markevery": [-1]} | faint
            by_time.step([record.seconds for record in records], gaps, **style)
            by_iteration.step([max(record.iteration, 1) for record in records], gaps, **style)
    for axes, label in ((by_time, "seconds"), (by_iteration, "iterations")):
        axes.axhline(rows[0].tol, color="grey", linestyle=":", linewidth=1)
        axes.set(xscale="log", yscale="log", xlabel=label)
    by_time.set_ylabel("proved gap")
    return figure


def _frame(title: str, rows: Sequence[Row], styles: Styles, panels: int) -> tuple[Figure, Any]:
    """Empty axes with a title and, below them, the legend."""
    from matplotlib.lines import Line2D

    solvers, width = list(grouped(rows, lambda row: row.solver)), 60 * panels  # in characters
    labels = [_wrapped(solver, width - 10) for solver in solvers]
    columns = max(min(width // (max(map(len, solvers)) + 7), len(solvers)), 1)
    lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
    figure = new_figure(4.6 * panels, 3.2 + 0.2 * lines)
    figure.suptitle(_wrapped(title, width - 5), fontsize="medium")
    handles = [Line2D([], [], **styles[solver]) for solver in solvers]
    figure.legend(
        handles, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize="small"
    )
    all_axes = figure.subplots(1, panels, sharey=True, squeeze=False)[0]
    for axes in all_axes:
        axes.grid(alpha=0.2)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, all_axes


def _plain_ticks(axis: Any) -> None:
    """0.02, 0.05, 0.1 on a short logarithmic axis; powers of ten on a long one."""
    from matplotlib.ticker import LogLocator

    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def _wrapped(text: str, width: int) -> str:
    return literal("\n".join(textwrap.wrap(text, width, max_lines=3, placeholder="...")))
