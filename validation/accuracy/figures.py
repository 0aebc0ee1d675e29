"""The plots of an evaluation, with a panel for each method."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.validation import plots
from cvxmetric.validation.accuracy.scores import Row, Scores
from cvxmetric.validation.accuracy.trial import Trial, pictured
from cvxmetric.validation.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PANEL_INCHES, TITLE_LETTERS = 3.6, 44  # a panel's width, in both
MOST_NAMED, MOST_COUNTED, LONGEST_NAME = 20, 12, 16  # classes with labels, with numbers; letters
MARKERS = "o^sDv"


def confusions(evaluation: Scores, path: PathLike | None) -> Figure:
    from matplotlib.colors import PowerNorm

    rows, names = _shown(evaluation), _class_names(evaluation)
    titles = [(_label(row), f"{evaluation.protocol.score} {row.mean():.3f}") for row in rows]
    figure, panels = _panels(evaluation, "1-NN confusion over all test parts", titles, path)
    scale = PowerNorm(0.5, vmin=0, vmax=1)  # the root shows rare errors
    for row, axes in zip(rows, panels, strict=True):
        counts = evaluation.confusion(row.method)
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
    if panels:
        bar = figure.colorbar(panels[0].images[0], ax=panels, shrink=0.8, aspect=30, pad=0.02)
        bar.set_ticks([0, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 1])
        bar.set_label("share of the true class")
    return _saved(figure, path)


def objectives(evaluation: Scores, path: PathLike | None) -> Figure:
    rows = [row for row in _shown(evaluation) if row.trials[0].history]
    titles = [(_label(row), _ending(row.trials[0])) for row in rows]
    figure, panels = _panels(evaluation, "the solvers on the first split", titles, path)
    for row, axes in zip(rows, panels, strict=True):
        steps, _, objective, bound, _ = np.array(row.trials[0].history).T
        axes.plot(steps, objective, marker=".", label="best objective")
        # Early bounds can lie far below, and would flatten the objective.
        floor = min(objective.min() - np.ptp(objective), 0.0)
        axes.plot(steps, np.where(bound >= floor, bound, np.nan), ".--", label="proved bound")
        axes.set(xlabel="iteration")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend(fontsize="small")
    return _saved(figure, path)


def with_raw_costs(evaluation: Scores) -> list[Row]:
    return [row for row in _shown(evaluation) if row.trials[0].costs]


def convergence(evaluation: Scores, path: PathLike | None) -> Figure:
    if not (rows := with_raw_costs(evaluation)):
        raise ValueError("no row ran Algorithm 1 from its own start: evaluate HM3L-published")
    titles = [(_label(row), _ending(row.trials[0])) for row in rows]
    figure, panels = _panels(evaluation, "Algorithm 1's raw iterates, first split", titles, path)
    for row, axes in zip(rows, panels, strict=True):
        costs = np.array(row.trials[0].costs)
        axes.plot(costs / costs[0], marker=".", markersize=3, linewidth=1)
        axes.set(xlabel="iteration", ylabel="cost (eq. 5) / cost at the start", ylim=(0, None))
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.grid(alpha=0.2)
    return _saved(figure, path)


def embeddings(evaluation: Scores, path: PathLike | None) -> Figure:
    before, names = evaluation.unlearned, _class_names(evaluation)
    shown = [("before", before)] if before and not before.error else []
    shown += [(_label(r), r.trials[0]) for r in _shown(evaluation) if r.method != "Euclidean"]
    score = evaluation.protocol.score
    titles = [(label, f"1-NN {score} {trial.accuracy['1-NN']:.3f}") for label, trial in shown]
    heading = "t-SNE of the first split. Training samples are pale; 1-NN's errors are ringed"
    figure, panels = _panels(evaluation, heading, titles, path)
    split = evaluation.protocol.splits[0]
    tested = pictured(split.test)
    y = evaluation.y[np.r_[split.test[tested], split.train[pictured(split.train)]]]
    in_test = np.arange(len(y)) < len(tested)
    for (_, trial), axes in zip(shown, panels, strict=True):
        points = _in_the_plane(np.r_[trial.picture, trial.train_picture])
        wrong = np.zeros(len(y), dtype=bool)
        wrong[in_test] = ~trial.correct["1-NN"][tested]
        for k in np.unique(y):
            style = {"color": f"C{k % 10}", "marker": MARKERS[k // 10 % len(MARKERS)], "lw": 0}
            axes.scatter(*points[(y == k) & ~in_test].T, s=10, alpha=0.3, **style)
            axes.scatter(*points[(y == k) & in_test].T, s=14, label=names[k], zorder=2, **style)
        axes.plot(*points[wrong].T, "ko", markerfacecolor="none", markersize=7, markeredgewidth=0.7)
        axes.set(xticks=[], yticks=[])
    if panels and len(names) <= MOST_NAMED:
        entries = panels[0].get_legend_handles_labels()
        figure.legend(*entries, loc="outside right center", fontsize="x-small")
    return _saved(figure, path)


def _in_the_plane(points: Array) -> Array:
    from sklearn.manifold import TSNE

    if len(points) < 10 or points.shape[1] <= 2:
        return np.pad(points, ((0, 0), (0, 2)))[:, :2]
    perplexity = min(30, (len(points) - 1) / 3)
    model = TSNE(perplexity=perplexity, max_iter=400, random_state=0)
    return np.asarray(model.fit_transform(points))


def _shown(evaluation: Scores) -> list[Row]:
    return [row for row in evaluation.rows if row.view is None and not row.error]


def _label(row: Row) -> str:
    return f"{row.method} ({row.form})" if row.form else row.method


def _ending(trial: Trial) -> str:
    if trial.stopped_by_design:
        return f"stopped early by design, at iteration {trial.history[-1].iteration}"
    return trial.status


def _class_names(evaluation: Scores) -> list[str]:
    texts = map(str, evaluation.classes)
    return [plots.literal(t if len(t) <= LONGEST_NAME else t[:LONGEST_NAME] + "…") for t in texts]


def _panels(
    evaluation: Scores, heading: str, titles: Sequence[tuple[str, str]], path: PathLike | None
) -> tuple[Figure, list[Any]]:
    """One panel for each title of two lines."""
    if path is not None:
        plots.require_plot_path(path)
    count = len(titles)
    columns = max({4: 2, 7: 4, 8: 4}.get(count, min(count, 3 if count <= 9 else 5)), 1)
    lines = max(math.ceil(count / columns), 1)
    figure = plots.new_figure(PANEL_INCHES * columns + 1, PANEL_INCHES * lines + 0.3)
    figure.suptitle(plots.literal(f"{evaluation.name}: {heading}"), fontsize="medium", wrap=True)
    if not titles:
        figure.text(0.5, 0.5, "no method has anything to show", ha="center")
    panels = [figure.add_subplot(lines, columns, k + 1) for k in range(count)]
    for axes, title in zip(panels, titles, strict=True):
        text = "\n".join(textwrap.fill(line, TITLE_LETTERS) for line in title)
        axes.set_title(plots.literal(text), fontsize="medium")
    return figure, panels


def _saved(figure: Figure, path: PathLike | None) -> Figure:
    if path is not None:
        plots.save_figure(figure, path)
    return figure
