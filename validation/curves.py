"""Gap against time, iterations and passes over the data, for cross-checks and sweeps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, as_number
from cvxmetric.proof.verdict import Floor
from cvxmetric.solvers.solution import Record, TracePoint
from cvxmetric.validation import plots
from cvxmetric.validation.labels import for_matplotlib

LEAST_GAP, LARGEST_GAP = 1e-13, 10.0  # a logarithmic axis has no place for zero or infinity
PANEL_INCHES, CHARACTERS_AN_INCH = 4.4, 13

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
DASHES = ("-", "--", "-.", (0, (1, 1)))
MARKERS = "os^DvPX<>"
MEASURES = {"seconds": "seconds", "iterations": "iterations", "passes": "passes over the data"}
RAW = {"linestyle": "-", "linewidth": 0.6, "alpha": 0.45, "marker": "", "zorder": 1.5}
FAINT = {"alpha": 0.3, "linewidth": 1, "markersize": 3}


def style(k: int) -> dict[str, Any]:
    """The k-th solver's."""
    colour, dashes, marker = (each[k % len(each)] for each in (COLOURS, DASHES, MARKERS))
    return {"color": colour, "linestyle": dashes, "marker": marker, "markersize": 5}


@dataclass(frozen=True)
class Curve:
    """One run. A second one of the same label, as for another seed, is drawn faintly."""

    label: str
    style: dict[str, Any]
    history: Sequence[Record]
    trace: Sequence[TracePoint]
    bound: float | None  # None stands for the run's own at each moment
    floor: float  # of the gap
    tol: float
    passed: bool
    time_unit: str = "seconds"

    @property
    def legend(self) -> str:
        """A point can have a small gap and still fail, as when it breaks a constraint."""
        gaps = self.best()["gap"]
        looks_solved = len(gaps) and gaps[-1] <= self.tol
        return f"{self.label} (point rejected)" if looks_solved and not self.passed else self.label

    @property
    def counts_passes(self) -> bool:
        return any(point.passes > 0 for point in self.trace)

    def best(self) -> dict[str, Array]:
        """The best point so far, at each judged iterate."""
        iterations, seconds, objectives, _, gaps = np.reshape(self.history, (-1, 5)).T
        passes: Any = np.full(len(iterations), np.nan)
        if counted := [point for point in self.trace if point.passes >= 0]:
            passes = np.interp(
                iterations, [p.iteration for p in counted], [p.passes for p in counted]
            )
        return self._columns(
            iterations, seconds, passes, gaps if self.bound is None else self._gaps(objectives)
        )

    def raw(self) -> dict[str, Array]:
        """Those iterates themselves. A solver may offer an older point between two of them."""
        points = np.reshape(self.trace, (-1, 4))
        _, firsts = np.unique(points[:, 0], return_index=True)
        iterations, seconds, passes, objectives = points[firsts].T
        return self._columns(iterations, seconds, passes, self._gaps(objectives))

    def _gaps(self, objectives: Array) -> Array:
        if self.bound is None or math.isinf(self.bound):
            return np.full(len(objectives), np.nan)
        floor = Floor(self.floor)
        return np.array([floor.gap(objective, self.bound) for objective in objectives.tolist()])

    @staticmethod
    def _columns(iterations: Array, seconds: Array, passes: Array, gaps: Array) -> dict[str, Array]:
        """Logarithmic axes have no place for the start, so it is left out unless it is all."""
        shown = iterations > 0 if iterations.any() else slice(None)
        columns = {
            "seconds": seconds,
            "iterations": np.maximum(iterations, 1),
            "passes": np.where(passes > 0, passes, np.nan),
            "gap": np.clip(abs(gaps), LEAST_GAP, LARGEST_GAP),
        }
        return {name: column[shown] for name, column in columns.items()}


def _measures(curves: Sequence[Curve]) -> list[str]:
    counted = any(curve.counts_passes for curve in curves)
    return ["seconds", "iterations", *["passes"] * counted]


