"""The plots of an evaluation, with a panel for each method."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.validation import plots
from cvxmetric.validation.accuracy.scores import Row, Scores
from cvxmetric.validation.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PANEL_INCHES = 3.6
MOST_NAMED, MOST_COUNTED, LONGEST_NAME = 20, 12, 16  # classes with labels, with numbers; letters
MARKERS = "o^sDv"


def confusions(evaluation: Scores, path: PathLike | None) -> Figure:
    rows, names = _shown(evaluation), _class_names(evaluation)
    figure, panels = _panels(evaluation, "1-NN confusion over all test parts", rows, path)
    for row, axes in zip(rows, panels, strict=True):
        counts = evaluation.confusion(row.method)
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)  # the root shows rare errors
        axes.set(xlabel="predicted", ylabel="true")
        if len(names) <= MOST_NAMED:
            turn = 90 if max(map(len, names)) > 2 else 0
            axes.set_xticks(range(len(names)), names, fontsize="x-small", rotation=turn)
            axes.set_yticks(range(len(names)), names, fontsize="x-small")
        for i, j in np.argwhere(counts) if len(names) <= MOST_COUNTED else ():
            colour = "white" if shares[i, j] > 0.4 else "black"
            axes.text(j, i, counts[i, j], ha="center", va="center", color=colour, size="xx-small")
    return _saved(figure, path)


def objectives(evaluation: Scores, path: PathLike | None) -> Figure:
    rows = [row for row in _shown(evaluation) if row.trials[0].history]
    figure, panels = _panels(evaluation, "the solvers on the first split", rows, path)
    for row, axes in zip(rows, panels, strict=True):
        steps, _, objective, bound, _ = np.array(row.trials[0].history).T
        axes.plot(steps, objective, marker=".", label="objective")
        # Early bounds can lie far below, and would flatten the objective.
        floor = min(objective.min() - np.ptp(objective), 0.0)
        axes.plot(steps, np.where(bound >= floor, bound, np.nan), ".--", label="proved bound")
        axes.set(xlabel="iteration", title=plots.literal(f"{row.method}: {row.trials[0].status}"))
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend(fontsize="small")
    return _saved(figure, path)


def embeddings(evaluation: Scores, path: PathLike | None) -> Figure:
    rows = [row for row in _shown(evaluation) if row.method != "Euclidean"]  # that is "before"
    names = _class_names(evaluation)
    figure, panels = _panels(evaluation, "t-SNE of the first test part", [None, *rows], path)
    pictures = [evaluation.before, *(np.asarray(row.trials[0].picture) for row in rows)]
    y = evaluation.y[evaluation.rows[0].trials[0].split.test][: len(evaluation.before)]
    for picture, axes in zip(pictures, panels, strict=True):
        points = _in_the_plane(picture)
        for k in np.unique(y):
            style = {"color": f"C{k % 10}", "marker": MARKERS[k // 10 % len(MARKERS)]}
            axes.scatter(*points[y == k].T, s=12, linewidths=0, label=names[k], **style)
        axes.set(xticks=[], yticks=[])
    if len(names) <= MOST_NAMED:
        entries = panels[0].get_legend_handles_labels()
        figure.legend(*entries, loc="outside right center", fontsize="x-small")
    return _saved(figure, path)


def _in_the_plane(points: Array) -> Array:
    from sklearn.manifold import TSNE

    if len(points) < 10 or points.shape[1] <= 2:
        return np.pad(points, ((0, 0), (0, 1)))[:, :2]
    perplexity = min(30, (len(points) - 1) / 3)
    return TSNE(perplexity=perplexity, max_iter=400, random_state=0).fit_transform(points)


def _shown(evaluation: Scores) -> list[Row]:
    return [row for row in evaluation.rows if row.view is None and not row.error]


def _class_names(evaluation: Scores) -> list[str]:
    texts = map(str, evaluation.classes)
    return [plots.literal(t if len(t) <= LONGEST_NAME else t[:LONGEST_NAME] + "…") for t in texts]


def _panels(
    evaluation: Scores, title: str, rows: Sequence[Row | None], path: PathLike | None
) -> tuple[Figure, list[Any]]:
    """One titled panel a row; None stands for the data before learning."""
    if path is not None:
        plots.require_plot_path(path)
    columns = max(min(len(rows), 3 if len(rows) <= 9 else 5), 1)
    lines = max(math.ceil(len(rows) / columns), 1)
    figure = plots.new_figure(PANEL_INCHES * columns + 1, PANEL_INCHES * lines + 0.3)
    figure.suptitle(plots.literal(f"{evaluation.name}: {title}"), fontsize="medium", wrap=True)
    if not rows:
        figure.text(0.5, 0.5, "no method has anything to show", ha="center")
    titles = ["before" if row is None else f"{row.method}: {row.mean():.3f}" for row in rows]
    panels = [figure.add_subplot(lines, columns, k + 1) for k in range(len(rows))]
    for axes, text in zip(panels, titles, strict=True):
        axes.set_title(plots.literal(text), fontsize="medium")
    return figure, panels


def _saved(figure: Figure, path: PathLike | None) -> Figure:
    if path is not None:
        plots.save_figure(figure, path)
    return figure
