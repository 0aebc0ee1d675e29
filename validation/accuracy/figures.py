"""The plots of an evaluation, with a panel for each method."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.validation import plots
from cvxmetric.validation.accuracy.scores import Row, Scores
from cvxmetric.validation.accuracy.trial import Trial, pictured
from cvxmetric.validation.files import PathLike
from cvxmetric.validation.labels import for_matplotlib, has_mathematics

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PANEL_INCHES, TITLE_LETTERS = 3.6, 44  # a panel's width, in both
MOST_NAMED, MOST_COUNTED, LONGEST_NAME = 20, 12, 16  # classes with labels, with numbers; letters
MARKERS = "o^sDv"
FAR_ABOVE = 4  # times the largest objective: a higher point would flatten the curves


class Panel(NamedTuple):
    method: str
    title: tuple[str, str]  # two lines
    trial: Trial  # of the first split


@dataclass(frozen=True)
class Plot:
    """A panel for each method, and one colour bar or legend for those that are drawn."""

    heading: str
    panels: Sequence[Panel]
    draw: Callable[[Any, Panel], None]
    add_key: Callable[[list[Any]], None] = lambda axes: None

    def figure(self, path: PathLike | None, method: str | None, ax: Axes | None) -> Figure:
        if method is None and ax is None:
            return self._all_panels(path)
        matches = [panel for panel in self.panels if method in (None, panel.method)]
        if len(matches) != 1:
            known = ", ".join(panel.method for panel in self.panels) or "none"
            raise ValueError(f"method must name one panel, not {method!r}; this plot has {known}")
        with plots.panel(ax, path, height=2.9) as axes:
            self._fill([axes], matches)
        return plots.figure_of(axes)

    def _all_panels(self, path: PathLike | None) -> Figure:
        if path is not None:
            plots.require_plot_path(path)
        count = len(self.panels)
        columns = max({4: 2, 7: 4, 8: 4}.get(count, min(count, 3 if count <= 9 else 5)), 1)
        lines = max(math.ceil(count / columns), 1)
        figure = plots.new_figure(PANEL_INCHES * columns + 1, PANEL_INCHES * lines + 0.3)
        figure.suptitle(for_matplotlib(self.heading), fontsize="medium", wrap=True)
        if count:
            grid = [figure.add_subplot(lines, columns, k + 1) for k in range(count)]
            self._fill(grid, self.panels)
        else:
            figure.text(0.5, 0.5, "no method has anything to show", ha="center")
        plots.save_figure(figure, path)
        return figure

    def _fill(self, grid: list[Any], panels: Sequence[Panel]) -> None:
        for axes, panel in zip(grid, panels, strict=True):
            title = "\n".join(plots.wrapped(line, TITLE_LETTERS) for line in panel.title)
            axes.set_title(title, fontsize="medium")
            self.draw(axes, panel)
        self.add_key(grid)


def confusions(evaluation: Scores) -> Plot:
    from matplotlib.colors import PowerNorm

    classifier = evaluation.protocol.classifier
    names = _class_names(evaluation)
    scale = PowerNorm(0.5, vmin=0, vmax=1)  # the root shows rare errors

    def draw(axes: Any, panel: Panel) -> None:
        counts = evaluation.confusion(panel.method, classifier)
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        axes.imshow(shares, cmap="Blues", norm=scale)
        axes.set(xlabel="predicted", ylabel="true")
        if len(names) <= MOST_NAMED:
            turn = 90 if max(map(len, names)) > 2 else 0
            axes.set_xticks(range(len(names)), names, fontsize="x-small", rotation=turn)
            axes.set_yticks(range(len(names)), names, fontsize="x-small")
        for i, j in np.argwhere(counts) if len(names) <= MOST_COUNTED else ():
            colour = "white" if shares[i, j] > 0.4 else "black"
            axes.text(j, i, counts[i, j], ha="center", va="center", color=colour, size="xx-small")

    def add_colour_bar(grid: list[Any]) -> None:
        bar = grid[0].figure.colorbar(grid[0].images[0], ax=grid, shrink=0.8, aspect=30, pad=0.02)
        bar.set_ticks([0, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 1])
        bar.set_label("share of the true class")

    rows = [row for row in _shown(evaluation) if row.scores(classifier)]
    panels = [_panel(row, _score(evaluation, row.mean(classifier))) for row in rows]
    heading = f"{evaluation.name}: {classifier} confusion over all test parts"
    return Plot(heading, panels, draw, add_colour_bar)


def objectives(evaluation: Scores) -> Plot:
    def draw(axes: Any, panel: Panel) -> None:
        trial = panel.trial
        steps, _, objective, bound, _ = np.array(trial.path or trial.history).T
        axes.plot(steps, objective, marker=".", label="best objective")
        # Early bounds can lie far below, and would flatten the objective.
        floor = min(objective.min() - np.ptp(objective), 0.0)
        axes.plot(steps, np.where(bound >= floor, bound, np.nan), ".--", label="proved bound")
        if trial.changes_its_solution:
            used = trial.metric_objective
            height = used if used <= FAR_ABOVE * objective.max() else np.nan
            axes.plot(steps[-1], height, "k*", label=f"the metric that is used: {used:.6g}")
        axes.set(xlabel="iteration")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend(fontsize="small")

    rows = [row for row in _shown(evaluation) if row.trials[0].history]
    panels = [_panel(row, _ending(row.trials[0])) for row in rows]
    return Plot(f"{evaluation.name}: the solvers on the first split", panels, draw)


def with_raw_costs(evaluation: Scores) -> list[Row]:
    return [row for row in _shown(evaluation) if row.trials[0].costs]


def convergence(evaluation: Scores) -> Plot:
    def draw(axes: Any, panel: Panel) -> None:
        costs = np.array(panel.trial.costs)
        axes.plot(costs / costs[0], marker=".", markersize=3, linewidth=1)
        axes.set(xlabel="iteration", ylabel="objective / objective at the start", ylim=(0, None))
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.grid(alpha=0.2)

    panels = [_panel(row, _ending(row.trials[0])) for row in with_raw_costs(evaluation)]
    if not panels:
        raise ValueError("no row ran Algorithm 1 from its own start: evaluate HM3L-published")
    return Plot(f"{evaluation.name}: Algorithm 1's raw iterates, first split", panels, draw)


def embeddings(evaluation: Scores) -> Plot:
    classifier = evaluation.protocol.classifier
    names = _class_names(evaluation)
    split = evaluation.protocol.splits[0]
    tested = pictured(split.test)
    y = evaluation.y[np.r_[split.test[tested], split.train[pictured(split.train)]]]
    in_test = np.arange(len(y)) < len(tested)

    def draw(axes: Any, panel: Panel) -> None:
        points = _in_the_plane(np.r_[panel.trial.picture, panel.trial.train_picture])
        wrong = np.zeros(len(y), dtype=bool)
        wrong[in_test] = ~panel.trial.correct[classifier][tested]
        for k in np.unique(y):
            style = {"color": f"C{k % 10}", "marker": MARKERS[k // 10 % len(MARKERS)], "lw": 0}
            axes.scatter(*points[(y == k) & ~in_test].T, s=10, alpha=0.3, **style)
            axes.scatter(*points[(y == k) & in_test].T, s=14, label=names[k], zorder=2, **style)
        axes.plot(*points[wrong].T, "ko", markerfacecolor="none", markersize=7, markeredgewidth=0.7)
        axes.set(xticks=[], yticks=[])

    def add_legend(grid: list[Any]) -> None:
        if len(names) > MOST_NAMED:
            return
        if len(grid) == 1:
            grid[0].legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize="x-small")
        else:
            entries = grid[0].get_legend_handles_labels()
            grid[0].figure.legend(*entries, loc="outside right center", fontsize="x-small")

    shown = [("before", "before", evaluation.unlearned)]
    shown += [
        (r.method, _label(r), r.trials[0]) for r in _shown(evaluation) if r.method != "Euclidean"
    ]
    panels = [
        Panel(method, (label, _score(evaluation, trial.accuracy[classifier])), trial)
        for method, label, trial in shown
        if trial and classifier in trial.accuracy
    ]
    heading = (
        f"{evaluation.name}: t-SNE of the first split. Training samples are pale; "
        f"{classifier}'s errors are ringed"
    )
    return Plot(heading, panels, draw, add_legend)


def _in_the_plane(points: Array) -> Array:
    from sklearn.manifold import TSNE

    if len(points) < 10 or points.shape[1] <= 2:
        return np.pad(points, ((0, 0), (0, 2)))[:, :2]
    perplexity = min(30, (len(points) - 1) / 3)
    model = TSNE(perplexity=perplexity, max_iter=400, random_state=0)
    return np.asarray(model.fit_transform(points))


def _shown(evaluation: Scores) -> list[Row]:
    return [row for row in evaluation.rows if row.view is None and not row.error]


def _panel(row: Row, subtitle: str) -> Panel:
    return Panel(row.method, (_label(row), subtitle), row.trials[0])


def _label(row: Row) -> str:
    return f"{row.method} ({row.form})" if row.form else row.method


def _score(evaluation: Scores, value: float) -> str:
    return f"{evaluation.protocol.classifier} {evaluation.protocol.score} {value:.3f}"


def _ending(trial: Trial) -> str:
    if trial.stopped_by_design:
        return f"stopped early by design, at iteration {trial.history[-1].iteration}"
    return trial.status


def _class_names(evaluation: Scores) -> list[str]:
    def shortened(name: str) -> str:
        fits = len(name) <= LONGEST_NAME or has_mathematics(name)
        return name if fits else name[:LONGEST_NAME] + "…"

    names = evaluation.class_names or map(str, evaluation.classes)
    return [for_matplotlib(shortened(name)) for name in names]
