"""An evaluation's result, as tables, as JSON, CSV and LaTeX, and as plots."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxmetric.validation import tables
from cvxmetric.validation.accuracy import figures, layout
from cvxmetric.validation.accuracy.classifiers import CLASSIFIERS
from cvxmetric.validation.accuracy.differences import Difference
from cvxmetric.validation.accuracy.grids import described
from cvxmetric.validation.accuracy.retrieval import RETRIEVAL
from cvxmetric.validation.accuracy.scores import Row, Scores
from cvxmetric.validation.accuracy.view_groups import TOGETHER
from cvxmetric.validation.files import PathLike
from cvxmetric.validation.tables import Records, Table, Tabular, compare

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMAT = 2  # in 1, `std` had the number of splits as its divisor


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Scores, Tabular):
    """What `evaluate` returns. It prints as tables, in a terminal and in a notebook.

    Every table, file and plot says which rows have our additions. `to_frame` and `to_csv` have one
    line for each row. `compare` sets several evaluations side by side.

    Each `plot_` method returns a matplotlib figure with a panel for each method, and saves it too
    if given a `path`. With `method`, it draws that row's panel alone, at the width of one column
    of a paper or on the axes `ax`.

    Attributes
    ----------
    name : str
        The data set's.
    classes : list
        The labels, sorted.
    y : array of int
        ``classes[y[i]]`` is the label of sample i.
    test_size : float
        The share of the samples in a test part.
    rows : tuple of Row
        All views together, then each group and view alone. `row` finds one by its title.
    protocol : Protocol
        The `splits` and their `description`, the `score`, the `classifier` and the `baseline`.
    unfinished : tuple of (method, view)
        The rows that Ctrl-C cut off.
    unlearned : Trial
        The scaled Euclidean distance on the first split, which the plots call "before".
    class_names : tuple of str
        What the plots call the `classes`: the data set's names for them, or else their labels.
    warnings : tuple of str
        Doubts about the data.
    """

    def to_dict(self) -> dict[str, Any]:
        """Plain values; a number that is not finite becomes None."""
        protocol = self.protocol
        document = {
            "format": FORMAT,
            "data": self.name,
            "samples": len(self.y),
            "classes": [str(label) for label in self.classes],
            "class_names": self.class_names,
            "view_groups": dict(protocol.view_groups),
            "warnings": self.warnings,
            "seeds": self.seeds,
            "test_size": float(self.test_size),
            "splits": protocol.description,
            "score": protocol.score,
            "classifier": protocol.classifier,
            "baseline": protocol.baseline,
            "inner_folds": protocol.inner_folds or None,
            "unfinished": [{"method": method, "view": view} for method, view in self.unfinished],
            "rows": [_as_dict(row, self._from_baseline(row)) for row in self.rows],
        }
        return tables.json_ready(document)

    def to_json(self, path: PathLike | None = None) -> str:
        """The text of `to_dict`."""
        return tables.write_text(path, tables.json_text(self.to_dict()) + "\n")

    def plot_confusion(
        self, path: PathLike | None = None, *, method: str | None = None, ax: Axes | None = None
    ) -> Figure:
        """Each method's `confusion` by the chosen classifier, coloured by the class's share."""
        return figures.confusions(self).figure(path, method, ax)

    def plot_objective(
        self, path: PathLike | None = None, *, method: str | None = None, ax: Axes | None = None
    ) -> Figure:
        """Each solver's best objective and proved bound against iterations, on the first split."""
        return figures.objectives(self).figure(path, method, ax)

    def plot_convergence(
        self, path: PathLike | None = None, *, method: str | None = None, ax: Axes | None = None
    ) -> Figure:
        """The HM3L paper's Figure 2: the cost of each raw iterate of Algorithm 1, over the first.

        It is drawn for the first split, and needs a row such as "HM3L-published".
        """
        return figures.convergence(self).figure(path, method, ax)

    def plot_embedding(
        self, path: PathLike | None = None, *, method: str | None = None, ax: Axes | None = None
    ) -> Figure:
        """t-SNE maps of both parts of the first split, "before" learning and after each method."""
        return figures.embeddings(self).figure(path, method, ax)

    def _printed(self) -> list[Table]:
        first, *others = layout.printed(self)
        if self.protocol.view_groups and self.rows:
            others.insert(0, replace(compare(self), notes=()))
        return [first, *others]

    def _chosen(self, columns: Sequence[str]) -> Table:
        return layout.chosen(self, columns)

    def _compared(self, column: str | None) -> Table:
        return layout.compared(self, column or self.protocol.classifier)

    def _records(self) -> Records:
        protocol = self.protocol
        header = [
            *("method", "view"),
            *(f"{name} {what}" for name in CLASSIFIERS for what in ("mean", "std")),
            *("fit seconds", "proved gap", "status", "error"),
            *("form", "our additions", "score", "splits", "grid", "chosen"),
            *("baseline", "classifier", "difference", "95% low", "95% high", "p"),
            *(f"{name} {what}" for name in RETRIEVAL for what in ("mean", "std")),
            *("objective", "metric objective", "data"),
        ]
        rows = [
            [
                *(row.method, row.view or TOGETHER),
                *(figure(name) for name in CLASSIFIERS for figure in (row.mean, row.std)),
                *(row.fit_seconds, row.gap if math.isfinite(row.gap) else math.nan),
                *(row.status, row.error),
                *(row.form, "; ".join(row.additions), protocol.score, protocol.description),
                *(described(row.grid), layout.choices(row)),
                *(protocol.baseline, protocol.classifier, *self._from_baseline(row)),
                *(figure(name) for name in RETRIEVAL for figure in (row.mean, row.std)),
                *(row.objective, row.metric_objective, self.name),
            ]
            for row in self.rows
        ]
        return header, rows

    def _from_baseline(self, row: Row) -> Difference:
        if row.method == self.protocol.baseline or not layout.has_baseline(self, row.view):
            return Difference(*[math.nan] * 4)
        return self.difference(row.method, self.protocol.baseline, view=row.view)


def _scores(row: Row, names: Sequence[str]) -> dict[str, Any]:
    return {
        name: {"mean": row.mean(name), "std": row.std(name), "splits": row.scores(name)}
        for name in names
        if row.scores(name)
    }


def _as_dict(row: Row, difference: Difference) -> dict[str, Any]:
    tuning = {
        "grid": [_plain(candidate) for candidate in row.grid],
        "chosen": [_plain(candidate) for candidate in row.chosen],
        "inner_scores": [trial.inner_scores for trial in row.trials],
    }
    return {
        "method": row.method,
        "view": row.view,
        "form": row.form or None,
        "additions": row.additions,
        "our_reading": row.our_reading,
        "accuracy": _scores(row, CLASSIFIERS),
        "retrieval": _scores(row, RETRIEVAL),
        "difference": None if math.isnan(difference.mean) else difference._asdict(),
        "tuning": tuning if row.grid else None,
        "raw_costs": row.trials[0].costs or None,
        "fit_seconds": row.fit_seconds,
        "gap": row.gap,
        "objective": row.objective,
        "metric_objective": row.metric_objective,
        "status": row.status or None,
        "error": row.error or None,
        "warnings": list(dict.fromkeys(note for trial in row.trials for note in trial.notes)),
    }


def _plain(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A value that JSON cannot hold, such as a solver or infinity, becomes its text."""

    def plain(value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        return value if isinstance(value, str | int | float | None) else repr(value)

    return tables.json_ready({name: plain(value) for name, value in parameters.items()}, repr)