def width(curves: Sequence[Curve]) -> float:
    """In inches, of the figure that `draw` needs."""
    return PANEL_INCHES * len(_measures(curves))


def as_rates(rates: Sequence[float]) -> list[float]:
    return [as_number(rate, "a rate", positive=True) for rate in rates]


def draw(
    figure: Any, curves: Sequence[Curve], raw: bool = True, rates: Sequence[float] = ()
) -> None:
    """A panel for each measure of work, with the legend below them."""
    measures = _measures(curves)
    panels = figure.subplots(1, len(measures), sharey=True)
    for measure, axes in zip(measures, panels, strict=True):
        styles = _draw_gaps(axes, curves, measure, raw)
    for axes in panels[1:]:
        axes.set_ylabel("")
        _draw_rates(axes, as_rates(rates))
    plots.legend_below(figure, styles, int(CHARACTERS_AN_INCH * width(curves)))


def draw_panel(
    axes: Any, curves: Sequence[Curve], against: str, raw: bool, rates: Sequence[float]
) -> None:
    """The gap against one measure of work, with the legend inside."""
    if against not in MEASURES:
        raise ValueError(f"against must be one of {', '.join(MEASURES)}, not {against!r}")
    if against not in _measures(curves):
        raise ValueError("none of these solvers counted its passes over the data")
    exponents = as_rates(rates)
    _draw_gaps(axes, curves, against, raw)
    _draw_rates(axes, exponents)
    plots.legend_within(axes)


def _draw_gaps(
    axes: Any, curves: Sequence[Curve], measure: str, raw: bool
) -> dict[str, dict[str, Any]]:
    """Draw one panel, and return the style of each label in it."""
    styles: dict[str, dict[str, Any]] = {}
    shows_raw = shows_gap = False
    for curve in curves:
        best = curve.best()
        iterates = curve.raw()
        legend = curve.legend
        first = legend not in styles
        styles[legend] = curve.style
        visible = np.isfinite(best[measure] + best["gap"]).any()
        shows_gap |= visible
        if curve.history:
            label = for_matplotlib(legend) if first and visible else None
            line = curve.style | {"where": "post", "markevery": [-1]} | ({} if first else FAINT)
            axes.step(best[measure], best["gap"], label=label, **line)
        differs = not np.array_equal(iterates["gap"], best["gap"])
        if raw and first and differs and np.isfinite(iterates["gap"]).any():
            shows_raw = True
            axes.plot(iterates[measure], iterates["gap"], **curve.style | RAW)
    for tol in {curve.tol for curve in curves if curve.tol}:
        axes.axhline(tol, color="grey", linestyle=":", linewidth=1)
    if shows_gap:
        axes.set(xscale="log", yscale="log")
    else:
        axes.set(xticks=[], yticks=[])
        axes.text(0.5, 0.5, "no finite bound, so no gap", ha="center", transform=axes.transAxes)
    own = any(curve.bound is None for curve in curves)
    axes.set_ylabel("gap to its own bound" if own else "gap to the best bound")
    units = " or ".join(dict.fromkeys(curve.time_unit for curve in curves))
    axes.set_xlabel(units if measure == "seconds" and units else MEASURES[measure])
    plots.tidy(axes)
    return styles | ({"raw iterates": RAW | {"color": "grey"}} if shows_raw else {})


def _draw_rates(axes: Any, rates: Sequence[float]) -> None:
    """Each from the top left corner, since only its slope means anything."""
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    for rate in rates if axes.get_xscale() == "log" else ():
        span = min(math.log(right / left), math.log(top / bottom) / rate)
        end = left * math.exp(span), top * math.exp(-rate * span)
        axes.plot(
            [left, end[0]], [top, end[1]], color="grey", linewidth=0.8, scalex=False, scaley=False
        )
        name = {0.5: r"1/\sqrt{k}", 1: "1/k"}.get(rate, f"1/k^{{{rate:g}}}")
        axes.annotate(
            f"${name}$",
            end,
            (0, 10),
            textcoords="offset points",
            ha="right",
            color="grey",
            annotation_clip=False,
        )
